/* The CUDA back end's table of operations, and the choice between its kinds of memory. */
#include "backend/cuda/helper.h"
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/process.h"

static const struct cuda_kind *kind_of(ipccache_kind_t kind)
{
    switch (kind) {
    case IPCCACHE_KIND_DEVICE:
        return &cuda_legacy;
    case IPCCACHE_KIND_VMM:
        return &cuda_vmm;
    case IPCCACHE_KIND_POOL:
        return &cuda_pool;
    default:
        return NULL;
    }
}

static ipccache_status_t share(const struct backend_memory *parts, size_t count,
                               struct backend_share *share)
{
    if (parts->remedy)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "%s", parts->remedy);
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    ipccache_status_t status = kind_of(parts->kind)->share(parts, count, share);
    cuda_leave(&scope);
    return status;
}

static ipccache_status_t share_part(const struct backend_memory *memory,
                                    const struct backend_share *share, struct backend_part *part)
{
    (void)share;
    const struct cuda_kind *kind = kind_of(memory->kind);
    if (!kind->share_part)
        return error_set(IPCCACHE_ERR_INVALID, "cudaMalloc memory has no parts to ask for");
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    ipccache_status_t status = kind->share_part(memory, part);
    cuda_leave(&scope);
    return status;
}

static ipccache_status_t open_mapping(const struct backend_request *request,
                                      struct backend_mapping *mapping,
                                      enum backend_refusal *refusal)
{
    const struct cuda_kind *kind = kind_of(request->kind);
    if (!kind)
        return error_set(IPCCACHE_ERR_INVALID, "CUDA has no shareable memory of kind %d",
                         (int)request->kind);
    struct cuda_scope scope;
    ipccache_status_t status =
        cuda_check(cuda_enter(&scope, request->place->context), "cuCtxPushCurrent");
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = kind->open(request, mapping, refusal);
    cuda_leave(&scope);
    return status;
}

static enum backend_closure close_mapping(const struct backend_place *place, ipccache_kind_t kind,
                                          struct backend_mapping *mapping, bool background)
{
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    cuda_gdr_unpin(mapping);
    process_halt_if_outlived();
    enum backend_closure closure = kind_of(kind)->close(place, mapping, background);
    process_halt_if_outlived();
    cuda_leave(&scope);
    return closure;
}

static bool in_callback(void)
{
    CUdevice device;
    return cuda.cuCtxGetDevice(&device) == CUDA_ERROR_NOT_PERMITTED;
}

static ipccache_status_t peer_mapping(const struct backend_place *place, ipccache_kind_t kind,
                                      struct backend_mapping *mapping, int peer, bool enable)
{
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    ipccache_status_t status = kind_of(kind)->peer_mapping(place, mapping, peer, enable);
    cuda_leave(&scope);
    return status;
}

static void after_fork(void)
{
    cuda_context_after_fork();
    cuda_legacy_after_fork();
    cuda_helper_after_fork();
    cuda_pool_after_fork();
    cuda_peer_after_fork();
    cuda_gdr_after_fork();
    cuda_marks_after_fork();
}

const struct backend backend_cuda = {
    .id = IPCCACHE_BACKEND_CUDA,
    .name = "cuda",
    .probe = cuda_probe,
    .after_fork = after_fork,
    .device_count = cuda_device_count,
    .device_uuid = cuda_device_uuid,
    .current = cuda_current,
    .place = cuda_place,
    .free_bytes = cuda_free_bytes,
    .query = cuda_query,
    .identify = cuda_identify,
    .identify_chunks = cuda_identify_chunks,
    .share = share,
    .share_part = share_part,
    /* No mask: the driver writes all 64 bytes, the same for any pointer into an allocation. */
    .inspect = cuda_inspect,
    .open = open_mapping,
    .close = close_mapping,
    .in_callback = in_callback,
    .helper_bytes = CUDA_HELPER_BYTES,
    .helper_create = cuda_helper_create,
    .helper_destroy = cuda_helper_destroy,
    .forget = cuda_pool_forget,
    .peer_devices = cuda_peer_devices,
    .peer_mapping = peer_mapping,
    .copy = cuda_copy,
    .stream_wait = cuda_stream_wait,
    .stream_mark = cuda_stream_mark,
    .mark_move = cuda_mark_move,
    .mark_reached = cuda_mark_reached,
    .short_copy = cuda_short_copy,
    .short_copy_sweep = cuda_short_copy_sweep,
};
