/* The HIP back end's table, and its queries. Its kinds of memory are in ipc.c and vmm.c. */
#include "backend/hip/bind.h"
#include "backend/hip/counters.h"
#include "backend/hip/device.h"
#include "backend/hip/event.h"
#include "backend/hip/imitate.h"
#include "backend/hip/ipc.h"
#include "backend/hip/runtime.h"
#include "backend/hip/stream.h"
#include "backend/hip/vmm.h"
#include "backend/rocr/ipc.h"
#include "base/clock.h"
#include "base/gate.h"
#include "base/settings.h"

static void hip_at_exit(void)
{
    /* HIP's exit handler destroys what a waiting close goes on to use if the GPU finishes just
     * then. So only a kernel that seems endless is left behind. */
    bool calls_remain =
        !gate_drain(clock_earlier(settings_get(SETTING_TIMEOUT), 10 * CLOCK_SECOND));
    /* One more reference keeps HIP's exit handler from shutting ROCr down. That would crash a
     * thread of ours that is still waiting in it, and now and then the thread that serves dma-bufs,
     * which ROCr does not wait for. */
    if ((calls_remain || hip.rocr.dmabuf_mode) && rocr_is_running(&hip.rocr))
        (void)hip.rocr.hsa_init();
}

static ipccache_status_t hip_describe(void *ptr, struct backend_memory *memory)
{
    /* The id comes first: it is the one query that raises no error on the host's memory. */
    uint32_t id;
    memory->id = 0;
    int code = hip_ask_buffer_id(ptr, &id);
    if (code != HIP_OK || !id)
        return hip_check_query("hipDrvPointerGetAttributes", code);

    /* Memory that only ROCr knows, such as a bare reservation, has an id, but a range that is
     * empty or endless. Asked for the attributes of that, 6.3 to 7.2 can crash or hang at exit. */
    void *base = NULL;
    size_t size = 0;
    code = hip.hipMemGetAddressRange(&base, &size, ptr);
    if (code != HIP_OK || size == SIZE_MAX || (uintptr_t)ptr - (uintptr_t)base >= size)
        return hip_check_query("hipMemGetAddressRange", code);
    struct hip_pointer_info info = {0};
    code = hip.hipPointerGetAttributes(&info, ptr);
    if (code != HIP_OK || (!info.managed && info.type != HIP_MEMORY_TYPE_DEVICE(hip.version)))
        return hip_check_query("hipPointerGetAttributes", code);

    *memory = (struct backend_memory){
        .base = base, .size = size, .id = id, .device = info.device, .kind = IPCCACHE_KIND_DEVICE};
    if (!info.managed)
        return hip_vmm_classify(memory);
    memory->kind = IPCCACHE_KIND_MANAGED;
    memory->remedy = "managed memory cannot be shared between processes; use hipMalloc";
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t hip_query(const void *ptr, struct backend_memory *memory)
{
    struct hip_scope scope = hip_enter();
    ipccache_status_t status = hip_describe((void *)ptr, memory);
    hip_leave(&scope);
    return status;
}

static uint64_t hip_identify(const void *ptr)
{
    struct hip_scope scope = hip_enter();
    uint64_t id = hip_buffer_id_or_unknown(ptr);
    hip_leave(&scope);
    return id;
}

static bool hip_free_bytes(const struct backend_context *ctx, size_t *bytes)
{
    struct hip_scope scope = hip_enter_device(ctx ? ctx->device : IPCCACHE_CURRENT_DEVICE);
    size_t total;
    bool known = scope.code == HIP_OK && hip.hipMemGetInfo(bytes, &total) == HIP_OK;
    hip_leave(&scope);
    return known;
}

static const struct backend_streams hip_streams = {
    .copy = hip_copy,
    .wait = hip_stream_wait,
    .event_record = hip_event_record,
    .event_done = hip_event_done,
};

static const struct backend_stand_ins hip_stand_ins = {
    .start = hip_start,
    .owns = hip_owns,
    .get = hip_ipc_get,
    .open_allowed = hip_open_allowed,
    .close_base = hip_close_base,
    .close_wait = hip_close_wait,
};

const struct backend backend_hip = {
    .id = IPCCACHE_BACKEND_HIP,
    .name = "hip",
    .library = HIP_FILE_PREFIX,
    .kinds = {[IPCCACHE_KIND_DEVICE] = &hip_ipc_kind, [IPCCACHE_KIND_VMM] = &hip_vmm_kind},
    .native_kind = &hip_ipc_kind,
    .probe = hip_probe,
    .at_exit = hip_at_exit,
    .device_count = hip_device_count,
    .device_uuid = hip_device_uuid,
    .current = hip_current,
    .get_context = hip_get_context,
    .free_bytes = hip_free_bytes,
    .query = hip_query,
    .identify = hip_identify,
    .handle_mask = rocr_ipc_mask,
    .inspect = hip_ipc_inspect,
    .peer_devices = hip_peer_devices,
    .streams = &hip_streams,
    .counters = &hip_counters,
    .stand_ins = &hip_stand_ins,
};
