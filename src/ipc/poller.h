/* What the service thread sleeps on: the sockets of each side, and an eventfd to wake it. */
#ifndef IPCCACHE_IPC_POLLER_H
#define IPCCACHE_IPC_POLLER_H

#include <ipccache.h>
#include <stdbool.h>

/* Each side collects its own events under its own lock, so that none names a freed object. */
enum poller_side {
    POLLER_HOLDER,
    POLLER_OWNER,
    POLLER_SIDES
};

enum {
    POLLER_BATCH = 64
};

/* Before the other calls, but for poller_wake(). Not thread-safe; does nothing the second time. */
ipccache_status_t poller_open(void);
/* Gives 0 or an errno. */
int poller_add(enum poller_side side, int fd, void *object);
/* events is EPOLLIN, EPOLLOUT, both or 0. */
void poller_change(enum poller_side side, int fd, void *object, unsigned events);
void poller_remove(enum poller_side side, int fd);
/* Never waits. Successive calls go round all that are ready; fewer than POLLER_BATCH are all that
 * were ready before the call. -1 on failure. */
int poller_collect(enum poller_side side, void *objects[POLLER_BATCH]);

/* Makes the service thread look at its work and its deadlines again. */
void poller_wake(void);
/* Sleeps until a side has an event, poller_wake() is called or the deadline passes, and sets bit
 * `side` of *ready. False if the program has closed our fds. */
bool poller_sleep(uint64_t deadline, unsigned *ready);

#endif
