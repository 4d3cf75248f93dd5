/* The HSA back end's table: ROCr, called directly. */
#include "backend/hsa/runtime.h"
#include "backend/rocr/ipc.h"

extern const struct backend backend_hip;

static int hsa_get(ipccache_vendor_get_fn function, void *handle, void *ptr)
{
    return rocr_dmabuf_get(&hsa.rocr, function, handle, ptr);
}

/* ROCr's detach waits for nothing. */
static const struct backend_stand_ins hsa_stand_ins = {
    .owns = hsa_owns,
    .get = hsa_get,
    .close_base = hsa_close_base,
    .reachable = hsa_reachable,
};

const struct backend backend_hsa = {
    .id = IPCCACHE_BACKEND_HSA,
    .name = "hsa",
    .library = ROCR_FILE_PREFIX,
    .kinds = {[IPCCACHE_KIND_DEVICE] = &hsa_ipc_kind},
    .upper = &backend_hip,
    .native_kind = &hsa_ipc_kind,
    .probe = hsa_probe,
    .device_count = hsa_device_count,
    .device_uuid = hsa_device_uuid,
    .get_context = hsa_get_context,
    .free_bytes = hsa_free_bytes,
    .query = hsa_query,
    .identify = hsa_identify,
    .handle_mask = rocr_ipc_mask,
    .bare_handle_size = ROCR_HANDLE_WORDS * sizeof(uint32_t),
    .inspect = hsa_ipc_inspect,
    .peer_devices = hsa_peer_devices,
    .streams = &hsa_streams,
    .stand_ins = &hsa_stand_ins,
};
