/* Device memory from ROCr's own allocator, shared by hsa_amd_ipc_memory_t in either mode. */
#include "backend/rocr/ipc.h"

#include "backend/hsa/runtime.h"
#include "base/error.h"

#include <string.h>
#include <unistd.h>

/* A native handle. It is also one of HIP's, which has more in place of the zeros. */
struct hsa_handle {
    uint32_t rocr[ROCR_HANDLE_WORDS];
    uint64_t size;
    unsigned char zeros[24];
};
_Static_assert(sizeof(struct hsa_handle) == IPCCACHE_HANDLE_SIZE, "a released format");

enum {
    STATE_ATTACHED, /* the address that ROCr gave */
    STATE_LEAKED,
};

enum {
    ATTACH_OWN_PID = -1 /* what ipc_attach() gives besides ROCr's codes */
};

/* ---- The owner's side ---- */

static bool info_is_import(const struct rocr_pointer_info *info)
{
    return info->type == ROCR_POINTER_IMPORTED || info->type == ROCR_POINTER_DMABUF;
}

static uint64_t info_id(const struct rocr_pointer_info *info)
{
    return info->type == ROCR_POINTER_ALLOCATED || info_is_import(info) ? hsa_id_of(info) : 0;
}

/* A ROCr that has been shut down has no memory. */
static int ipc_ask(const void *ptr, struct rocr_pointer_info *info)
{
    *info = (struct rocr_pointer_info){.size = sizeof(*info)};
    int code = ptr ? hsa.rocr.hsa_amd_pointer_info(ptr, info, NULL, NULL, NULL) : 0;
    return code == ROCR_NOT_INITIALIZED ? 0 : code;
}

uint64_t hsa_identify(const void *ptr)
{
    struct rocr_pointer_info info;
    return ipc_ask(ptr, &info) == 0 ? info_id(&info) : BACKEND_ID_UNKNOWN;
}

ipccache_status_t hsa_query(const void *ptr, struct backend_memory *memory)
{
    struct rocr_pointer_info info;
    memory->id = 0;
    ipccache_status_t status = hsa_check("hsa_amd_pointer_info", ipc_ask(ptr, &info));
    uint64_t id = info_id(&info);
    if (status != IPCCACHE_SUCCESS || !id)
        return status;
    int device = 0; /* also for an import from a GPU that this process does not see */
    status = info.owner ? hsa_device_of_agent(info.owner, &device) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS || device < 0)
        return status;
    *memory = (struct backend_memory){.base = info.agent_base,
                                      .size = info.bytes,
                                      .id = id,
                                      .device = device,
                                      .kind = IPCCACHE_KIND_DEVICE};
    if (info_is_import(&info))
        memory->remedy = "this memory is imported; pass on its owner's handle or descriptor";
    return IPCCACHE_SUCCESS;
}

static int ipc_create(void *native, void *base)
{
    struct hsa_handle *handle = native;
    return hsa.hsa_amd_ipc_memory_create(base, handle->size, handle->rocr);
}

static ipccache_status_t ipc_share(const struct backend_memory *memory, size_t count,
                                   struct backend_share *share)
{
    (void)count;
    ipccache_status_t status = hsa_hold();
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct hsa_handle handle = {.size = memory->size};
    int code = rocr_dmabuf_get(&hsa.rocr, ipc_create, &handle, memory->base);
    if (code == ROCR_INVALID_ARGUMENT && !hsa.rocr.dmabuf_mode)
        return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                            "hsa_amd_ipc_memory_create refused it: legacy IPC needs AMD's own "
                            "kernel module; from ROCm 6.3, " ROCR_MODE_VARIABLE
                            "=0 does without it");
    if (code != 0)
        return hsa_check("hsa_amd_ipc_memory_create", code);
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    share->self_contained = true;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t ipc_check_allocated(const struct backend_memory *memory)
{
    struct rocr_pointer_info info;
    ipccache_status_t status = hsa_check("hsa_amd_pointer_info", ipc_ask(memory->base, &info));
    return status != IPCCACHE_SUCCESS || info_id(&info) == memory->id
               ? status
               : error_set(IPCCACHE_ERR_STALE, "this memory has been freed");
}

