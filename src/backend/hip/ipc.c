/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#include "backend/hip/ipc.h"

#include "backend/hip/device.h"
#include "backend/hip/import.h"
#include "backend/hip/runtime.h"
#include "backend/rocr/ipc.h"
#include "base/error.h"

#include <string.h>

static enum rocr_mode handle_mode(const struct hip_handle *handle)
{
    return rocr_mode_of(handle->rocr, handle->pid);
}

/* From 5.7 to 6.1 HIP's own close detaches the wrong pointer. */
static enum backend_idling ipc_idling(enum rocr_mode mode)
{
    return hip_at_least(5, 7) && !hip_at_least(6, 2) ? BACKEND_IDLE_FREE
                                                     : rocr_ipc_idling(&hip.rocr, mode);
}

static ipccache_status_t handle_read(struct hip_handle *handle, const unsigned char *bytes,
                                     struct backend_traits *traits)
{
    static const uint32_t blank[ROCR_HANDLE_WORDS];

    memcpy(handle, bytes, sizeof(*handle));
    /* Up to 5.6 such an offset would abort the process. */
    if (handle->offset >= handle->size || memcmp(handle->rocr, blank, sizeof(blank)) == 0)
        return error_set(IPCCACHE_ERR_INVALID, "these bytes are not a HIP IPC handle");
    /* An HSA handle lacks the pid, by which HIP keeps ROCr from asking this very process. */
    if (handle_mode(handle) == ROCR_MODE_DMABUF)
        handle->pid = (int32_t)handle->rocr[ROCR_WORD_PID];
    return rocr_ipc_inspect(&hip.rocr, handle_mode(handle), traits);
}

ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits)
{
    struct hip_handle handle;
    return handle_read(&handle, bytes, traits);
}

int hip_ipc_get(ipccache_vendor_get_fn get, void *handle, void *ptr)
{
    return rocr_dmabuf_get(&hip.rocr, get, handle, ptr);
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
    int code = hip_ipc_get(ipc_get_handle, &handle, memory->base);
    hip_leave(&scope);
    if ((code == HIP_INVALID_VALUE || code == HIP_INVALID_POINTER) && !hip.rocr.dmabuf_mode)
        return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                            "hipIpcGetMemHandle failed with %s: the memory is imported, or the "
                            "kernel lacks AMD's own module, which legacy IPC needs; from ROCm "
                            "6.3, " ROCR_MODE_VARIABLE "=0 does without it",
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
    int code = rocr_watch(&hip.rocr, memory->base, ipc_report_free, (void *)freed);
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
    ipccache_status_t status =
        rocr_dmabuf_share_part(&hip.rocr, memory, handle_mode(&handle), hip_check_allocated, part);
    hip_leave(&scope);
    return status;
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
    if (rocr_ipc_owned_elsewhere(request) && handle_mode(handle) == ROCR_MODE_LEGACY)
        handle->pid = 0;
}

/* Every failure to attach has one code, so the cause has to be found elsewhere. */
static ipccache_status_t ipc_explain_refusal(const struct rocr_import *import,
                                             enum backend_refusal *refusal)
{
    const struct backend_request *request = import->request;
    int code = import->code;
    ipccache_status_t status = rocr_ipc_blame(import);
    if (status == IPCCACHE_SUCCESS)
        status = hip_device_blame(request, code);
    if (status != IPCCACHE_SUCCESS)
        return status;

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

static int ipc_attach(const struct rocr_import *import, const uint32_t *words, bool relayed)
{
    struct hip_handle handle = *(const struct hip_handle *)import->handle;
    memcpy(handle.rocr, words, sizeof(handle.rocr));
    if (relayed)
        handle.pid = 0;
    return hip_import_open(handle, import->mapping);
}

/* With the request's device current. */
static ipccache_status_t ipc_map(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct hip_handle handle;
    if (request->handle_size != sizeof(handle))
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor holds no HIP IPC handle");
    struct backend_traits traits;
    ipccache_status_t status = handle_read(&handle, request->handle, &traits);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (request->size > handle.size)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor is larger than its handle's memory");
    struct rocr_import import = {.rocr = &hip.rocr,
                                 .request = request,
                                 .mapping = mapping,
                                 .handle = &handle,
                                 .words = handle.rocr,
                                 .mode = handle_mode(&handle),
                                 .attach = ipc_attach,
                                 .refused = HIP_INVALID_POINTER};
    handle_localize(&handle, request);
    mapping->idling = ipc_idling(import.mode);

    status = rocr_ipc_open(&import, refusal);
    if (import.leaked)
        hip_import_set_leaked(mapping);
    int code = import.code;
    if (status != IPCCACHE_SUCCESS || code == HIP_OK)
        return status;
    if (code == import.refused)
        return ipc_explain_refusal(&import, refusal);
    if (code == HIP_INVALID_CONTEXT)
        return rocr_ipc_refuse_own_pid(request, code);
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
