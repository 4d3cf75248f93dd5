/* Stream-ordered memory, from pools that were created with a handle type: its table, and the
 * owner's side. pool_import.c has the holder's. */
#include "backend/cuda/pool.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/hash.h"

#include <string.h>

static CUresult pool_export_handle(void *handle, const void *object, CUmemAllocationHandleType type)
{
    const CUmemoryPool *pool = object;
    return cuda.cuMemPoolExportToShareableHandle(handle, *pool, type, 0);
}

static ipccache_status_t pool_part(const struct cuda_memory *found, struct backend_part *part)
{
    part->size = found->memory.size;
    return cuda_export_part(pool_export_handle, "cuMemPoolExportToShareableHandle", &found->pool,
                            found->handle_types, part);
}

/* The driver exports no pointer from a pool that has never been exported itself. */
static ipccache_status_t pool_export_pointer(const struct cuda_memory *found,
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

/* With it a holder on another node can import the pool. Without an IMEX channel there is none. */
static void pool_add_fabric_handle(const struct cuda_memory *found, struct backend_share *share)
{
    if (!(found->handle_types & CU_MEM_HANDLE_TYPE_FABRIC))
        return;
    share->self_contained =
        pool_export_handle(share->handle + sizeof(struct cuda_pool_handle), &found->pool,
                           CU_MEM_HANDLE_TYPE_FABRIC) == CUDA_SUCCESS;
    share->extra_size = share->self_contained ? sizeof(CUmemFabricHandle) : 0;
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
    struct cuda_scope scope;
    cuda_relax(&scope);
    pthread_mutex_lock(&cuda_pool_export_lock);
    pool_add_fabric_handle(&found, share);
    status = pool_export_pointer(&found, &handle.pointer);
    pthread_mutex_unlock(&cuda_pool_export_lock);
    cuda_leave(&scope);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    return status;
}

static ipccache_status_t pool_share_part(const struct backend_memory *memory,
                                         const struct backend_share *share,
                                         struct backend_part *part)
{
    (void)share;
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(memory, &found);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (pthread_mutex_trylock(&cuda_pool_export_lock) != 0)
        return error_set(IPCCACHE_ERR_AGAIN, "another of its threads is in a driver call about a "
                                             "pool, where it may be stuck");
    struct cuda_scope scope;
    cuda_relax(&scope);
    status = pool_part(&found, part);
    cuda_leave(&scope);
    pthread_mutex_unlock(&cuda_pool_export_lock);
    return status;
}

/* An fd does not say which pool it is. With no name for the owner either, it gets an id that
 * matches no imported pool. */
static size_t pool_foreign_handle(const ipccache_foreign_t *given,
                                  unsigned char bytes[BACKEND_HANDLE_MAX])
{
    static _Atomic uint64_t unnamed;
    struct cuda_pool_handle handle = {.pool = CUDA_POOL_UNKNOWN};
    if (given->type == IPCCACHE_FOREIGN_POOL_FABRIC)
        handle.pool = hash64(given->handle, sizeof(CUmemFabricHandle), 0);
    else if (!given->owner)
        handle.pool = ++unnamed;
    memcpy(&handle.pointer, given->pointer_data, sizeof(handle.pointer));
    memcpy(bytes, &handle, sizeof(handle));
    return sizeof(handle);
}

/* The vendor forbids asking about a pool pointer that may have been freed, so its owner cannot see
 * the free, and its holders must not keep it idle. */
const struct backend_kind cuda_pool_kind = {
    .name = "cuda_pool",
    .backend = &backend_cuda,
    .id = IPCCACHE_KIND_POOL,
    .maps = true,
    .on_device = true,
    .no_native_handle = KIND_EXPORT_INSTEAD,
    .monitor = MONITOR_NONE,
    .closing = CLOSE_IN_RELEASE,
    .share = pool_share,
    .share_part = pool_share_part,
    .foreign_handle = pool_foreign_handle,
    .open = cuda_pool_open,
    .close = cuda_pool_close,
    .set_peer = cuda_pool_set_peer,
    .forget = cuda_pool_forget,
    .expire = cuda_pool_expire,
};
