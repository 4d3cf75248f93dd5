/* cuMemAlloc memory, shared by the driver's 64-byte handles.
 *
 * A close waits for all work in the mapping's context. If that context is current it also blocks
 * every other thread's launches meanwhile, which can hang a program for good. With another context
 * of the device current it blocks nobody, so background closes get a helper context. */
#include "backend/cuda/helper.h"
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/gate.h"
#include "base/process.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    STATE_ID, /* the import's buffer id: if the address has another, a reset has dropped the mapping
               */
    STATE_HOME /* the device that the memory is on */
};

enum {
    BLOCK_BYTES = 2 << 20 /* smaller allocations share a block of this size */
};

static struct device {
    _Atomic(CUcontext) first_context;
    atomic_bool several_contexts; /* whether more than one has opened handles */
} devices[BACKEND_MAX_DEVICES];
FORK_ZEROES(devices);

/* ---- Getting and opening ---- */

static ipccache_status_t legacy_share(const struct backend_memory *parts, size_t count,
                                      struct backend_share *share)
{
    (void)count;
    cuda_primary_learn(parts->device); /* for cuda_poll() */
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe_again(parts, &found);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct cuda_scope scope;
    status = cuda_check(cuda_enter(&scope, found.context), "cuCtxPushCurrent");
    if (status != IPCCACHE_SUCCESS)
        return status;
    CUipcMemHandle handle;
    CUresult result = cuda.cuIpcGetMemHandle(&handle, cuda_address(parts->base));
    cuda_leave(&scope);
    if (result != CUDA_SUCCESS)
        return cuda_check(result, "cuIpcGetMemHandle");
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    share->self_contained = true;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t cuda_inspect(const unsigned char *handle, struct backend_traits *traits)
{
    static const unsigned char zeros[IPCCACHE_HANDLE_SIZE];
    if (memcmp(handle, zeros, sizeof(zeros)) == 0)
        return error_set(IPCCACHE_ERR_INVALID, "the handle is all zeros");
    /* Equal bytes do come back for a small allocation, but then they name the same memory. */
    *traits = (struct backend_traits){.self_contained = true, .may_repeat = false};
    return IPCCACHE_SUCCESS;
}

static void legacy_note_context(const struct backend_context *ctx)
{
    struct device *device = &devices[ctx->device];
    CUcontext first = NULL;
    if (!atomic_compare_exchange_strong(&device->first_context, &first, ctx->handle) &&
        first != ctx->handle)
        atomic_store(&device->several_contexts, true);
}

static ipccache_status_t legacy_explain_refusal(CUresult result,
                                                const struct backend_request *request,
                                                enum backend_refusal *refusal)
{
    ipccache_status_t status = cuda_check_open(result, "cuIpcOpenMemHandle", request, refusal);
    if (status == IPCCACHE_ERR_ACCESS)
        return status;
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return error_driver(IPCCACHE_ERR_INVALID, (int)result,
                            "cuIpcOpenMemHandle gave %s, as it does for this process's own "
                            "memory and for an untracked owner with this process's pid; take the "
                            "handle with ipc_handle_get, under the same IPCCACHE_DIR",
                            cuda_result_name(result));
    if (result != CUDA_ERROR_INVALID_HANDLE)
        return status;
    /* One code stands for a dead owner and for a second context, which we may have caused. */
    if (!atomic_load(&devices[request->ctx->device].several_contexts))
        return error_driver(IPCCACHE_ERR_UNREACHABLE, (int)result,
                            "cuIpcOpenMemHandle gave %s: the owner has exited or is on another "
                            "node, or the program has its memory open in another context",
                            cuda_result_name(result));
    *refusal = BACKEND_REFUSED_OWNER;
    return error_driver(IPCCACHE_ERR_BUSY, (int)result,
                        "cuIpcOpenMemHandle gave %s: only one context of device %d can map an "
                        "owner's memory, so release what the other holds (or the owner has exited)",
                        cuda_result_name(result), request->ctx->device);
}

/* The driver refuses a handle that holds our pid, though a process in another container may have
 * that number too. It uses the field for nothing else, so we change it in a handle that is known to
 * be another process's. */
static void legacy_disguise_pid(CUipcMemHandle *handle)
{
    enum {
        PID_OFFSET = 8
    };
    int32_t pid;
    memcpy(&pid, handle->reserved + PID_OFFSET, sizeof(pid));
    if (pid == getpid())
        memcpy(handle->reserved + PID_OFFSET, &(int32_t){INT32_MAX}, sizeof(pid));
}

/* The driver refuses an allocation that overlaps a freed one in a shared block, and a second
 * context's open of an owner's memory. A program that makes contexts is likely to have several. */
static enum backend_idling legacy_idling(const struct backend_context *ctx, size_t size)
{
    bool one_context = cuda_is_primary(ctx) && !atomic_load(&devices[ctx->device].several_contexts);
    return one_context && size >= BLOCK_BYTES ? BACKEND_IDLE_PINS : BACKEND_IDLE_OBSTRUCTS;
}

/* With the request's context current. */
static ipccache_status_t legacy_map(const struct backend_request *request,
                                    struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    CUipcMemHandle handle;
    if (request->handle_size != sizeof(handle))
        return error_set(IPCCACHE_ERR_INVALID, "a CUDA handle has %zu bytes, not %zu",
                         sizeof(handle), request->handle_size);
    memcpy(&handle, request->handle, sizeof(handle));
    legacy_note_context(request->ctx);
    CUdeviceptr address;
    CUresult result = cuda.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result == CUDA_ERROR_INVALID_CONTEXT && request->owner && request->owner != process_id()) {
        legacy_disguise_pid(&handle);
        result = cuda.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    }
    if (result != CUDA_SUCCESS)
        return legacy_explain_refusal(result, request, refusal);

