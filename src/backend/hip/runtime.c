/* Calling HIP while keeping the calling thread's state. */
#include "backend/hip/runtime.h"

#include "base/clock.h"
#include "base/log.h"

struct hip_runtime hip;

struct hip_scope hip_enter(void)
{
    return (struct hip_scope){hip.hipPeekAtLastError(), -1, -1, HIP_OK};
}

struct hip_scope hip_enter_device(int device)
{
    struct hip_scope scope = hip_enter();
    int current = device;
    if (device != IPCCACHE_CURRENT_DEVICE)
        scope.code = hip.hipGetDevice(&current);
    if (scope.code == HIP_OK && device != current &&
        (scope.code = hip.hipSetDevice(device)) == HIP_OK)
        scope.device = current;
    int mode = HIP_CAPTURE_MODE_RELAXED;
    if (hip.hipThreadExchangeStreamCaptureMode(&mode) == HIP_OK)
        scope.capture_mode = mode;
    return scope;
}

/* HIP has no call that sets the last error, but some codes can be had from a harmless mistake. */
static bool hip_raise_again(int code)
{
    void *base = NULL;
    size_t size = 0;

    switch (code) {
    case HIP_INVALID_VALUE:
        return hip.hipGetDevice(NULL) == code;
    case HIP_INVALID_DEVICE:
        return hip.hipSetDevice(-1) == code;
    case HIP_INVALID_HANDLE:
        return hip.hipEventQuery(NULL) == code;
    case HIP_NOT_FOUND:
        return hip.hipMemGetAddressRange(&base, &size, NULL) == code;
    default:
        return false;
    }
}

void hip_leave(const struct hip_scope *scope)
{
    int mode = scope->capture_mode;
    if (mode >= 0 && mode != HIP_CAPTURE_MODE_RELAXED)
        (void)hip.hipThreadExchangeStreamCaptureMode(&mode);
    if (scope->device >= 0 && hip.hipSetDevice(scope->device) != HIP_OK)
        log_error("hipSetDevice failed, so this thread is no longer on device %d", scope->device);

    if (hip.hipPeekAtLastError() == scope->last_error || hip_raise_again(scope->last_error))
        return;
    /* Up to 6.x every call replaces the last error, so the program's is gone as after any call of
     * its own. From 7.0 it counts on a failure staying, and ours is better than none. */
    if (scope->last_error == HIP_OK || !hip_at_least(7, 0))
        (void)hip.hipGetLastError();
}

enum backend_closure hip_close(const struct backend_context *ctx, struct backend_mapping *mapping,
                               bool background,
                               enum backend_closure (*unmap)(struct backend_mapping *mapping))
{
    uint64_t start = clock_now();
    struct hip_scope scope = hip_enter_device(ctx->device);
    enum backend_closure closure = unmap(mapping);
    gate_halt_if_outlived();
    hip_leave(&scope);
    if (background && hip.waits_hold_launches && clock_now() - start > CLOCK_SECOND)
        log_warn_once("a close has waited over a second for the GPU, and HIP 7.2 holds up launches "
                      "into a stream meanwhile; set " HIP_WAIT_VARIABLE "=0");
    return closure;
}

int hip_ask_buffer_id(const void *ptr, uint32_t *id)
{
    /* Unlike hipPointerGetAttribute, this succeeds on freed memory, and so raises no error. */
    int attribute = HIP_ATTRIBUTE_BUFFER_ID;
    void *value = id;
    *id = 0;
    return hip.hipDrvPointerGetAttributes(1, &attribute, &value, (void *)ptr);
}

uint32_t hip_buffer_id(const void *ptr)
{
    uint32_t id;
    return hip_ask_buffer_id(ptr, &id) == HIP_OK ? id : 0;
}

uint64_t hip_buffer_id_or_unknown(const void *ptr)
{
    uint32_t id;
    return hip_cannot_say(hip_ask_buffer_id(ptr, &id)) ? BACKEND_ID_UNKNOWN : id;
}

bool hip_is_gone(const void *ptr, uint64_t id)
{
    uint64_t now = hip_buffer_id_or_unknown(ptr);
    return id && now != id && now != BACKEND_ID_UNKNOWN;
}

ipccache_status_t hip_check_allocated(const struct backend_memory *memory)
{
    uint32_t id;
    int code = hip_ask_buffer_id(memory->base, &id);
    if (hip_cannot_say(code))
        return hip_check("hipDrvPointerGetAttributes", code);
    return id == memory->id ? IPCCACHE_SUCCESS
                            : error_set(IPCCACHE_ERR_STALE, "this memory has been freed");
}

struct rocr_pointer_info hip_rocr_info(const void *ptr)
{
    return rocr_info(&hip.rocr, ptr);
}

/* A free does that. hipDeviceSynchronize breaks graph captures, even from a relaxed thread. */
bool hip_wait_quietly(void)
{
    void *scrap;
    return hip.hipMalloc(&scrap, 1) == HIP_OK && hip.hipFree(scrap) == HIP_OK;
}

int hip_current_device(void)
{
    int device = -1;
    return hip.hipGetDevice(&device) == HIP_OK ? device : -1;
}

static ipccache_status_t hip_status_of(int code)
{
    switch (code) {
    case HIP_OUT_OF_MEMORY:
        return IPCCACHE_ERR_NO_RESOURCES;
    case HIP_NO_DEVICE:
        return IPCCACHE_ERR_NO_BACKEND;
    case HIP_INVALID_DEVICE:
    case HIP_CONTEXT_DESTROYED: /* which is what a bad stream gives */
        return IPCCACHE_ERR_INVALID;
    case HIP_NOT_SUPPORTED:
        return IPCCACHE_ERR_UNSUPPORTED;
    default:
        return IPCCACHE_ERR_DRIVER;
    }
}

ipccache_status_t hip_check_query(const char *call, int code)
{
    return hip_cannot_say(code) ? hip_check(call, code) : IPCCACHE_SUCCESS;
}

ipccache_status_t hip_check_scope(const struct hip_scope *scope)
{
    return hip_check("hipGetDevice or hipSetDevice", scope->code);
}

ipccache_status_t hip_check(const char *call, int code)
{
    if (code == HIP_OK)
        return IPCCACHE_SUCCESS;
    return error_driver(hip_status_of(code), code, "%s failed with %s (%d)", call,
                        hip.hipGetErrorName(code), code);
}
