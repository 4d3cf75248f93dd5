/* Takes one race of ROCr's own out of the tests, unless KFDSIM_EXIT_RACE is set.
 *
 * In dma-buf mode an exporter has a thread that serves a socket. At exit ROCr tells that thread to
 * stop and frees its state without joining it, so on a busy machine a few exits in a hundred end in
 * SIGSEGV or a double free. This picks the harmless schedule: the exit waits until the thread is
 * back in accept, and from then on the thread gets no CPU. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* The thread may be waiting for an importer that is stopped. */
enum {
    PATIENCE_MS = 10000
};

static atomic_int server_fd = -1;
static _Atomic pid_t server_pid; /* A forked child has the exit handler, but not the thread. */
/* Each side sets its flag before it reads the other's, so at least one of them gives way. */
static atomic_bool serving, exiting;

static void server_stop(void)
{
    exiting = true;
    for (int ms = 0; serving && server_pid == getpid() && ms < PATIENCE_MS; ms++)
        usleep(1000);
}

/* The library's relay has such an address too, but not with the pid. */
static bool is_server_socket(int fd)
{
    struct sockaddr_un rocrs = {0};
    snprintf(rocrs.sun_path + 1, sizeof(rocrs.sun_path) - 1, "hsa%d", getpid());
    struct sockaddr_un address = {0};
    socklen_t size = sizeof(address);
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
           address.sun_family == AF_UNIX &&
           memcmp(address.sun_path, rocrs.sun_path, sizeof(rocrs.sun_path)) == 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved

/* ROCr starts the thread next. A handler that is added now runs before the runtimes' own. */
int listen(int fd, int backlog)
{
    int result = (int)syscall(SYS_listen, fd, backlog);
    if (result == 0 && is_server_socket(fd)) {
        server_fd = fd;
        server_pid = getpid();
        serving = true;
        if (atexit(server_stop) != 0)
            abort();
    }
    return result;
}

int accept(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
    if (fd != server_fd || server_pid != getpid())
        return accept4(fd, address, size, 0);
    serving = false;
    int connection = accept4(fd, address, size, 0);
    serving = true;
    while (exiting) {
        serving = false;
        pause();
    }
    return connection;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
