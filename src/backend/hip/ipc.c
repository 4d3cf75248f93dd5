/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#include "backend/hip/ipc.h"

#include "backend/hip/device.h"
#include "backend/hip/dmabuf.h"
#include "backend/hip/drm.h"
#include "backend/hip/handle.h"
#include "backend/hip/import.h"
#include "backend/hip/runtime.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

/* ROCr's bytes and the size. The offset differs between views, and the rest may be anything. */
const uint64_t hip_ipc_mask[BACKEND_HANDLE_WORDS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
                                                     UINT64_MAX};

static enum hip_mode ipc_own_mode(void)
{
    return hip.dmabuf_mode ? HIP_MODE_DMABUF : HIP_MODE_LEGACY;
}

static const char *ipc_mode_name(enum hip_mode mode)
{
    return mode == HIP_MODE_DMABUF ? "dma-buf" : "legacy";
}

/* From 5.7 to 6.1 HIP's own close detaches the wrong pointer. */
static enum backend_idling ipc_idling(enum hip_mode mode)
{
    if (hip_at_least(5, 7) && !hip_at_least(6, 2))
        return BACKEND_IDLE_FREE;
    return mode == HIP_MODE_LEGACY || hip_is_known() ? BACKEND_IDLE_PINS : BACKEND_IDLE_OBSTRUCTS;
}

static ipccache_status_t ipc_wrong_mode(enum hip_mode mode, int code)
{
    return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                        "the handle was made in ROCm's %s IPC mode, and this process runs in %s "
                        "mode; give both processes the same " HIP_MODE_VARIABLE
                        " (1 if either has HIP before 6.3)",
                        ipc_mode_name(mode), ipc_mode_name(ipc_own_mode()));
}

static ipccache_status_t handle_read(struct hip_handle *handle, const unsigned char *bytes)
{
    static const uint32_t blank[8];

    memcpy(handle, bytes, sizeof(*handle));
    /* Up to 5.6 such an offset would abort the process. */
    if (handle->offset >= handle->size || memcmp(handle->rocr, blank, sizeof(blank)) == 0)
        return error_set(IPCCACHE_ERR_INVALID, "these bytes are not a HIP IPC handle");
    if (hip_mode_of(handle) == HIP_MODE_DMABUF && !hip_at_least(6, 3))
        return ipc_wrong_mode(HIP_MODE_DMABUF, 0);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits)
{
    struct hip_handle handle;
    ipccache_status_t status = handle_read(&handle, bytes);
    if (status == IPCCACHE_SUCCESS)
        *traits = (struct backend_traits){.self_contained = true,
                                          .may_repeat = hip_mode_of(&handle) != HIP_MODE_LEGACY,
                                          .maps_anew = hip_is_known()};
    return status;
}

static int ipc_get_handle(void *handle, void *ptr)
{
    return hip.hipIpcGetMemHandle(handle, ptr);
}

static ipccache_status_t ipc_share(const struct backend_memory *memory, size_t count,
                                   struct backend_share *share)
{
    (void)count;
    struct hip_handle handle = {0};
    struct hip_scope scope = hip_enter_device(memory->device);
    int code = hip_dmabuf_get(ipc_get_handle, &handle, memory->base);
    hip_leave(&scope);
    if ((code == HIP_INVALID_VALUE || code == HIP_INVALID_POINTER) &&
        ipc_own_mode() == HIP_MODE_LEGACY)
        return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                            "hipIpcGetMemHandle failed with %s: the memory is imported, or the "
                            "kernel lacks AMD's own module, which legacy IPC needs; from ROCm "
                            "6.3, " HIP_MODE_VARIABLE "=0 does without it",
                            hip.hipGetErrorName(code));
    if (code != HIP_OK)
        return hip_check("hipIpcGetMemHandle", code);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    share->self_contained = true;
    return IPCCACHE_SUCCESS;
}

static void ipc_report_free(void *base, void *freed)
{
    ((backend_free_fn *)freed)(base);
}

/* ROCr reports the end of its own allocations, so memory that HIP has carved out of a larger one is
 * left to polling. */
