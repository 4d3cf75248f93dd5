/* cuMemCreate memory: runs of chunks, shared by fds or fabric handles. It belongs to no context,
 * so a reset loses nothing, and no call here waits for the GPU. */
#include "backend/common/chunks.h"
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/gate.h"

#include <string.h>

/* A share's handle is empty, and the chunks come from the owner; or it is an array of these. */
struct fabric_chunk {
    uint64_t size;
    CUmemFabricHandle handle;
};

enum {
    FABRIC_CHUNKS_MAX = BACKEND_HANDLE_MAX / sizeof(struct fabric_chunk),
    SMALLEST_CHUNK = 2 << 20
};

/* ---- The owner's side ---- */

static CUresult vmm_export_allocation(void *handle, const void *object,
                                      CUmemAllocationHandleType type)
{
    const CUmemGenericAllocationHandle *allocation = object;
    return cuda.cuMemExportToShareableHandle(handle, *allocation, type, 0);
}

static ipccache_status_t vmm_export_chunk(const struct backend_memory *memory,
                                          uint64_t handle_types, struct backend_part *part)
{
    CUmemGenericAllocationHandle allocation;
    CUresult result = cuda.cuMemRetainAllocationHandle(&allocation, memory->base);
    /* Only now, or the chunk could be swapped between the look and the retain. */
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(memory, &found);
    if (result != CUDA_SUCCESS)
        return status != IPCCACHE_SUCCESS ? status
                                          : cuda_check(result, "cuMemRetainAllocationHandle");
    part->size = memory->size;
    if (status == IPCCACHE_SUCCESS)
        status = cuda_export_part(vmm_export_allocation, "cuMemExportToShareableHandle",
                                  &allocation, found.handle_types & handle_types, part);
    cuda_log_failure(cuda.cuMemRelease(allocation), "cuMemRelease");
    return status;
}

static bool vmm_fits_as_fabric(const struct backend_memory *parts, size_t count)
{
    if (count > FABRIC_CHUNKS_MAX)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct cuda_memory found;
        if (cuda_describe(parts[i].base, &found) != IPCCACHE_SUCCESS ||
            !(found.handle_types & CU_MEM_HANDLE_TYPE_FABRIC))
            return false;
    }
    return true;
}

static ipccache_status_t vmm_share_as_fabric(const struct backend_memory *parts, size_t count,
                                             struct backend_share *share)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    struct cuda_scope scope;
    cuda_relax(&scope);
    for (size_t i = 0; i < count && status == IPCCACHE_SUCCESS; i++) {
        struct backend_part part = {0};
        status = vmm_export_chunk(&parts[i], CU_MEM_HANDLE_TYPE_FABRIC, &part);
        struct fabric_chunk chunk = {.size = part.size};
        memcpy(&chunk.handle, part.data, sizeof(chunk.handle));
        memcpy(share->handle + i * sizeof(chunk), &chunk, sizeof(chunk));
    }
    cuda_leave(&scope);
    share->handle_size = count * sizeof(struct fabric_chunk);
    share->self_contained = true;
    return status;
}

static ipccache_status_t vmm_share(const struct backend_memory *parts, size_t count,
                                   struct backend_share *share)
{
    cuda_primary_learn(parts->device); /* for cuda_poll() */
    const struct backend_memory *last = &parts[count - 1];
    struct cuda_memory ends[2];
    ipccache_status_t status = cuda_describe_again(parts, &ends[0]);
    if (status == IPCCACHE_SUCCESS)
        status = cuda_describe_again(last, &ends[1]);
    if (status == IPCCACHE_SUCCESS && vmm_fits_as_fabric(parts, count))
        status = vmm_share_as_fabric(parts, count, share);
    if (status == IPCCACHE_SUCCESS)
        layout_write(share, parts, count, (size_t)(parts->base - ends[0].range_start),
                     (size_t)(ends[1].range_end - (last->base + last->size)));
    return status;
}

