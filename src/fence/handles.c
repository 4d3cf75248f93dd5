/* The table behind the program's ipccache_fence_t pointers. */
#include "base/fork.h"
#include "fence/internal.h"

#include <stdlib.h>

struct fence_handle *_Atomic fence_blocks[FENCE_HANDLE_LIMIT / FENCE_BLOCK_SIZE];

/* A child goes on counting, so no inherited handle is valid in it. */
static struct {
    struct fence_handle *unused;
    uint32_t block_count;
    _Atomic uint64_t last_serial;
    uint64_t last_inherited;
} handles;

static void handles_after_fork(void)
{
    fork_abandon(fence_blocks, handles.block_count * sizeof(*fence_blocks));
    handles.unused = NULL;
    handles.block_count = 0;
    handles.last_inherited = handles.last_serial;
}
FORK_CALLS(handles_after_fork);

static ipccache_status_t handles_add_block(void)
{
    if (handles.block_count == FENCE_HANDLE_LIMIT / FENCE_BLOCK_SIZE)
        return error_set(IPCCACHE_ERR_NO_RESOURCES,
                         "the limit of %d open fences in a process is reached; close some",
                         FENCE_HANDLE_LIMIT);
    struct fence_handle *block = calloc(FENCE_BLOCK_SIZE, sizeof(*block));
    if (!block)
        return error_no_memory();
    for (uint32_t i = FENCE_BLOCK_SIZE; i-- > 0;) {
        block[i].index = handles.block_count * FENCE_BLOCK_SIZE + i;
        LL_PREPEND(handles.unused, &block[i]);
    }
    fence_blocks[handles.block_count++] = block;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t handle_take(struct fence *fence, bool signals, ipccache_fence_t **id)
{
    ipccache_status_t status = handles.unused ? IPCCACHE_SUCCESS : handles_add_block();
    struct fence_handle *handle = handles.unused;
    if (!handle)
        return status;
    handles.unused = handle->next;
    handle->fence = fence;
    handle->page = fence->page;
    handle->signals = signals;
    handle->id = ++handles.last_serial << FENCE_INDEX_BITS | handle->index;
    fence->users++;
    *id = (ipccache_fence_t *)handle->id;
    return IPCCACHE_SUCCESS;
}

void handle_put(struct fence_handle *handle)
{
    handle->id = 0;
    LL_PREPEND(handles.unused, handle);
}

ipccache_status_t fence_explain(const ipccache_fence_t *id)
{
    uint64_t serial = (uintptr_t)id >> FENCE_INDEX_BITS;
    if (!id)
        return error_set(IPCCACHE_ERR_INVALID, "fence is NULL");
    if (serial == 0 || serial > handles.last_serial)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%p is not from ipccache_fence_create or ipccache_fence_open",
                         (const void *)id);
    return error_set(IPCCACHE_ERR_INVALID, "the fence %s",
                     serial <= handles.last_inherited
                         ? "was inherited over a fork, and stays the parent's; open it again here"
                         : "has been closed");
}