static ipccache_status_t ipc_watch(const struct backend_memory *memory, struct backend_share *share,
                                   backend_free_fn *freed)
{
    struct rocr_pointer_info info = hip_rocr_info(memory->base);
    if (info.type != ROCR_POINTER_ALLOCATED || info.agent_base != memory->base)
        return IPCCACHE_SUCCESS;
    /* ROCr does not count registrations, so one made for an earlier export goes only now. */
    (void)hip.hsa_amd_deregister_deallocation_callback(memory->base, ipc_report_free);
    int code =
        hip.hsa_amd_register_deallocation_callback(memory->base, ipc_report_free, (void *)freed);
    /* The reset of HIP 5 forgets memory and does not free it. Only the tested releases go unpolled.
     */
    share->free_is_reported = code == 0 && hip_at_least(6, 3) && hip_is_known();
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t ipc_share_part(const struct backend_memory *memory,
                                        const struct backend_share *share,
                                        struct backend_part *part)
{
    struct hip_handle handle;
    memcpy(&handle, share->handle, sizeof(handle));
    struct hip_scope scope = hip_enter();
    ipccache_status_t status = hip_dmabuf_share_part(memory, &handle, part);
    hip_leave(&scope);
    return status;
}

static bool ipc_owned_elsewhere(const struct backend_request *request)
{
    return request->owner && request->owner != process_id();
}

/* Rewrites the fields that mean something only in the exporter. */
static void handle_localize(struct hip_handle *handle, const struct backend_request *request)
{
    int device = request->ctx->device;

    int owner_device = hip_device_find(request->uuid);
    if (owner_device >= 0)
        handle->device = owner_device;
    else if (request->uuid || handle->device < 0 || handle->device >= hip.device_count)
        handle->device = device;

    /* HIP takes an owner in another container for this process if their pids are equal. In dma-buf
     * mode that refusal is needed: ROCr would ask this process for the memory. */
    if (ipc_owned_elsewhere(request) && hip_mode_of(handle) == HIP_MODE_LEGACY)
        handle->pid = 0;
}

static ipccache_status_t ipc_explain_own_pid(const struct backend_request *request)
{
    if (ipc_owned_elsewhere(request))
        return error_driver(IPCCACHE_ERR_UNREACHABLE, HIP_INVALID_CONTEXT,
                            "the owner has this process's pid in another container, and ROCm's "
                            "dma-buf IPC mode finds owners by pid; share the pid namespace, or "
                            "set " HIP_MODE_VARIABLE "=1 in both");
    return error_driver(IPCCACHE_ERR_INVALID, HIP_INVALID_CONTEXT,
                        "HIP does not open a handle in a process with its maker's pid; make it "
                        "with ipc_handle_get instead");
}

/* The owner may have freed it too lately for its page to show that. */
static ipccache_status_t ipc_ask_if_freed(const struct backend_request *request)
{
    if (!(request->owner_features & OWNER_SENDS_DEVICE_PARTS) || hip.dmabuf_mode)
        return IPCCACHE_SUCCESS; /* In dma-buf mode it has been asked already. */
    struct backend_part part;
    ipccache_status_t status = request->source->next(request->source, &part);
    bool settled = status == IPCCACHE_ERR_STALE || status == IPCCACHE_ERR_AGAIN;
    return settled ? status : IPCCACHE_SUCCESS;
}

/* Every failure to attach has one code, so the cause has to be found elsewhere. */
static ipccache_status_t ipc_explain_refusal(const struct backend_request *request,
                                             enum hip_mode mode, pid_t pid,
                                             enum backend_refusal *refusal)
{
    const int code = HIP_INVALID_POINTER;

    if (mode != HIP_MODE_UNKNOWN && mode != ipc_own_mode())
        return ipc_wrong_mode(mode, code);
    ipccache_status_t status = ipc_ask_if_freed(request);
    if (status == IPCCACHE_SUCCESS)
        status = hip_device_blame(request, code);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (mode == HIP_MODE_DMABUF && !request->source && kill(pid, 0) != 0 && errno == ESRCH)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, code,
                            "the handle's owner, process %d, is gone or in another container", pid);

    *refusal = BACKEND_REFUSED_UNCLEAR;
    struct hip_hint hint = hip_device_hint(request);
    if (request->source)
        return error_driver(hint.likeliest, code,
                            "hipIpcOpenMemHandle refused memory whose owner is alive: no room for "
                            "another mapping (vm.max_map_count, ulimit -n or GPU address space)%s",
                            hint.text);
    return error_driver(IPCCACHE_ERR_DRIVER, code,
                        "hipIpcOpenMemHandle failed with %s: the memory was freed, the handle is "
                        "damaged, or there is no room for another mapping (vm.max_map_count)%s",
                        hip.hipGetErrorName(code), hint.text);
}