static ipccache_status_t ipc_share_part(const struct backend_memory *memory,
                                        const struct backend_share *share,
                                        struct backend_part *part)
{
    struct hsa_handle handle;
    memcpy(&handle, share->handle, sizeof(handle));
    return rocr_dmabuf_share_part(&hsa.rocr, memory, rocr_mode_of(handle.rocr, 0),
                                  ipc_check_allocated, part);
}

/* ---- The holder's side ---- */

static ipccache_status_t handle_read(struct hsa_handle *handle, const unsigned char *bytes,
                                     struct backend_traits *traits)
{
    static const uint32_t blank[ROCR_HANDLE_WORDS];

    memcpy(handle, bytes, sizeof(*handle));
    enum rocr_mode mode = rocr_mode_of(handle->rocr, 0);
    /* In dma-buf mode ROCr would spend 10 s on a handle that names no process. */
    if (handle->size == 0 || handle->size > PTRDIFF_MAX ||
        memcmp(handle->rocr, blank, sizeof(blank)) == 0 ||
        (mode == ROCR_MODE_UNKNOWN && hsa.rocr.known))
        return error_set(IPCCACHE_ERR_INVALID,
                         "these bytes are not an HSA IPC handle followed by its size");
    return rocr_ipc_inspect(&hsa.rocr, mode, traits);
}

ipccache_status_t hsa_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits)
{
    struct hsa_handle handle;
    return handle_read(&handle, bytes, traits);
}

/* With no agents named, ROCr maps the memory for every GPU that has a path to it. */
static int ipc_attach(const struct rocr_import *import, const uint32_t *words, bool relayed)
{
    /* ROCr would ask this process for the memory, and spin for ever if it has none there. */
    if (!relayed && import->mode == ROCR_MODE_DMABUF && words[ROCR_WORD_PID] == (uint32_t)getpid())
        return ATTACH_OWN_PID;
    /* 7.2 lists both a fragment and its block, and forgets only what is detached. It would then
     * misreport whatever comes to lie there. So the fragment is attached from the block's start. */
    uint32_t used[ROCR_HANDLE_WORDS];
    memcpy(used, words, sizeof(used));
    size_t skipped = relayed && hsa.rocr.leaks ? rocr_take_fragment_offset(used) : 0;
    size_t size = ((const struct hsa_handle *)import->handle)->size;
    void *attached = NULL;
    int code = hsa.hsa_amd_ipc_memory_attach(used, skipped + size, 0, NULL, &attached);
    if (code == 0) {
        import->mapping->base = (char *)attached + skipped;
        import->mapping->size = size;
        import->mapping->state[STATE_ATTACHED] = (uintptr_t)attached;
    }
    return code;
}

static ipccache_status_t ipc_explain_failure(const struct rocr_import *import,
                                             enum backend_refusal *refusal)
{
    int code = import->code;
    if (code == ATTACH_OWN_PID)
        return rocr_ipc_refuse_own_pid(import->request, 0);
    if (code == ROCR_OUT_OF_RESOURCES)
        *refusal = BACKEND_REFUSED_FULL;
    if (code != import->refused)
        return hsa_check("hsa_amd_ipc_memory_attach", code);
    ipccache_status_t status = rocr_ipc_blame(import);
    if (status != IPCCACHE_SUCCESS)
        return status;
    *refusal = BACKEND_REFUSED_UNCLEAR;
    if (import->request->source)
        return error_driver(IPCCACHE_ERR_NO_RESOURCES, code,
                            "hsa_amd_ipc_memory_attach refused memory whose owner is alive: no "
                            "room for another mapping (vm.max_map_count, ulimit -n or GPU address "
                            "space), or no path to its GPU");
    return error_driver(IPCCACHE_ERR_DRIVER, code,
                        "hsa_amd_ipc_memory_attach failed with %#x: the memory was freed, the "
                        "handle is damaged, or there is no room for another mapping "
                        "(vm.max_map_count)",
                        (unsigned)code);
}

