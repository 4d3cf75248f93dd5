/* Imports from other processes' stream-ordered pools, for any vendor that has them.
 *
 * A pool is imported once, and kept until its owner is forgotten. The drivers give a repeated
 * import of a pointer the same address and do not count it, so pointers are counted here. Access
 * is granted by pool, so that is counted too. A process has one GPU back end, hence one table. */
#ifndef IPCCACHE_BACKEND_COMMON_POOLS_H
#define IPCCACHE_BACKEND_COMMON_POOLS_H

#include "backend/backend.h"

struct pools_pointer {
    char *base;
    size_t size;
    int home; /* the device that has access whatever is granted; -1 if none */
};

/* Called one at a time. A call that fails sets the error, and may set *refusal. */
struct pools_driver {
    /* part->fd is closed after the call. */
    ipccache_status_t (*import_pool)(const struct backend_request *request,
                                     const struct backend_part *part, void **pool,
                                     enum backend_refusal *refusal);
    /* STALE for a pointer that is of another pool. */
    ipccache_status_t (*import_pointer)(const struct backend_request *request, void *pool,
                                        struct pools_pointer *pointer,
                                        enum backend_refusal *refusal);
    ipccache_status_t (*set_access)(void *pool, int device, bool enable);
    void (*free_pointer)(char *base);
    void (*destroy_pool)(void *pool);
};

/* `name` tells the owner's live pools apart. These use mapping->state[0] and [1]. */
ipccache_status_t pools_open(const struct pools_driver *driver,
                             const struct backend_request *request, uint64_t name,
                             struct backend_mapping *mapping, enum backend_refusal *refusal);
ipccache_status_t pools_set_access(const struct pools_driver *driver,
                                   struct backend_mapping *mapping, int device, bool enable);
void pools_close(const struct pools_driver *driver, struct backend_mapping *mapping);
/* As forget() in struct backend. */
void pools_forget(const struct pools_driver *driver, uint64_t owner);
void pools_after_fork(void);

#endif
