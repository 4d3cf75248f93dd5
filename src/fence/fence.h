/* The fences that this process has created or opened. A fence maps its page for itself, outside the
 * cache, so no trim or eviction touches it and no reclaim waits for it. */
#ifndef IPCCACHE_FENCE_H
#define IPCCACHE_FENCE_H

#include "backend/backend.h"
#include "base/hash.h"
#include "ipc/fence_page.h"

/* An ipccache_fence_t * is not an address: it is a serial above an index into a table. So one that
 * was closed, inherited or made up is told from the rest without being followed. */
enum {
    FENCE_INDEX_BITS = 20,
    FENCE_HANDLE_LIMIT = 1 << FENCE_INDEX_BITS,
    FENCE_BLOCK_SIZE = 256,
};

/* One create or open. Its memory is recycled, and never freed. */
struct fence_handle {
    _Atomic uintptr_t id; /* the program's pointer; 0 unless it is open */
    struct fence *fence;
    struct fence_page *page;
    bool signals; /* it is the creator's */
    uint32_t index;
    struct fence_handle *next; /* among the unused ones */
};

extern HIDDEN struct fence_handle *_Atomic fence_blocks[FENCE_HANDLE_LIMIT / FENCE_BLOCK_SIZE];

/* handles.c. NULL unless it is open in this process; fence_explain() then sets the error. */
ALWAYS_INLINE struct fence_handle *fence_find(const ipccache_fence_t *id)
{
    size_t index = (uintptr_t)id % FENCE_HANDLE_LIMIT;
    struct fence_handle *block = fence_blocks[index / FENCE_BLOCK_SIZE];
    if (UNLIKELY(!id || !block))
        return NULL;
    struct fence_handle *handle = &block[index % FENCE_BLOCK_SIZE];
    return LIKELY(handle->id == (uintptr_t)id) ? handle : NULL;
}
ipccache_status_t fence_explain(const ipccache_fence_t *id);

/* table.c. Where a fence's page comes from. The fds stay the caller's. */
struct fence_source {
    struct hash128 key; /* its descriptor's */
    int memory_fd;
    void *allocation;   /* if this process creates it; else NULL, and the next two are set */
    uint64_t signaller; /* its identity */
    int link_fd;        /* a connection that ends when it dies */
};
ipccache_status_t fence_add(const struct fence_source *source, ipccache_fence_t **id);
/* False, having done nothing, if this process does not have that fence yet. */
bool fence_reopen(struct hash128 key, ipccache_fence_t **id, ipccache_status_t *status);
/* For the creator's handle it gives the source's allocation, to be freed; else NULL. */
ipccache_status_t fence_close(const ipccache_fence_t *id, void **allocation);
ipccache_status_t fence_not_one_error(void);
ipccache_status_t fence_closed_error(void);
/* Before the gate closes: breaks the fences that this process signals. */
void fences_at_exit(void);

/* views.c. Lets go of all that closed fences have left. It may wait for the GPU. */
void fences_trim(void);
/* The same, but only once much has gathered. */
void fences_tidy(void);

/* signal.c. The value is at most IPCCACHE_FENCE_MAX. */
ipccache_status_t fence_signal(const struct fence_handle *handle, uint64_t value, int device,
                               void *stream);
ipccache_status_t fence_wait(const ipccache_fence_t *id, uint64_t value, int timeout_ms);
ipccache_status_t fence_wait_async(const struct fence_handle *handle, uint64_t value, int device,
                                   void *stream);

#endif