/* ROCr takes any size on trust, and leaves out the GPUs that have no path without saying so. */
static ipccache_status_t ipc_check_mapping(const struct backend_context *ctx,
                                           struct backend_mapping *mapping)
{
    struct rocr_pointer_info last;
    ipccache_status_t status =
        hsa_check("hsa_amd_pointer_info", ipc_ask(mapping->base + mapping->size - 1, &last));
    if (status != IPCCACHE_SUCCESS)
        return status;
    /* On 7.2 the base can be that of a block which other code has attached and detached. */
    if (!info_is_import(&last) ||
        ((uintptr_t)last.agent_base != mapping->state[STATE_ATTACHED] && !hsa.rocr.leaks))
        return error_set(IPCCACHE_ERR_INVALID, "the handle's memory has fewer than %zu bytes",
                         mapping->size);
    bool exists;
    status = hsa_device_find_path(ctx->device, last.owner, &exists);
    mapping->no_path = !exists;
    return status;
}

/* ROCr documents no such thing, but detaches by any address in a mapping. */
void *hsa_close_base(void *ptr)
{
    struct rocr_pointer_info info = rocr_info(&hsa.rocr, ptr);
    return info_is_import(&info) ? info.agent_base : NULL;
}

static enum backend_closure ipc_close(const struct backend_context *ctx,
                                      struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    void *attached = (void *)(uintptr_t)mapping->state[STATE_ATTACHED];
    int code = hsa.rocr.hsa_amd_ipc_memory_detach(attached);
    /* The close must not be repeated if it has taken effect: the address may be another's by then.
     */
    struct rocr_pointer_info info;
    if (code != 0 &&
        (ipc_ask(attached, &info) != 0 || (info_is_import(&info) && info.agent_base == attached))) {
        (void)hsa_check("hsa_amd_ipc_memory_detach", code);
        return BACKEND_CLOSE_FAILED;
    }
    return mapping->state[STATE_LEAKED] ? rocr_ipc_report_leak() : BACKEND_CLOSED;
}

static ipccache_status_t ipc_open(const struct backend_request *request,
                                  struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct hsa_handle handle;
    struct backend_traits traits;
    if (request->handle_size != sizeof(handle))
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor holds no HSA IPC handle");
    ipccache_status_t status = handle_read(&handle, request->handle, &traits);
    if (status == IPCCACHE_SUCCESS)
        status = hsa_hold();
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (request->size > handle.size)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor is larger than its handle's memory");

    struct rocr_import import = {.rocr = &hsa.rocr,
                                 .request = request,
                                 .mapping = mapping,
                                 .handle = &handle,
                                 .words = handle.rocr,
                                 .mode = rocr_mode_of(handle.rocr, 0),
                                 .attach = ipc_attach,
                                 .refused = ROCR_INVALID_ARGUMENT};
    mapping->idling = rocr_ipc_idling(&hsa.rocr, import.mode);
    status = rocr_ipc_open(&import, refusal);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (import.code != 0)
        return ipc_explain_failure(&import, refusal);
    mapping->state[STATE_LEAKED] = import.leaked;

    status = ipc_check_mapping(request->ctx, mapping);
    if (status != IPCCACHE_SUCCESS) {
        struct error cause = *error_last();
        mapping->left_over = ipc_close(request->ctx, mapping, false) == BACKEND_CLOSE_FAILED;
        error_restore(&cause);
    }
    return status;
}

const struct backend_kind hsa_ipc_kind = {
    .name = "hsa_ipc",
    .backend = &backend_hsa,
    .id = IPCCACHE_KIND_DEVICE,
    .maps = true,
    .on_device = true,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_SHARED_THREAD,
    .share = ipc_share,
    .share_part = ipc_share_part,
    .watch = hsa_watch,
    .open = ipc_open,
    .close = ipc_close,
};
