/* The thread that notices a signaller's death. It is not the service thread, because that calls the
 * driver, where it could be stuck behind the very stream that has to be released. */
#include "base/fd.h"
#include "base/fork.h"
#include "fence/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    WAKEUP = 0 /* in an event, in place of a signaller's identity */
};

static struct {
    bool running;
    int poller, wakeup;
    struct signaller *signallers;
    uint64_t (*settle)(void);
    pthread_mutex_t *lock;
} watch;
FORK_ZEROES(watch);

static bool watch_fd(int fd, unsigned events, uint64_t id)
{
    struct epoll_event event = {.events = events, .data.u64 = id};
    return epoll_ctl(watch.poller, EPOLL_CTL_ADD, fd, &event) == 0;
}

static struct signaller *signaller_find(uint64_t id)
{
    struct signaller *signaller;
    HASH_FIND(hh, watch.signallers, &id, sizeof(id), signaller);
    return signaller;
}

/* Closing would not end its events, since the cache has the same connection open. */
static void signaller_disconnect(struct signaller *signaller)
{
    if (signaller->fd >= 0 && !fd_are_lost())
        (void)epoll_ctl(watch.poller, EPOLL_CTL_DEL, signaller->fd, NULL);
    fd_close(signaller->fd);
    signaller->fd = -1;
}

static void *watch_run(void *arg)
{
    for (uint64_t due = CLOCK_NEVER; !fd_are_lost();) {
        struct epoll_event event;
        int count = epoll_wait(watch.poller, &event, 1, clock_poll_timeout(due));
        if (count < 0)
            (void)clock_pause(due);
        pthread_mutex_lock(watch.lock);
        struct signaller *dead = count > 0 ? signaller_find(event.data.u64) : NULL;
        if (dead)
            signaller_disconnect(dead);
        due = watch.settle();
        pthread_mutex_unlock(watch.lock);
    }
    return arg;
}

ipccache_status_t watch_start(uint64_t (*settle)(void), pthread_mutex_t *lock)
{
    if (watch.running)
        return IPCCACHE_SUCCESS;
    watch.settle = settle;
    watch.lock = lock;
    watch.poller = FD_NEW(epoll_create1(EPOLL_CLOEXEC));
    watch.wakeup = watch.poller >= 0 ? FD_NEW(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -1;
    ipccache_status_t status =
        watch.wakeup >= 0 && watch_fd(watch.wakeup, EPOLLIN | EPOLLET, WAKEUP)
            ? process_thread("ipccache-fence", watch_run, NULL)
            : error_system(errno, "cannot set up the thread for fences");
    watch.running = status == IPCCACHE_SUCCESS;
    if (!watch.running) {
        fd_close(watch.wakeup);
        fd_close(watch.poller);
    }
    return status;
}

/* Each write is an edge, so the count need not be read. */
void watch_wake(void)
{
    if (!fd_are_lost())
        (void)eventfd_write(watch.wakeup, 1);
}

static ipccache_status_t signaller_connect(struct signaller *signaller, int fd)
{
    signaller->fd = FD_NEW(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (signaller->fd < 0 || !watch_fd(signaller->fd, EPOLLRDHUP, signaller->id))
        return error_system(errno, "cannot watch the fence's signaller");
    HASH_ADD(hh, watch.signallers, id, sizeof(signaller->id), signaller);
    return HASH_ADDED(hh, signaller) ? IPCCACHE_SUCCESS : error_no_memory();
}

ipccache_status_t watch_add(uint64_t id, int fd, struct signaller **added)
{
    struct signaller *signaller = signaller_find(id);
    if (!signaller) {
        signaller = calloc(1, sizeof(*signaller));
        if (!signaller)
            return error_no_memory();
        signaller->id = id;
        ipccache_status_t status = signaller_connect(signaller, fd);
        if (status != IPCCACHE_SUCCESS) {
            signaller_disconnect(signaller);
            free(signaller);
            return status;
        }
    }
    signaller->users++;
    *added = signaller;
    return IPCCACHE_SUCCESS;
}

void watch_remove(struct signaller *signaller)
{
    if (--signaller->users > 0)
        return;
    signaller_disconnect(signaller);
    HASH_DELETE(hh, watch.signallers, signaller);
    free(signaller);
}
