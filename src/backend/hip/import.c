/* From 5.7 the close is hipFree, not hipIpcCloseMemHandle. That one queues a barrier in the null
 * stream, which holds up launches; and up to 6.4 it destroys its object before it unlists it, so
 * that a hipMalloc or an open in another thread can be given the freed one.
 *
 * Neither call's result proves anything, so ROCr is asked whether the import has gone. */
#include "backend/hip/import.h"

#include "backend/hip/runtime.h"
#include "backend/rocr/ipc.h"
#include "base/error.h"
#include "base/gate.h"

enum {
    STATE_ID,     /* HIP's buffer id; 0 once HIP no longer lists the mapping */
    STATE_SERIAL, /* in ROCr's user data, to tell our import from a later one at its address */
    STATE_GUARD,  /* what a second open gave, or 0 */
    STATE_FLAGS,
};

enum {
    FLAG_LOST = 1 << 0,
    FLAG_LEAKED = 1 << 1,
};

#define FIRST_SERIAL (UINT64_C(1) << 62)

/* From 7.0, hipDeviceReset deadlocks when it drops an import's last reference. A second open adds
 * one, so that an idle mapping cannot hang a program that has closed all of its own. */
static void *import_open_guard(const struct hip_handle *handle, const void *base)
{
    static atomic_bool maps_anew;
    void *guard = NULL;
    if (!hip_at_least(7, 0) || maps_anew || backend_resets_announced ||
        hip.hipIpcOpenMemHandle(&guard, *handle, HIP_OPEN_FLAGS(hip.version)) != HIP_OK)
        return NULL;
    if (guard != base)
        maps_anew = true;
    return guard;
}

int hip_import_open(struct hip_handle handle, struct backend_mapping *mapping)
{
    static _Atomic uint64_t next_serial = FIRST_SERIAL;
    uint64_t serial = atomic_fetch_add(&next_serial, 1);
    /* Open never adds the offset. But 7.x answers a repeat of ROCr's bytes and the offset with the
     * mapping it has, whatever its device, and whatever the bytes have come to mean since. */
    handle.offset = hip_at_least(7, 0) ? serial : 0;
    void *base = NULL;
    int code = hip.hipIpcOpenMemHandle(&base, handle, HIP_OPEN_FLAGS(hip.version));
    if (code != HIP_OK)
        return code;
    /* A later release that added the offset after all would give a wild pointer. */
    mapping->state[STATE_ID] = hip_buffer_id_or_unknown(base);
    if (!mapping->state[STATE_ID])
        return HIP_NOT_SUPPORTED;
    (void)hip.rocr.hsa_amd_pointer_info_set_userdata(base, (void *)(uintptr_t)serial);
    mapping->base = base;
    mapping->size = handle.size;
    mapping->state[STATE_SERIAL] = serial;
    mapping->state[STATE_GUARD] = (uintptr_t)import_open_guard(&handle, base);
    return HIP_OK;
}

void hip_import_set_leaked(struct backend_mapping *mapping)
{
    mapping->state[STATE_FLAGS] |= FLAG_LEAKED;
}

static bool import_is_attached(const struct backend_mapping *mapping)
{
    struct rocr_pointer_info info = hip_rocr_info(mapping->base);
    return info.type != 0 && (uintptr_t)info.user_data == mapping->state[STATE_SERIAL];
}

/* Only hipIpcCloseMemHandle drops a reference without unlisting. Waiting first leaves its barrier
 * nothing to stand behind but what is launched in between. */
static int import_close_with_hip(void *ptr)
{
    if (hip_at_least(6, 2))
        (void)hip_wait_quietly();
    gate_halt_if_outlived();
    return hip.hipIpcCloseMemHandle(ptr);
}

static ipccache_status_t import_unlist(struct backend_mapping *mapping)
{
    void *guard = (void *)(uintptr_t)mapping->state[STATE_GUARD];
    ipccache_status_t status =
        hip_check_wait("hipIpcCloseMemHandle", guard ? import_close_with_hip(guard) : HIP_OK);
    if (status != IPCCACHE_SUCCESS)
        return status;
    mapping->state[STATE_GUARD] = 0;
    return hip_at_least(5, 7) && hip_is_known()
               ? hip_check_wait("hipFree", hip.hipFree(mapping->base))
               : hip_check_wait("hipIpcCloseMemHandle", import_close_with_hip(mapping->base));
}

enum backend_closure hip_import_close(struct backend_mapping *mapping)
{
    uint64_t *state = mapping->state;
    if (state[STATE_ID]) {
        /* After a reset the address may hold the program's own memory, which must not be freed. */
        uint32_t id;
        if (hip_check_wait("hipDrvPointerGetAttributes", hip_ask_buffer_id(mapping->base, &id)) !=
            IPCCACHE_SUCCESS)
            return BACKEND_CLOSE_FAILED;
        bool listed = state[STATE_ID] == BACKEND_ID_UNKNOWN ? id && import_is_attached(mapping)
                                                            : id == state[STATE_ID];
        if (listed && import_unlist(mapping) != IPCCACHE_SUCCESS)
            return BACKEND_CLOSE_FAILED;
        state[STATE_FLAGS] |= listed ? 0 : FLAG_LOST;
        state[STATE_ID] = 0;
    }

    /* Up to 6.1 HIP detaches the wrong pointer or none. Nor does a reset detach what is guarded. */
    bool lost = state[STATE_FLAGS] & FLAG_LOST;
    if (import_is_attached(mapping)) {
        if (hip_at_least(6, 2) && !(lost && state[STATE_GUARD]))
            return BACKEND_CLOSE_DEFERRED;
        int code = hip.rocr.hsa_amd_ipc_memory_detach(mapping->base);
        if (code != 0) {
            (void)error_driver(IPCCACHE_ERR_DRIVER, code,
                               "hsa_amd_ipc_memory_detach failed with %d", code);
            return BACKEND_CLOSE_FAILED;
        }
    }
    if (!(state[STATE_FLAGS] & FLAG_LEAKED))
        return lost ? BACKEND_LOST : BACKEND_CLOSED;
    return rocr_ipc_report_leak();
}
