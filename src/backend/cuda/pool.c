/* Stream-ordered memory, from pools that were created with a handle type. Like VMM memory it
 * belongs to no context, and no call here waits for the GPU. */
#include "backend/common/pools.h"
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A share's handle. */
struct pool_handle {
    uint64_t pool; /* the owner's handle for it */
    CUmemPoolPtrExportData pointer;
};

/* ---- The owner's side ---- */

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
    struct pool_handle handle = {.pool = (uintptr_t)found.pool};
    status = export_pointer(&found, &handle.pointer);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    return status;
}

static ipccache_status_t pool_share_part(const struct backend_memory *memory,
                                         struct backend_part *part)
{
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(memory, &found);
    return status == IPCCACHE_SUCCESS ? pool_part(&found, part) : status;
}

/* ---- The holder's side ---- */

static int lowest_free_fd(int any_open_fd)
{
    int fd = fcntl(any_open_fd, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0)
        close(fd);
    return fd;
}

/* The driver keeps a copy of the pool's descriptor and leaves it open across exec, where it would
 * pin the pool for as long as that program runs. If another thread got the number, it is let be. */
static void close_copy_on_exec(int copy, int original)
{
    struct stat one;
    struct stat other;
    if (fstat(copy, &one) == 0 && fstat(original, &other) == 0 && one.st_dev == other.st_dev &&
        one.st_ino == other.st_ino)
        (void)fcntl(copy, F_SETFD, FD_CLOEXEC);
}

static ipccache_status_t import_pool(const struct backend_request *request,
                                     const struct backend_part *part, void **pool,
                                     enum backend_refusal *refusal)
{
    CUmemoryPool imported = NULL;
    int copy = lowest_free_fd(part->fd);
    CUresult result = cuda.cuMemPoolImportFromShareableHandle(&imported, cuda_part_handle(part),
                                                              cuda_part_type(part), 0);
    if (result == CUDA_SUCCESS)
        close_copy_on_exec(copy, part->fd);
    *pool = imported;
    return cuda_check_open(result, "cuMemPoolImportFromShareableHandle", request, refusal);
}

static ipccache_status_t import_pointer(const struct backend_request *request, void *pool,
                                        struct pools_pointer *pointer,
                                        enum backend_refusal *refusal)
{
    struct pool_handle handle;
    memcpy(&handle, request->handle, sizeof(handle));
    CUdeviceptr address;
    CUresult result = cuda.cuMemPoolImportPointer(&address, pool, &handle.pointer);
    if (result == CUDA_ERROR_INVALID_VALUE)
        return error_driver(
            IPCCACHE_ERR_STALE, (int)result,
            "the allocation is not in its pool; pool memory must be revoked before it is freed");
    if (result != CUDA_SUCCESS)
        return cuda_check_open(result, "cuMemPoolImportPointer", request, refusal);
    *pointer = (struct pools_pointer){cuda_pointer(address), request->size, -1};
    struct cuda_memory found;
    if (cuda_describe(pointer->base, &found)) {
        pointer->size = found.memory.size;
        pointer->home = found.memory.device;
    }
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t set_access(void *pool, int device, bool enable)
{
    CUmemAccessDesc access = cuda_access(device, enable);
    return cuda_check_access(cuda.cuMemPoolSetAccess(pool, &access, 1), "cuMemPoolSetAccess",
                             device);
}

static void free_pointer(char *base)
{
    cuda_log_failure(cuda.cuMemFree(cuda_address(base)), "cuMemFree");
}

static void destroy_pool(void *pool)
{
    cuda_log_failure(cuda.cuMemPoolDestroy(pool), "cuMemPoolDestroy");
}

static const struct pools_driver driver = {import_pool, import_pointer, set_access, free_pointer,
                                           destroy_pool};

static ipccache_status_t pool_open(const struct backend_request *request,
                                   struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct pool_handle handle;
    if (request->handle_size != sizeof(handle))
        return error_set(IPCCACHE_ERR_INVALID, "a CUDA pool handle has %zu bytes, not %zu",
                         sizeof(handle), request->handle_size);
    memcpy(&handle, request->handle, sizeof(handle));
    return pools_open(&driver, request, handle.pool, mapping, refusal);
}

static bool pool_close(const struct backend_place *place, struct backend_mapping *mapping,
                       bool background)
{
    (void)place;
    (void)background;
    pools_close(&driver, mapping);
    return true;
}

static ipccache_status_t pool_peer(const struct backend_place *place,
                                   struct backend_mapping *mapping, int peer, bool enable)
{
    (void)place;
    return pools_set_access(&driver, mapping, peer, enable);
}

void cuda_pool_forget(uint64_t owner)
{
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    pools_forget(&driver, owner);
    cuda_leave(&scope);
}

const struct cuda_kind cuda_pool = {
    .share = pool_share,
    .share_part = pool_share_part,
    .open = pool_open,
    .close = pool_close,
    .peer_mapping = pool_peer,
};