    struct cuda_memory found;
    ipccache_status_t status = cuda_describe(cuda_pointer(address), &found);
    if (!found.memory.id) {
        cuda_log_failure(cuda.cuIpcCloseMemHandle(address), "cuIpcCloseMemHandle");
        if (status != IPCCACHE_SUCCESS)
            return status;
        return error_set(IPCCACHE_ERR_DRIVER,
                         "the driver does not know the mapping that it has just made; the context "
                         "may have been reset meanwhile");
    }
    mapping->base = cuda_pointer(address);
    mapping->size = found.memory.size;
    mapping->idling = legacy_idling(request->ctx, mapping->size);
    mapping->state[STATE_ID] = found.memory.id;
    mapping->state[STATE_HOME] = (uint64_t)found.memory.device;
    cuda_peer_count(request->ctx->device, found.memory.device, 1);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t legacy_open(const struct backend_request *request,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_context(&scope, request->ctx);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = legacy_map(request, mapping, refusal);
    cuda_leave(&scope);
    return status;
}

/* ---- Closing ---- */

static bool legacy_is_mapped(const struct backend_mapping *mapping)
{
    return !cuda_is_gone(mapping->base, mapping->state[STATE_ID]);
}

static CUresult legacy_close_from(CUcontext context, const struct backend_mapping *mapping)
{
    struct cuda_scope scope;
    CUresult result = cuda_enter(&scope, context);
    if (result != CUDA_SUCCESS)
        return result;
    result = cuda.cuIpcCloseMemHandle(cuda_address(mapping->base));
    gate_halt_if_outlived();
    cuda_leave(&scope);
    return result;
}

static enum backend_closure legacy_close(const struct backend_context *ctx,
                                         struct backend_mapping *mapping, bool background)
{
    cuda_gdr_unpin(mapping);
    gate_halt_if_outlived();
    /* A lost mapping's address may be another's by now, so it must not be closed. */
    bool mapped = legacy_is_mapped(mapping);
    if (mapped) {
        CUcontext helper = background ? cuda_helper(ctx->device) : NULL;
        CUresult result = legacy_close_from(helper ? helper : ctx->handle, mapping);
        if (result != CUDA_SUCCESS && legacy_is_mapped(mapping)) {
            (void)cuda_check(result, "cuIpcCloseMemHandle");
            return BACKEND_CLOSE_FAILED;
        }
    }
    cuda_peer_count(ctx->device, (int)mapping->state[STATE_HOME], -1);
    return mapped ? BACKEND_CLOSED : BACKEND_LOST;
}

/* The driver grants access between whole contexts, so it ends only when the pair is disabled. */
static ipccache_status_t legacy_set_peer(const struct backend_context *ctx,
                                         struct backend_mapping *mapping, int peer, bool enable)
{
    return enable && legacy_is_mapped(mapping) ? cuda_peer_link(ctx, peer) : IPCCACHE_SUCCESS;
}

static const struct helper_context legacy_helper = {CUDA_HELPER_BYTES, cuda_helper_create,
                                                    cuda_helper_destroy};

const struct backend_kind cuda_ipc_kind = {
    .name = "cuda_ipc",
    .backend = &backend_cuda,
    .id = IPCCACHE_KIND_DEVICE,
    .maps = true,
    .on_device = true,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_DEVICE_THREAD,
    .helper = &legacy_helper,
    .share = legacy_share,
    .poll = cuda_poll,
    .open = legacy_open,
    .close = legacy_close,
    .set_peer = legacy_set_peer,
};
