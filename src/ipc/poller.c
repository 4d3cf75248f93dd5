/* An epoll set for each side and an eventfd, which the service thread polls together. */
#include "ipc/poller.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

enum {
    WAKEUP = POLLER_SIDES,
    FD_COUNT
};

static int fds[FD_COUNT]; /* fixed while is_open */
static atomic_bool is_open;
static atomic_bool wake_pending; /* saves the system call until the thread has woken */

ipccache_status_t poller_open(void)
{
    if (atomic_load(&is_open))
        return IPCCACHE_SUCCESS;
    for (int i = 0; i < FD_COUNT; i++) {
        fds[i] = i == WAKEUP ? FD_NEW(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))
                             : FD_NEW(epoll_create1(EPOLL_CLOEXEC));
        if (fds[i] >= 0)
            continue;
        while (i > 0)
            fd_close(fds[--i]);
        return error_system(errno, "cannot set up the service thread");
    }
    atomic_store(&is_open, true);
    return IPCCACHE_SUCCESS;
}

static bool poller_is_usable(void)
{
    return atomic_load(&is_open) && !fd_are_lost();
}

static int poller_control(enum poller_side side, int operation, int fd, void *object,
                          unsigned events)
{
    struct epoll_event event = {.events = events, .data.ptr = object};
    if (fd_are_lost())
        return EBADF;
    return epoll_ctl(fds[side], operation, fd, &event) == 0 ? 0 : errno;
}

int poller_add(enum poller_side side, int fd, void *object)
{
    return poller_control(side, EPOLL_CTL_ADD, fd, object, EPOLLIN);
}

void poller_change(enum poller_side side, int fd, void *object, unsigned events)
{
    (void)poller_control(side, EPOLL_CTL_MOD, fd, object, events);
}

/* Closing would not do: a child between vfork and exec still has the socket open. */
void poller_remove(enum poller_side side, int fd)
{
    (void)poller_control(side, EPOLL_CTL_DEL, fd, NULL, 0);
}

int poller_collect(enum poller_side side, void *objects[POLLER_BATCH])
{
    if (!poller_is_usable())
        return 0;
    struct epoll_event events[POLLER_BATCH];
    /* With no timeout, Linux looks at the ready list without its lock, and finds it empty while the
     * service thread's poll() is going through it. A poll() of our own waits for that to end. */
    struct pollfd set = {.fd = fds[side], .events = POLLIN};
    int count;
    do
        count = epoll_wait(fds[side], events, POLLER_BATCH, 0);
    while (count == 0 && (count = poll(&set, 1, 0)) > 0);
    for (int i = 0; i < count; i++)
        objects[i] = events[i].data.ptr;
    return count;
}

void poller_wake(void)
{
    if (atomic_load(&is_open) && !atomic_exchange(&wake_pending, true) &&
        (fd_are_lost() || eventfd_write(fds[WAKEUP], 1) != 0))
        atomic_store(&wake_pending, false);
}

bool poller_sleep(uint64_t deadline, unsigned *ready)
{
    struct pollfd wanted[FD_COUNT];
    for (int i = 0; i < FD_COUNT; i++)
        wanted[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    if (poll(wanted, FD_COUNT, clock_poll_timeout(deadline)) < 0)
        (void)clock_pause(deadline);
    if (fd_are_lost())
        return false;
    *ready = 0;
    for (unsigned i = 0; i < FD_COUNT; i++) {
        if (wanted[i].revents & ~POLLIN) {
            atomic_store(&is_open, false);
            return false;
        }
        *ready |= wanted[i].revents ? 1U << i : 0;
    }
    if (wanted[WAKEUP].revents) {
        eventfd_t count;
        (void)eventfd_read(fds[WAKEUP], &count);
        (void)atomic_exchange(
            &wake_pending,
            false); /* an exchange, to see the writes of callers that skipped the eventfd */
    }
    return true;
}

FORK_ZEROES(is_open);
FORK_ZEROES(wake_pending);
