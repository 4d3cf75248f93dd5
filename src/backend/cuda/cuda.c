/* The CUDA back end's table of operations, and the choice between its kinds of memory. */
#include "backend/cuda/helper.h"
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/gate.h"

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
    const struct cuda_kind *kind = kind_of(mapping->kind->id);
    struct cuda_scope scope;
    ipccache_status_t status =
        cuda_check(cuda_enter(&scope, request->ctx->handle), "cuCtxPushCurrent");
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = kind->open(request, mapping, refusal);
    cuda_leave(&scope);
    return status;
}

static enum backend_closure close_mapping(const struct backend_context *ctx,
                                          struct backend_mapping *mapping, bool background)
{
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    cuda_gdr_unpin(mapping);
    gate_halt_if_outlived();
    enum backend_closure closure = kind_of(mapping->kind->id)->close(ctx, mapping, background);
    gate_halt_if_outlived();
    cuda_leave(&scope);
    return closure;
}

static bool in_callback(void)
{
    CUdevice device;
    return cuda.cuCtxGetDevice(&device) == CUDA_ERROR_NOT_PERMITTED;
}

static ipccache_status_t peer_mapping(const struct backend_context *ctx,
                                      struct backend_mapping *mapping, int peer, bool enable)
{
    struct cuda_scope scope;
    (void)cuda_enter(&scope, NULL);
    ipccache_status_t status = kind_of(mapping->kind->id)->peer_mapping(ctx, mapping, peer, enable);
    cuda_leave(&scope);
    return status;
}

extern const struct backend backend_cuda;

static const struct helper_context helper = {CUDA_HELPER_BYTES, cuda_helper_create,
                                             cuda_helper_destroy};

static const struct backend_kind cuda_ipc_kind = {
    .name = "cuda_ipc",
    .backend = &backend_cuda,
    .id = IPCCACHE_KIND_DEVICE,
    .maps = true,
    .on_device = true,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_DEVICE_THREAD,
    .helper = &helper,
    .share = share,
    .share_part = share_part,
    .open = open_mapping,
    .close = close_mapping,
    .set_peer = peer_mapping,
};

static const struct backend_kind cuda_vmm_kind = {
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
    .share = share,
    .share_part = share_part,
    .open = open_mapping,
    .close = close_mapping,
    .set_peer = peer_mapping,
    .identify_chunks = cuda_identify_chunks,
};

/* The vendor forbids asking about a pool pointer that may have been freed, so its owner cannot see
 * the free, and its holders must not keep it idle. */
static const struct backend_kind cuda_pool_kind = {
    .name = "cuda_pool",
    .backend = &backend_cuda,
    .id = IPCCACHE_KIND_POOL,
    .maps = true,
    .on_device = true,
    .no_native_handle = KIND_EXPORT_INSTEAD,
    .monitor = MONITOR_NONE,
    .closing = CLOSE_IN_RELEASE,
    .share = share,
    .share_part = share_part,
    .open = open_mapping,
    .close = close_mapping,
    .set_peer = peer_mapping,
    .forget = cuda_pool_forget,
};

static const struct backend_streams cuda_streams = {
    .copy = cuda_copy,
    .wait = cuda_stream_wait,
    .event_record = cuda_stream_mark,
    .event_move = cuda_mark_move,
    .event_done = cuda_mark_reached,
};

static const struct backend_short_copies cuda_short_copies = {
    .copy = cuda_short_copy,
    .sweep = cuda_short_copy_sweep,
};

const struct backend backend_cuda = {
    .id = IPCCACHE_BACKEND_CUDA,
    .name = "cuda",
    .kinds = {[IPCCACHE_KIND_DEVICE] = &cuda_ipc_kind,
              [IPCCACHE_KIND_VMM] = &cuda_vmm_kind,
              [IPCCACHE_KIND_POOL] = &cuda_pool_kind},
    .native_kind = &cuda_ipc_kind,
    .probe = cuda_probe,
    .device_count = cuda_device_count,
    .device_uuid = cuda_device_uuid,
    .current = cuda_current,
    .get_context = cuda_get_context,
    .free_bytes = cuda_free_bytes,
    .query = cuda_query,
    .identify = cuda_identify,
    /* No mask: the driver writes all 64 bytes, the same for any pointer into an allocation. */
    .inspect = cuda_inspect,
    .in_callback = in_callback,
    .peer_devices = cuda_peer_devices,
    .streams = &cuda_streams,
    .short_copies = &cuda_short_copies,
};