static ipccache_status_t vmm_share_part(const struct backend_memory *memory,
                                        const struct backend_share *share,
                                        struct backend_part *part)
{
    (void)share;
    struct cuda_scope scope;
    cuda_relax(&scope);
    ipccache_status_t status = vmm_export_chunk(memory, UINT64_MAX, part);
    cuda_leave(&scope);
    return status;
}

/* The driver sets much up for the first fd that is exported, and takes it down with the last. */
static int vmm_spare_fd(int device)
{
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    struct backend_part part = {.fd = -1};
    CUmemGenericAllocationHandle allocation;
    struct cuda_scope scope;
    cuda_relax(&scope);
    if (cuda.cuMemCreate(&allocation, SMALLEST_CHUNK, &properties, 0) == CUDA_SUCCESS) {
        (void)cuda_export_part(vmm_export_allocation, "cuMemExportToShareableHandle", &allocation,
                               properties.requestedHandleTypes, &part);
        cuda_log_failure(cuda.cuMemRelease(allocation), "cuMemRelease");
    }
    cuda_leave(&scope);
    return part.fd;
}

/* ---- The holder's side ---- */

static ipccache_status_t vmm_reserve(const struct backend_request *request, size_t size,
                                     char **base, enum backend_refusal *refusal)
{
    (void)request;
    CUdeviceptr address = 0;
    CUresult result = cuda.cuMemAddressReserve(&address, size, 0, 0, 0);
    *base = cuda_pointer(address);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        *refusal = BACKEND_REFUSED_FULL;
    return cuda_check(result, "cuMemAddressReserve");
}

static void vmm_unreserve(const struct window *window)
{
    cuda_log_failure(cuda.cuMemAddressFree(cuda_address(window->base), window_size(window)),
                     "cuMemAddressFree");
}

/* A second release could hit another chunk's handle, so the handle is kept only if the driver is
 * known to have done nothing. */
static ipccache_status_t vmm_release_handle(struct chunk *chunk)
{
    CUresult result = cuda.cuMemRelease(chunk->handle);
    if (cuda_is_sticky(result))
        return cuda_check(result, "cuMemRelease");
    cuda_log_failure(result, "cuMemRelease");
    chunk->handle = 0;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t vmm_map(const struct backend_request *request, struct chunk *chunk,
                                 const struct backend_part *part, enum backend_refusal *refusal)
{
    CUmemGenericAllocationHandle allocation;
    CUresult result = cuda.cuMemImportFromShareableHandle(&allocation, cuda_part_handle(part),
                                                          cuda_part_type(part));
    if (result != CUDA_SUCCESS)
        return cuda_check_open(result, "cuMemImportFromShareableHandle", request, refusal);
    chunk->handle = allocation;
    result = cuda.cuMemMap(cuda_address(chunk->base), chunk->size, 0, allocation, 0);
    chunk->mapped = result == CUDA_SUCCESS;
    ipccache_status_t status = vmm_release_handle(chunk);
    return result == CUDA_SUCCESS ? status : cuda_check_open(result, "cuMemMap", request, refusal);
}

static CUresult vmm_set_access(char *base, size_t size, int device, bool enable)
{
    CUmemAccessDesc access = cuda_access(device, enable);
    return cuda.cuMemSetAccess(cuda_address(base), size, &access, 1);
}

static ipccache_status_t vmm_finish(const struct backend_request *request, char *base, size_t size,
                                    enum backend_refusal *refusal)
{
    return cuda_check_open(vmm_set_access(base, size, request->ctx->device, true), "cuMemSetAccess",
                           request, refusal);
}

static ipccache_status_t vmm_unmap_addresses(char *base, size_t size)
{
    cuda_gdr_unpin(&(struct backend_mapping){.base = base, .size = size});
    gate_halt_if_outlived();
    CUresult result = cuda.cuMemUnmap(cuda_address(base), size);
    gate_halt_if_outlived();
    /* An earlier try may have taken effect though it failed. The addresses are still ours, so
     * nothing else can have been mapped there. */
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED &&
        (cuda_identify_strictly(base) != 0 || cuda_identify_strictly(base + size - 1) != 0))
        return cuda_check(result, "cuMemUnmap");
    return IPCCACHE_SUCCESS;
}

