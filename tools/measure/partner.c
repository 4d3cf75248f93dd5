/* A forked process that runs functions on request. */
#include "tools/measure/partner.h"

#include "tools/text.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

struct partner {
    pid_t pid;
    int channel;
    struct partner *next;
};

struct request {
    partner_fn *function; /* A fork has the same addresses. */
    size_t size;
};

static struct partner *partners;

static bool transfer(int channel, void *bytes, size_t size, bool sending)
{
    for (char *next = bytes; size > 0;) {
        ssize_t count =
            sending ? send(channel, next, size, MSG_NOSIGNAL) : recv(channel, next, size, 0);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        next += count;
        size -= (size_t)count;
    }
    return true;
}

static void forget(struct partner *partner)
{
    close(partner->channel);
    LL_DELETE(partners, partner);
    free(partner);
}

static _Noreturn void serve(int channel)
{
    /* The others must see the end of their channels when the parent goes. */
    while (partners)
        forget(partners);
    struct request request;
    while (transfer(channel, &request, sizeof(request), false)) {
        void *arg = allocate(request.size, 1);
        if (transfer(channel, arg, request.size, false)) {
            request.function(arg);
            if (transfer(channel, arg, request.size, true))
                transfer(channel, &request, sizeof(request), true);
        }
        free(arg);
    }
    exit(EXIT_SUCCESS);
}

struct partner *partner_start(void)
{
    int channel[2];
    fflush(NULL);
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0 ? fork() : -1;
    if (pid < 0)
        die("cannot start a second process: %s", strerror(errno));
    close(channel[pid == 0 ? 0 : 1]);
    if (pid == 0)
        serve(channel[1]);
    struct partner *partner = allocate(1, sizeof(*partner));
    *partner = (struct partner){.pid = pid, .channel = channel[0]};
    LL_PREPEND(partners, partner);
    return partner;
}

bool partner_try(struct partner *partner, partner_fn *function, void *arg, size_t size)
{
    struct request request = {function, size};
    return transfer(partner->channel, &request, sizeof(request), true) &&
           transfer(partner->channel, arg, size, true) &&
           transfer(partner->channel, arg, size, false) &&
           transfer(partner->channel, &request, sizeof(request), false);
}

void partner_call(struct partner *partner, partner_fn *function, void *arg, size_t size)
{
    if (!partner_try(partner, function, arg, size))
        die("the other process (%d) has ended", partner->pid);
}

static int reap(struct partner *partner)
{
    pid_t pid = partner->pid;
    int status = 0;
    forget(partner);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

void partner_stop(struct partner *partner)
{
    int status = reap(partner);
    if (status != 0)
        die("the other process ended with wait status %#x", (unsigned)status);
}

void partner_kill(struct partner *partner)
{
    kill(partner->pid, SIGKILL);
    reap(partner);
}
