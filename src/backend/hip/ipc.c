/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#include "backend/hip/ipc.h"

#include "backend/hip/device.h"
#include "backend/hip/offsets.h"
#include "backend/hip/runtime.h"
#include "base/log.h"
#include "base/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define MODE_VARIABLE "HSA_ENABLE_IPC_MODE_LEGACY"

enum mode {
    MODE_UNKNOWN,
    MODE_LEGACY, /* the handle is a random name, which the kernel looks up */
    MODE_DMABUF, /* the handle is a pid and an address, which that process is asked for */
};

/* Indexes of the words in hip_handle.rocr. */
enum {
    DMABUF_PID = 2,
    DMABUF_IS_HOST = 3,
    DMABUF_ZERO = 5,
    PAGES = 6, /* zero in dma-buf mode, apart from the fragment bits */
};
#define FRAGMENT_FLAG UINT32_C(0x80000000)
#define FRAGMENT_BITS (FRAGMENT_FLAG | 0x1ff)

/* ROCr's bytes and the size. The offset differs between views, and the rest may be anything. */
const uint64_t hip_ipc_mask[BACKEND_HANDLE_WORDS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
                                                     UINT64_MAX};

static enum mode mode_of(const struct hip_handle *handle)
{
    uint32_t pages = handle->rocr[PAGES];
    if (pages & FRAGMENT_FLAG)
        pages &= ~FRAGMENT_BITS;
    bool names_a_process = handle->rocr[DMABUF_PID] == (uint32_t)handle->pid && handle->pid > 0 &&
                           handle->rocr[DMABUF_IS_HOST] <= 1 && handle->rocr[DMABUF_ZERO] == 0;
    if (names_a_process)
        return MODE_DMABUF;
    return pages ? MODE_LEGACY : MODE_UNKNOWN;
}

/* From 6.3 only a guess, good for explaining a failure: ROCr read the variable when it started. */
static enum mode own_mode(void)
{
    if (!hip_at_least(6, 3))
        return MODE_LEGACY;
    const char *value = getenv(MODE_VARIABLE);
    if (value && strcmp(value, "0") == 0)
        return MODE_DMABUF;
    if (value && strcmp(value, "1") == 0)
        return MODE_LEGACY;
    return hip_at_least(7, 2) ? MODE_DMABUF : MODE_LEGACY;
}

static const char *mode_name(enum mode mode)
{
    return mode == MODE_DMABUF ? "dma-buf" : "legacy";
}

static ipccache_status_t wrong_mode(enum mode mode, int code)
{
    return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                        "the handle was made in ROCm's %s IPC mode, and this process runs in %s "
                        "mode; give both processes the same " MODE_VARIABLE
                        " (1 if either has HIP before 6.3)",
                        mode_name(mode), mode_name(own_mode()));
}

static ipccache_status_t handle_read(struct hip_handle *handle, const unsigned char *bytes)
{
    static const uint32_t blank[8];

    memcpy(handle, bytes, sizeof(*handle));
    /* Up to 5.6 such an offset would abort the process. */
    if (handle->offset >= handle->size || memcmp(handle->rocr, blank, sizeof(blank)) == 0)
        return error_set(IPCCACHE_ERR_INVALID, "these bytes are not a HIP IPC handle");
    if (mode_of(handle) == MODE_DMABUF && !hip_at_least(6, 3))
        return wrong_mode(MODE_DMABUF, 0);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits)
{
    struct hip_handle handle;
    ipccache_status_t status = handle_read(&handle, bytes);
    if (status == IPCCACHE_SUCCESS)
        *traits = (struct backend_traits){.self_contained = true,
                                          .may_repeat = mode_of(&handle) != MODE_LEGACY};
    return status;
}

ipccache_status_t hip_ipc_share(const struct backend_memory *memory, struct backend_share *share)
{
    struct hip_handle handle = {0};
    int code = hip.hipIpcGetMemHandle(&handle, memory->base);
    if ((code == HIP_INVALID_VALUE || code == HIP_INVALID_POINTER) && own_mode() == MODE_LEGACY)
        return error_driver(
            IPCCACHE_ERR_UNSUPPORTED, code,
            "hipIpcGetMemHandle failed with %s: the memory is imported, or the "
            "kernel lacks AMD's own module, which legacy IPC needs; from ROCm 6.3, " MODE_VARIABLE
            "=0 does without it",
            hip.hipGetErrorName(code));
    if (code != HIP_OK)
        return hip_failed("hipIpcGetMemHandle", code);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    share->self_contained = true;
    return IPCCACHE_SUCCESS;
}

