/* What the files about stream-ordered pools offer each other. */
#ifndef IPCCACHE_BACKEND_CUDA_POOL_H
#define IPCCACHE_BACKEND_CUDA_POOL_H

#include "backend/cuda/internal.h"

#include <pthread.h>

enum {
    CUDA_POOL_UNKNOWN = 0 /* as a pool's id: it may be any of that owner's */
};

/* A share's handle. The pool's fabric handle follows it, if it has one. */
struct cuda_pool_handle {
    uint64_t pool; /* the owner's handle for it, which a later pool may have again */
    CUmemPoolPtrExportData pointer;
};

/* pool_lock.c
 *
 * The pool lock is held across each of our calls about an imported pool. Such a call can hang in
 * the driver for good, so the service thread never takes it. */
void cuda_pool_lock(void);
/* Fails once one thread has had the lock for longer than any sound call takes. */
bool cuda_pool_lock_unless_stuck(void);
void cuda_pool_unlock(void);
/* Held across an export from a pool and across a pool's destruction, since the driver has been seen
 * to crash when two threads do those at once. Comes after the pool lock. The service thread only
 * tries it. */
extern pthread_mutex_t cuda_pool_export_lock;

/* pool_list.c: the imported pools. Each call needs the pool lock, as does each change to a pool
 * but that of `unwanted`. */
struct cuda_imported_pool {
    uint64_t owner, id;  /* cuda_pool_owner(), and a cuda_pool_handle's `pool` */
    uint64_t owner_name; /* what a foreign handle has called its owner */
    bool tracked;        /* else nothing will say that its owner has gone */
    atomic_bool used;    /* since expire() last looked */
    uint64_t idle_since; /* expire()'s own */
    CUmemoryPool handle;
    size_t handles;       /* how often the driver has given us that handle, which it counts */
    bool replaced;        /* its id seems to be a newer pool's by now */
    atomic_bool unwanted; /* it is destroyed as soon as it has no pointers */
    atomic_size_t pointers;
    size_t grants[BACKEND_MAX_DEVICES]; /* how many mappings each device must reach */
    struct cuda_imported_pool *prev, *next;
};
static inline uint64_t cuda_pool_owner(const struct backend_request *request)
{
    return request->owner ? request->owner : request->owner_name;
}
/* The first after `after`, which may be NULL. */
struct cuda_imported_pool *cuda_pool_find(uint64_t owner, uint64_t id,
                                          const struct cuda_imported_pool *after);
/* After it succeeds, cuda_pool_find() does. Releases the pool lock while it waits for the owner. */
ipccache_status_t cuda_pool_import(const struct backend_request *request, uint64_t id,
                                   enum backend_refusal *refusal);
uint64_t cuda_pool_expire(uint64_t now, uint64_t timeout);
/* In the background it is left to a thread of its own. */
void cuda_pool_destroy_if_due(struct cuda_imported_pool *pool, bool background);

/* pool_free.c. Each call needs the pool lock. */
/* The pointer is gone on success, but its block may stay mapped until the frees are completed. */
CUresult cuda_pool_free(const struct backend_context *ctx, char *base, bool background);
void cuda_pool_complete_frees(void);

/* pool_import.c */
ipccache_status_t cuda_pool_open(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal);
enum backend_closure cuda_pool_close(const struct backend_context *ctx,
                                     struct backend_mapping *mapping, bool background);
ipccache_status_t cuda_pool_set_peer(const struct backend_context *ctx,
                                     struct backend_mapping *mapping, int peer, bool enable);

#endif
