/* What the files of fence/ share. fences.lock is never held across a driver call or a wait. */
#ifndef IPCCACHE_FENCE_INTERNAL_H
#define IPCCACHE_FENCE_INTERNAL_H

#include "base/error.h"
#include "base/process.h"
#include "fence/fence.h"

/* Another process whose fences we have open. */
struct signaller {
    uint64_t id;
    int fd; /* its connection; -1 once it has died */
    size_t users;
    UT_hash_handle hh;
};

/* A mapping of the page that is registered with one context. Each context has its own, so that a
 * reset takes only that one, and unregistering has only that context's work to wait for. */
struct view {
    struct view *next;
    const struct backend *gpu;
    struct backend_context ctx;
    void *page;
    char *address; /* the page's, for that context's streams */
};

/* One for each fence, however often it is open. It outlasts its handles while it has views: a
 * stream may still be waiting, and another open would have to register the page again. */
struct fence {
    struct hash128 key;
    struct fence_page *page;
    int fd;                      /* of the page, for more views; -1 once none can be needed */
    void *own;                   /* the source's allocation, which is freed at the close */
    struct signaller *signaller; /* NULL if it is this process, or no longer matters */
    size_t users;                /* handles, and threads that are waiting or unregistering */
    struct view *_Atomic views;  /* grows at its head, with no lock, while there is a user */
    _Atomic uint64_t awaited;    /* the highest value that one of our streams has waited for */
    uint64_t polled_since;       /* when ipccache-fence began to poll it; else 0 */
    uint64_t unused_since;
    UT_hash_handle hh;
};

extern HIDDEN struct fences {
    pthread_mutex_t lock; /* guards all of fence/ but the views; comes before the fd registry's */
    struct fence *by_key;
} fences;

/* handles.c. With the lock held. */
ipccache_status_t handle_take(struct fence *fence, bool signals, ipccache_fence_t **id);
void handle_put(struct fence_handle *handle);

/* table.c. These two take the lock. The first is NULL unless the handle is open. */
struct fence *fence_hold(const ipccache_fence_t *id);
void fence_unhold(struct fence *fence);
ipccache_status_t fence_map(int fd, void **page);
ipccache_status_t fence_broken_error(uint64_t state);
/* With the lock held. Breaks and frees the fences that are due. Gives when to look again. */
uint64_t fences_settle(void);

/* watch.c. With the lock held. The thread calls settle() under it, after a death or a wake, and
 * when the time that it gave has come. */
ipccache_status_t watch_start(uint64_t (*settle)(void), pthread_mutex_t *lock);
void watch_wake(void);
ipccache_status_t watch_add(uint64_t id, int fd, struct signaller **added);
void watch_remove(struct signaller *signaller);

/* views.c. Inside the gate. Has a stream write the counter, or wait for it. */
ipccache_status_t view_queue(struct fence *fence, const struct backend *gpu,
                             enum backend_counter_step step, uint64_t value, int device,
                             void *stream);

#endif
