/* The CUDA back end's table. Its kinds of memory are in legacy.c, vmm.c and pool.c. */
#include "backend/cuda/internal.h"

static bool cuda_in_callback(void)
{
    CUdevice device;
    return cuda.cuCtxGetDevice(&device) == CUDA_ERROR_NOT_PERMITTED;
}

static const struct backend_streams cuda_streams = {
    .copy = cuda_copy,
    .wait = cuda_stream_wait,
    .event_record = cuda_event_record,
    .event_move = cuda_event_move,
    .event_done = cuda_event_done,
};

static const struct backend_short_copies cuda_short_copies = {
    .copy = cuda_short_copy,
    .sweep = cuda_short_copy_sweep,
};

const struct backend backend_cuda = {
    .id = IPCCACHE_BACKEND_CUDA,
    .name = "cuda",
    .library = CUDA_SONAME,
    .kinds = {[IPCCACHE_KIND_DEVICE] = &cuda_ipc_kind,
              [IPCCACHE_KIND_VMM] = &cuda_vmm_kind,
              [IPCCACHE_KIND_POOL] = &cuda_pool_kind},
    .has_fabric = true,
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
    .in_callback = cuda_in_callback,
    .peer_devices = cuda_peer_devices,
    .streams = &cuda_streams,
    .counters = &cuda_counters,
    .short_copies = &cuda_short_copies,
};