/* SUCCESS if it came as far as HIP's open, which gave *code. */
static ipccache_status_t ipc_attach(const struct backend_request *request,
                                    const struct hip_handle *handle, enum hip_mode mode,
                                    struct backend_mapping *mapping, int *code)
{
    int dmabuf = -1;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    bool by_dmabuf = mode == HIP_MODE_DMABUF && hip.dmabuf_mode;
    if (by_dmabuf && !handle->rocr[HIP_WORD_IS_HOST])
        status = hip_dmabuf_fetch(request, handle, &dmabuf);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (dmabuf >= 0) {
        status = hip_dmabuf_open(request, *handle, dmabuf, mapping, code);
        fd_close(dmabuf);
        return status;
    }
    if (by_dmabuf && hip_drm_leaks())
        hip_import_set_leaked(mapping);
    *code = hip_import_open(*handle, mapping);
    return IPCCACHE_SUCCESS;
}

/* With the request's device current. */
static ipccache_status_t ipc_map(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct hip_handle handle;
    if (request->handle_size != sizeof(handle))
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor holds no HIP IPC handle");
    ipccache_status_t status = handle_read(&handle, request->handle);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (request->size > handle.size)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor is larger than its handle's memory");
    enum hip_mode mode = hip_mode_of(&handle);
    /* ROCr would take the name's bytes for a pid, and try that for 10 s. */
    if (mode == HIP_MODE_LEGACY && hip.dmabuf_mode)
        return ipc_wrong_mode(mode, 0);
    handle_localize(&handle, request);
    mapping->idling = ipc_idling(mode);

    int code = HIP_OK;
    status = ipc_attach(request, &handle, mode, mapping, &code);
    if (status == IPCCACHE_ERR_NO_RESOURCES && error_last()->code == EMFILE)
        *refusal = BACKEND_REFUSED_FULL;
    if (status != IPCCACHE_SUCCESS || code == HIP_OK)
        return status;
    if (code == HIP_INVALID_POINTER)
        return ipc_explain_refusal(request, mode, handle.pid, refusal);
    if (code == HIP_INVALID_CONTEXT)
        return ipc_explain_own_pid(request);
    if (code == HIP_OUT_OF_MEMORY)
        *refusal = BACKEND_REFUSED_FULL;
    return hip_check("hipIpcOpenMemHandle", code);
}

static ipccache_status_t ipc_open(const struct backend_request *request,
                                  struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct hip_scope scope = hip_enter_device(request->ctx->device);
    ipccache_status_t status = hip_check_scope(&scope);
    if (status == IPCCACHE_SUCCESS)
        status = ipc_map(request, mapping, refusal);
    hip_leave(&scope);
    return status;
}

static enum backend_closure ipc_close(const struct backend_context *ctx,
                                      struct backend_mapping *mapping, bool background)
{
    return hip_close(ctx, mapping, background, hip_import_close);
}

/* It has no set_peer(): a mapping is open to all of its device's peers, and no call takes that
 * back. */
const struct backend_kind hip_ipc_kind = {
    .name = "hip_ipc",
    .backend = &backend_hip,
    .id = IPCCACHE_KIND_DEVICE,
    .maps = true,
    .on_device = true,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_DEVICE_THREAD,
    .share = ipc_share,
    .share_part = ipc_share_part,
    .watch = ipc_watch,
    .open = ipc_open,
    .close = ipc_close,
};