static bool owned_elsewhere(const struct backend_request *request)
{
    return request->owner && request->owner != process_id();
}

/* Rewrites the fields that mean something only in the exporter. */
static void handle_localize(struct hip_handle *handle, const struct backend_request *request)
{
    int device = request->place->device;

    handle->offset = 0;

    int owner_device = hip_device_find(request->uuid);
    if (owner_device >= 0)
        handle->device = owner_device;
    else if (request->uuid || handle->device < 0 || handle->device >= hip.device_count)
        handle->device = device;

    /* HIP takes an owner in another container for this process if their pids are equal. In dma-buf
     * mode that refusal is needed: ROCr would ask this process for the memory. */
    if (owned_elsewhere(request) && mode_of(handle) == MODE_LEGACY)
        handle->pid = 0;
}

static ipccache_status_t explain_own_pid(const struct backend_request *request)
{
    if (owned_elsewhere(request))
        return error_driver(
            IPCCACHE_ERR_UNREACHABLE, HIP_INVALID_CONTEXT,
            "the owner has this process's pid in another container, and ROCm's "
            "dma-buf IPC mode finds owners by pid; share the pid namespace, or set " MODE_VARIABLE
            "=1 in both");
    return error_driver(IPCCACHE_ERR_INVALID, HIP_INVALID_CONTEXT,
                        "HIP does not open a handle in a process with its maker's pid; make it "
                        "with ipc_handle_get instead");
}

/* Every failure to attach has one code, so the cause has to be found elsewhere. */
static ipccache_status_t explain_refusal(const struct backend_request *request, enum mode mode,
                                         pid_t pid, enum backend_refusal *refusal)
{
    const int code = HIP_INVALID_POINTER;

    if (mode != MODE_UNKNOWN && mode != own_mode())
        return wrong_mode(mode, code);
    ipccache_status_t status = hip_device_blame(request, code);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (mode == MODE_DMABUF && !request->source && kill(pid, 0) != 0 && errno == ESRCH)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, code,
                            "the handle's owner, process %d, is gone or in another container", pid);

    *refusal = BACKEND_REFUSED_UNCLEAR;
    if (request->source)
        return error_driver(IPCCACHE_ERR_NO_RESOURCES, code,
                            "hipIpcOpenMemHandle refused memory whose owner is alive: no room for "
                            "another mapping (vm.max_map_count, ulimit -n or GPU address space)%s",
                            mode == MODE_LEGACY ? ""
                                                : ", or the owner is in another network namespace");
    return error_driver(IPCCACHE_ERR_DRIVER, code,
                        "hipIpcOpenMemHandle failed with %s: the memory was freed, the handle is "
                        "damaged, or there is no room for another mapping (vm.max_map_count)",
                        hip.hipGetErrorName(code));
}

ipccache_status_t hip_ipc_open(const struct backend_request *request,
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
    enum mode mode = mode_of(&handle);
    handle_localize(&handle, request);

    struct hip_offset *offset = NULL;
    status = hip_at_least(7, 0) ? hip_offset_claim(&handle, &offset) : IPCCACHE_SUCCESS;
    if (status == IPCCACHE_ERR_BUSY)
        *refusal = BACKEND_REFUSED_OWNER;
    if (status != IPCCACHE_SUCCESS)
        return status;

    void *base = NULL;
    int code = hip.hipIpcOpenMemHandle(&base, handle, HIP_OPEN_FLAGS(hip.version));
    if (code == HIP_OK) {
        mapping->base = base;
        mapping->size = handle.size;
        mapping->state[HIP_STATE_OFFSET] = (uintptr_t)offset;
        return IPCCACHE_SUCCESS;
    }
    hip_offset_release(offset);
    switch (code) {
    case HIP_INVALID_POINTER:
        return explain_refusal(request, mode, handle.pid, refusal);
    case HIP_INVALID_CONTEXT:
        return explain_own_pid(request);
    case HIP_OUT_OF_MEMORY:
        *refusal = BACKEND_REFUSED_FULL;
        break;
    default:
        break;
    }
    return hip_failed("hipIpcOpenMemHandle", code);
}

void hip_ipc_close(const struct backend_mapping *mapping, bool lost)
{
    int code = lost ? HIP_OK : hip.hipIpcCloseMemHandle(mapping->base);
    hip_offset_release((struct hip_offset *)(uintptr_t)mapping->state[HIP_STATE_OFFSET]);
    if (code != HIP_OK)
        log_error("hipIpcCloseMemHandle(%p) failed with %s", (void *)mapping->base,
                  hip.hipGetErrorName(code));
}
