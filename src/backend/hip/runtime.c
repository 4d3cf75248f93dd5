/* Binding to the program's HIP runtime, and keeping the calling thread's state across our calls. */
#include "backend/hip/runtime.h"

#include "backend/loader.h"
#include "base/log.h"

#include <dlfcn.h>

struct hip_runtime hip;

/* Only hip_probe() and the fork handler touch these. */
static struct {
    void *library;
    unsigned long long hip_seen, rocr_seen;
    bool bound, forked;
} binding;

#define REQUIRED(name, parameters) {#name, offsetof(struct hip_runtime, name), false},
#define OPTIONAL(name, parameters) {#name, offsetof(struct hip_runtime, name), true},

static const struct loader_symbol hip_symbols[] = {HIP_FUNCTIONS(REQUIRED)
                                                       REQUIRED(hipGetErrorName, )};
static const struct loader_symbol rocr_symbols[] = {ROCR_FUNCTIONS(REQUIRED)
                                                        ROCR_VMM_FUNCTIONS(OPTIONAL)};

static ipccache_status_t not_started(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "HIP is loaded, but has no device or has not been started; call hipSetDevice "
                     "first");
}

static ipccache_status_t bind_libraries(void)
{
    static const char *const hip_names[] = {HIP_SONAMES, NULL};
    static const char *const rocr_names[] = {ROCR_SONAME, NULL};

    if (!binding.library)
        binding.library = loader_find(hip_names, &binding.hip_seen);
    if (!binding.library)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "the program has not loaded libamdhip64.so.5, .6 or .7");

    /* ROCr is among HIP's dependencies, unless HIP was built to load it when it starts. */
    void *rocr = binding.library;
    if (!dlsym(rocr, rocr_symbols[0].name)) {
        (void)dlerror();
        rocr = loader_find(rocr_names, &binding.rocr_seen);
    }
    if (!rocr)
        return not_started();

    ipccache_status_t status = loader_bind(binding.library, "libamdhip64", hip_symbols,
                                           sizeof(hip_symbols) / sizeof(*hip_symbols), &hip);
    if (status == IPCCACHE_SUCCESS)
        status = loader_bind(rocr, ROCR_SONAME, rocr_symbols,
                             sizeof(rocr_symbols) / sizeof(*rocr_symbols), &hip);
    binding.bound = status == IPCCACHE_SUCCESS;
    return status;
}

ipccache_status_t hip_probe(void)
{
    if (binding.forked)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "HIP cannot be used in a child forked after it started; exec first");
    ipccache_status_t status = binding.bound ? IPCCACHE_SUCCESS : bind_libraries();
    if (status != IPCCACHE_SUCCESS)
        return status;

    /* Any HIP call would start the runtime, even the one for its version. ROCr's only fail. */
    uint16_t major = 0;
    if (hip.hsa_system_get_info(ROCR_INFO_VERSION_MAJOR, &major) != 0)
        return not_started();

    struct hip_visit visit = hip_enter();
    int code = hip.hipRuntimeGetVersion(&hip.version);
    if (code == HIP_OK)
        code = hip.hipGetDeviceCount(&hip.device_count);
    if (code != HIP_OK)
        status = error_driver(IPCCACHE_ERR_NO_BACKEND, code, "HIP has no device (%s)",
                              hip.hipGetErrorName(code));
    hip_leave(&visit);
    if (hip.device_count > BACKEND_MAX_DEVICES)
        hip.device_count = BACKEND_MAX_DEVICES;
    return status;
}

void hip_runtime_after_fork(void)
{
    binding.forked = hip.device_count > 0;
}

struct hip_visit hip_enter(void)
{
    return (struct hip_visit){hip.hipPeekAtLastError(), -1, -1, HIP_OK};
}

struct hip_visit hip_enter_device(int device)
{
    struct hip_visit visit = hip_enter();
    int current = device;
    if (device != IPCCACHE_CURRENT_DEVICE)
        visit.code = hip.hipGetDevice(&current);
    if (visit.code == HIP_OK && device != current &&
        (visit.code = hip.hipSetDevice(device)) == HIP_OK)
        visit.device = current;
    int mode = HIP_CAPTURE_MODE_RELAXED;
    if (hip.hipThreadExchangeStreamCaptureMode(&mode) == HIP_OK)
        visit.capture_mode = mode;
    return visit;
}

/* HIP has no call that sets the last error, but some codes can be had from a harmless mistake. */
static bool raise_again(int code)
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

void hip_leave(const struct hip_visit *visit)
{
    int mode = visit->capture_mode;
    if (mode >= 0 && mode != HIP_CAPTURE_MODE_RELAXED)
        (void)hip.hipThreadExchangeStreamCaptureMode(&mode);
    if (visit->device >= 0 && hip.hipSetDevice(visit->device) != HIP_OK)
        log_error("hipSetDevice failed, so this thread is no longer on device %d", visit->device);

    if (hip.hipPeekAtLastError() == visit->last_error || raise_again(visit->last_error))
        return;
    /* Up to 6.x every call replaces the last error, so the program's is gone as after any call of
     * its own. From 7.0 it counts on a failure staying, and ours is better than none. */
    if (visit->last_error == HIP_OK || !hip_at_least(7, 0))
        (void)hip.hipGetLastError();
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

bool hip_is_gone(const void *ptr, uint64_t id)
{
    uint32_t now;
    int code = hip_ask_buffer_id(ptr, &now);
    return id && (code == HIP_OK ? now != id : !hip_cannot_say(code));
}

int hip_current_device(void)
{
    int device = -1;
    return hip.hipGetDevice(&device) == HIP_OK ? device : -1;
}

static ipccache_status_t status_of(int code)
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
    return hip_cannot_say(code) ? hip_failed(call, code) : IPCCACHE_SUCCESS;
}

ipccache_status_t hip_arrived(const struct hip_visit *visit)
{
    return visit->code == HIP_OK ? IPCCACHE_SUCCESS
                                 : hip_failed("hipGetDevice or hipSetDevice", visit->code);
}

ipccache_status_t hip_failed(const char *call, int code)
{
    return error_driver(status_of(code), code, "%s failed with %s (%d)", call,
                        hip.hipGetErrorName(code), code);
}
