/* Both ends of the channel between a process and its child. */
#include "tools/child.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The argument follows it. The answer is the argument again, and one byte that may carry an fd. */
struct request {
    uintptr_t function; /* its distance from child_serve, since an exec changes the addresses */
    size_t size;
};

static int returned_fd = -1;

static bool channel_transfer(int channel, void *bytes, size_t size, bool sending)
{
    for (char *next = bytes; size > 0;) {
        ssize_t count = TEMP_FAILURE_RETRY(sending ? send(channel, next, size, MSG_NOSIGNAL)
                                                   : recv(channel, next, size, 0));
        if (count <= 0)
            return false;
        next += count;
        size -= (size_t)count;
    }
    return true;
}

static bool channel_transfer_end(int channel, int *fd, bool sending)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    struct iovec end = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &end, .msg_iovlen = 1, .msg_control = &control};
    message.msg_controllen = sending && *fd < 0 ? 0 : sizeof(control);
    if (sending) {
        control.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), fd, sizeof(int));
        return TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL)) == 1;
    }
    *fd = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) != 1)
        return false;
    if (CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(&control.header), sizeof(int));
    return true;
}

void child_return_fd(int fd)
{
    returned_fd = fd;
}

void child_serve(int channel)
{
    struct request request;
    while (channel_transfer(channel, &request, sizeof(request), false)) {
        void *arg = malloc(request.size + 1);
        if (!arg || !channel_transfer(channel, arg, request.size, false))
            err(EXIT_FAILURE, "cannot receive a request");
        ((child_fn *)((uintptr_t)child_serve + request.function))(arg);
        if (channel_transfer(channel, arg, request.size, true))
            channel_transfer_end(channel, &returned_fd, true);
        if (returned_fd >= 0)
            close(returned_fd);
        returned_fd = -1;
        free(arg);
    }
}

struct child *child_start_anew(char *variable)
{
    int ends[2];
    fflush(NULL);
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (pid < 0)
        err(EXIT_FAILURE, "cannot start a second process");
    close(ends[pid == 0 ? 0 : 1]);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (!variable) {
            child_serve(ends[1]);
            exit(EXIT_SUCCESS);
        }
        if (putenv(variable) == 0 && dup2(ends[1], STDIN_FILENO) >= 0)
            execl("/proc/self/exe", program_invocation_name, CHILD_ARGUMENT, NULL);
        err(EXIT_FAILURE, "cannot start this program again");
    }
    struct child *child = malloc(sizeof(*child));
    if (!child)
        errx(EXIT_FAILURE, "out of memory");
    *child = (struct child){.pid = pid, .channel = ends[0], .fd = -1};
    return child;
}

struct child *child_start(void)
{
    return child_start_anew(NULL);
}

bool child_begin(struct child *child, child_fn *function, void *arg, size_t size)
{
    struct request request = {(uintptr_t)function - (uintptr_t)child_serve, size};
    child->arg = arg;
    child->size = size;
    return channel_transfer(child->channel, &request, sizeof(request), true) &&
           channel_transfer(child->channel, arg, size, true);
}

bool child_finish(struct child *child)
{
    void *arg = child->arg;
    child->arg = NULL;
    return channel_transfer(child->channel, arg, child->size, false) &&
           channel_transfer_end(child->channel, &child->fd, false);
}

void child_call(struct child *child, child_fn *function, void *arg, size_t size)
{
    if (!child_begin(child, function, arg, size) || !child_finish(child))
        errx(EXIT_FAILURE, "the other process (%d) has ended", child->pid);
}

static int child_reap(struct child *child)
{
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    close(child->channel);
    free(child);
    return status;
}

void child_stop(struct child *child)
{
    /* A close would not do: children that were forked later hold copies of the channel. */
    shutdown(child->channel, SHUT_WR);
    int status = child_reap(child);
    if (status != 0)
        errx(EXIT_FAILURE, "the other process ended with wait status %#x", (unsigned)status);
}

void child_kill(struct child *child)
{
    kill(child->pid, SIGKILL);
    child_reap(child);
}
