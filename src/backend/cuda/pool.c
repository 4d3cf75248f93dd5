/* Exporting stream-ordered memory, from pools that were created with a handle type. */
#include "backend/cuda/pool.h"

#include "base/error.h"
#include "base/fd.h"

#include <string.h>

static CUresult export_pool(void *handle, const void *object, CUmemAllocationHandleType type)
{
    const CUmemoryPool *pool = object;
    return cuda.cuMemPoolExportToShareableHandle(handle, *pool, type, 0);
}

static ipccache_status_t pool_part(const struct cuda_memory *found, struct backend_part *part)
{
    part->size = found->memory.size;
    return cuda_export_part(export_pool, "cuMemPoolExportToShareableHandle", &found->pool,
                            found->handle_types, part);
}

/* The driver exports no pointer from a pool that has never been exported itself. */
static ipccache_status_t export_pointer(const struct cuda_memory *found,
                                        CUmemPoolPtrExportData *data)
{
    CUdeviceptr base = cuda_address(found->memory.base);
    CUresult result = cuda.cuMemPoolExportPointer(data, base);
    if (result == CUDA_ERROR_INVALID_VALUE) {
        struct backend_part part;
        ipccache_status_t status = pool_part(found, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
        fd_close(part.fd);
        result = cuda.cuMemPoolExportPointer(data, base);
    }
    return cuda_check(result, "cuMemPoolExportPointer");
}

static ipccache_status_t pool_share(const struct backend_memory *parts, size_t count,
                                    struct backend_share *share)
{
    (void)count;
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(parts, &found);
    if (status != IPCCACHE_SUCCESS)
        return status;
    /* The driver leaves the last bytes unwritten. */
    struct cuda_pool_handle handle = {.pool = (uintptr_t)found.pool};
    pthread_mutex_lock(&cuda_pool_export_lock);
    status = export_pointer(&found, &handle.pointer);
    pthread_mutex_unlock(&cuda_pool_export_lock);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    return status;
}

static ipccache_status_t pool_share_part(const struct backend_memory *memory,
                                         struct backend_part *part)
{
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(memory, &found);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (pthread_mutex_trylock(&cuda_pool_export_lock) != 0)
        return error_set(IPCCACHE_ERR_AGAIN, "another of its threads is in a driver call about a "
                                             "pool, where it may be stuck");
    status = pool_part(&found, part);
    pthread_mutex_unlock(&cuda_pool_export_lock);
    return status;
}

const struct cuda_kind cuda_pool = {
    .share = pool_share,
    .share_part = pool_share_part,
    .open = cuda_pool_open,
    .close = cuda_pool_close,
    .peer_mapping = cuda_pool_peer,
};