static enum backend_closure vmm_unmap(struct window *window, struct chunk **chunks, size_t count,
                                      enum chunks_unmapping how)
{
    (void)window;
    (void)how;
    char *base = chunks[0]->base;
    size_t size = (size_t)(chunks[count - 1]->base - base) + chunks[count - 1]->size;
    if (chunks[0]->mapped && vmm_unmap_addresses(base, size) != IPCCACHE_SUCCESS)
        return BACKEND_CLOSE_FAILED;
    enum backend_closure closure = BACKEND_CLOSED;
    for (size_t i = 0; i < count; i++) {
        chunks[i]->mapped = false;
        if (chunks[i]->handle && vmm_release_handle(chunks[i]) != IPCCACHE_SUCCESS)
            closure = BACKEND_CLOSE_FAILED;
    }
    return closure;
}

static ipccache_status_t vmm_set_peer_access(char *base, size_t size, int peer, bool enable)
{
    return cuda_check_access(vmm_set_access(base, size, peer, enable), "cuMemSetAccess", peer);
}

static const struct chunks_driver vmm_driver = {
    .reserve = vmm_reserve,
    .unreserve = vmm_unreserve,
    .map = vmm_map,
    .finish = vmm_finish,
    .unmap = vmm_unmap,
    .set_peer = vmm_set_peer_access,
};

/* Hands out the chunks that a descriptor carries itself. */
struct fabric_source {
    struct backend_source source;
    const unsigned char *next, *end;
};

static ipccache_status_t vmm_next_fabric_chunk(struct backend_source *source,
                                               struct backend_part *part)
{
    struct fabric_source *fabric = (struct fabric_source *)source;
    /* Past the end the size stays 0, which is refused. */
    struct fabric_chunk chunk = {0};
    if ((size_t)(fabric->end - fabric->next) >= sizeof(chunk)) {
        memcpy(&chunk, fabric->next, sizeof(chunk));
        fabric->next += sizeof(chunk);
    }
    *part = (struct backend_part){.size = chunk.size, .fd = -1};
    memcpy(part->data, &chunk.handle, sizeof(chunk.handle));
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t vmm_open(const struct backend_request *request,
                                  struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct fabric_source fabric = {
        {vmm_next_fabric_chunk}, request->handle, request->handle + request->handle_size};
    struct backend_source *source = request->handle_size ? &fabric.source : request->source;
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_context(&scope, request->ctx);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = chunks_open(&vmm_driver, request, source, mapping, refusal);
    cuda_leave(&scope);
    return status;
}

static enum backend_closure vmm_close(const struct backend_context *ctx,
                                      struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    struct cuda_scope scope;
    cuda_relax(&scope);
    enum backend_closure closure = chunks_close(&vmm_driver, mapping);
    gate_halt_if_outlived();
    cuda_leave(&scope);
    return closure;
}

static ipccache_status_t vmm_set_peer(const struct backend_context *ctx,
                                      struct backend_mapping *mapping, int peer, bool enable)
{
    (void)ctx;
    struct cuda_scope scope;
    cuda_relax(&scope);
    ipccache_status_t status = chunks_set_peer(&vmm_driver, mapping, peer, enable);
    cuda_leave(&scope);
    return status;
}

const struct backend_kind cuda_vmm_kind = {
    .name = "cuda_vmm",
    .backend = &backend_cuda,
    .id = IPCCACHE_KIND_VMM,
    .maps = true,
    .on_device = true,
    .chunked = true,
    .stays_idle = true,
    .no_native_handle = KIND_EXPORT_INSTEAD,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_SHARED_THREAD,
    .share = vmm_share,
    .share_part = vmm_share_part,
    .spare_fd = vmm_spare_fd,
    .poll = cuda_poll,
    .open = vmm_open,
    .close = vmm_close,
    .set_peer = vmm_set_peer,
    .next_chunk = chunks_next,
    .identify_chunks = cuda_identify_chunks,
};
