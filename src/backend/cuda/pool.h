/* What the files about stream-ordered pools offer each other. */
#ifndef IPCCACHE_BACKEND_CUDA_POOL_H
#define IPCCACHE_BACKEND_CUDA_POOL_H

#include "backend/cuda/internal.h"

/* A share's handle. */
struct cuda_pool_handle {
    uint64_t pool; /* the owner's handle for it, which a later pool may have again */
    CUmemPoolPtrExportData pointer;
};

/* pool_lock.c
 *
 * The pool lock is held across each of our calls about a pool, the owner's too: the driver has been
 * seen to crash when one thread exports a pool while another destroys one. An import can hang in
 * the driver for good, so a thread that serves other processes never waits long for this lock. */
void cuda_pool_lock(void);
/* If it fails, other threads hold back for a moment, so that one of the next tries succeeds. */
bool cuda_pool_try_lock(void);
/* Fails once one thread has had the lock for longer than any sound call takes. */
bool cuda_pool_lock_unless_stuck(void);
void cuda_pool_unlock(void);
void cuda_pool_lock_after_fork(void);

/* pool_list.c: the imported pools. Each call needs the pool lock, as does each change to a pool
 * but that of `doomed`. */
struct cuda_imported_pool {
    uint64_t owner, name;
    CUmemoryPool handle;
    size_t handles;     /* how often the driver has given us that handle, which it counts */
    bool replaced;      /* its name seems to be a newer pool's by now */
    atomic_bool doomed; /* it is destroyed as soon as it has no pointers */
    atomic_size_t pointers;
    size_t grants[BACKEND_MAX_DEVICES]; /* how many mappings each device must reach */
    struct cuda_imported_pool *prev, *next;
};
struct cuda_imported_pool *cuda_pool_find(uint64_t owner, uint64_t name);
/* After it succeeds, cuda_pool_find() does. Releases the pool lock while it waits for the owner. */
ipccache_status_t cuda_pool_import(const struct backend_request *request, uint64_t name,
                                   enum backend_refusal *refusal);
void cuda_pool_destroy_if_due(struct cuda_imported_pool *pool);
void cuda_pool_list_after_fork(void);

/* pool_import.c */
ipccache_status_t cuda_pool_open(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal);
enum backend_closure cuda_pool_close(const struct backend_place *place,
                                     struct backend_mapping *mapping, bool background);
ipccache_status_t cuda_pool_peer(const struct backend_place *place, struct backend_mapping *mapping,
                                 int peer, bool enable);

#endif
