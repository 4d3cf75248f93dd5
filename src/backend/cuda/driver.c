/* Calling the CUDA driver: its functions, its errors, and the thread state that a call needs. */
#include "backend/cuda/driver.h"

#include "backend/loader.h"
#include "base/log.h"

#include <stdio.h>
#include <string.h>

struct cuda_driver cuda;
static atomic_int device_count;

/* ---- Finding the driver and its devices ---- */

static ipccache_status_t cuda_bind_driver(void)
{
    static atomic_bool bound;
    if (bound)
        return IPCCACHE_SUCCESS;
    void *library = loader_find(CUDA_SONAME, 0);
    if (!library)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the program has not loaded " CUDA_SONAME);
    const char *missing = cuda_bind(&cuda, dlsym, library, false);
    if (missing)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         CUDA_SONAME " has no %s; a newer one is needed, CUDA 12.0 or later",
                         missing);
    bound = true;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t cuda_probe(void)
{
    ipccache_status_t status = cuda_bind_driver();
    if (status != IPCCACHE_SUCCESS)
        return status;
    int count = 0;
    CUresult result = cuda.cuDeviceGetCount(&count);
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return error_driver(IPCCACHE_ERR_NO_BACKEND, (int)result,
                            "the program has not started CUDA; call cuInit or cudaSetDevice first");
    if (result != CUDA_SUCCESS || count <= 0)
        return error_driver(IPCCACHE_ERR_NO_BACKEND, (int)result,
                            "CUDA has no device (cuDeviceGetCount gave %s); check "
                            "CUDA_VISIBLE_DEVICES",
                            cuda_result_name(result));
    device_count = count < BACKEND_MAX_DEVICES ? count : BACKEND_MAX_DEVICES;
    return IPCCACHE_SUCCESS;
}

int cuda_device_count(void)
{
    return device_count;
}

ipccache_status_t cuda_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE])
{
    CUuuid found;
    CUresult result = cuda.cuDeviceGetUuid(&found, device);
    if (result == CUDA_SUCCESS)
        memcpy(uuid, found.bytes, BACKEND_UUID_SIZE);
    return cuda_check(result, "cuDeviceGetUuid");
}

int cuda_device_of(const unsigned char *uuid)
{
    for (int device = 0; device < device_count; device++) {
        CUuuid found;
        if (cuda.cuDeviceGetUuid(&found, device) == CUDA_SUCCESS &&
            memcmp(found.bytes, uuid, BACKEND_UUID_SIZE) == 0)
            return device;
    }
    return -1;
}

/* ---- Errors ---- */

struct meaning {
    CUresult result;
    ipccache_status_t status;
    enum backend_refusal refusal; /* if it came from a step of an open */
    const char *advice;
};

/* The driver has no one code for "no resources", so each that may mean it is UNCLEAR. */
static const struct meaning meanings[] = {
    {CUDA_ERROR_INVALID_VALUE, IPCCACHE_ERR_INVALID, BACKEND_REFUSED_UNCLEAR,
     "the driver does not accept that handle, pointer or size"},
    {CUDA_ERROR_OUT_OF_MEMORY, IPCCACHE_ERR_NO_RESOURCES, BACKEND_REFUSED_FULL,
     "the driver has reached its limit of memory, address space or mappings"},
    {CUDA_ERROR_NOT_INITIALIZED, IPCCACHE_ERR_NO_BACKEND, BACKEND_REFUSED_FINAL,
     "CUDA cannot be used in a child that was forked after it started"},
    {CUDA_ERROR_DEINITIALIZED, IPCCACHE_ERR_NO_BACKEND, BACKEND_REFUSED_FINAL,
     "the driver has shut down"},
    {CUDA_ERROR_INVALID_CONTEXT, IPCCACHE_ERR_NO_BACKEND, BACKEND_REFUSED_FINAL,
     "the thread has no current context; call cudaSetDevice or cuCtxSetCurrent first"},
    {CUDA_ERROR_MAP_FAILED, IPCCACHE_ERR_NO_RESOURCES, BACKEND_REFUSED_UNCLEAR,
     "the driver may have reached its limit of mappings"},
    {CUDA_ERROR_ALREADY_MAPPED, IPCCACHE_ERR_BUSY, BACKEND_REFUSED_OWNER,
     "it overlaps memory that its owner has freed and that is still in use here; release that"},
    {CUDA_ERROR_OPERATING_SYSTEM, IPCCACHE_ERR_NO_RESOURCES, BACKEND_REFUSED_UNCLEAR,
     "a system call failed in the driver; check ulimit -n and vm.max_map_count"},
    {CUDA_ERROR_INVALID_HANDLE, IPCCACHE_ERR_INVALID, BACKEND_REFUSED_FINAL,
     "that stream or handle does not exist"},
    {CUDA_ERROR_CONTEXT_IS_DESTROYED, IPCCACHE_ERR_NO_BACKEND, BACKEND_REFUSED_FINAL,
     "the context has been destroyed or reset; make a live one current"},
    {CUDA_ERROR_NOT_PERMITTED, IPCCACHE_ERR_ACCESS, BACKEND_REFUSED_FINAL,
     "for fabric handles, both processes need the same IMEX channel"},
    {CUDA_ERROR_NOT_SUPPORTED, IPCCACHE_ERR_UNSUPPORTED, BACKEND_REFUSED_FINAL,
     "this device or driver cannot do it"},
};

bool cuda_is_sticky(CUresult result)
{
    /* Numbers, since older headers lack some of the names. */
    switch ((int)result) {
    case 214: /* ECC_UNCORRECTABLE */
    case 220: /* NVLINK_UNCORRECTABLE */
    case 226: /* CONTAINED */
    case 700: /* ILLEGAL_ADDRESS */
    case 702: /* LAUNCH_TIMEOUT */
    case 710: /* ASSERT */
    case 714: /* HARDWARE_STACK_ERROR */
    case 715: /* ILLEGAL_INSTRUCTION */
    case 716: /* MISALIGNED_ADDRESS */
    case 717: /* INVALID_ADDRESS_SPACE */
    case 718: /* INVALID_PC */
    case 719: /* LAUNCH_FAILED */
    case 721: /* TENSOR_MEMORY_LEAK */
    case 810: /* MPS_CLIENT_TERMINATED */
    case 911: /* EXTERNAL_DEVICE */
        return true;
    default:
        return false;
    }
}

static const struct meaning *meaning_of(CUresult result)
{
    static const struct meaning fault = {
        CUDA_ERROR_UNKNOWN, IPCCACHE_ERR_DRIVER, BACKEND_REFUSED_FINAL,
        "after a GPU fault the driver refuses most calls; end the process"};
    static const struct meaning other = {CUDA_ERROR_UNKNOWN, IPCCACHE_ERR_DRIVER,
                                         BACKEND_REFUSED_UNCLEAR,
                                         "the driver's documentation lists the causes"};
    for (size_t i = 0; i < sizeof(meanings) / sizeof(*meanings); i++)
        if (meanings[i].result == result)
            return &meanings[i];
    return cuda_is_sticky(result) ? &fault : &other;
}

const char *cuda_result_name(CUresult result)
{
    const char *name = NULL;
    return cuda.cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

ipccache_status_t cuda_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return IPCCACHE_SUCCESS;
    const struct meaning *meaning = meaning_of(result);
    return error_driver(meaning->status, (int)result, "%s gave %s (%d): %s", call,
                        cuda_result_name(result), (int)result, meaning->advice);
}

void cuda_log_failure(CUresult result, const char *call)
{
    /* A driver that has shut down has given everything back already. */
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED)
        log_error("%s gave %s (%d)", call, cuda_result_name(result), (int)result);
}

static bool means_no_path(CUresult result)
{
    return result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED || result == CUDA_ERROR_TOO_MANY_PEERS ||
           result == CUDA_ERROR_INVALID_DEVICE;
}

ipccache_status_t cuda_check_access(CUresult result, const char *call, int device)
{
    if (!means_no_path(result))
        return cuda_check(result, call);
    return error_driver(IPCCACHE_ERR_ACCESS, (int)result,
                        "device %d has no path to the device that the memory is on (%s gave %s); "
                        "nvidia-smi topo -p2p r shows which devices have one",
                        device, call, cuda_result_name(result));
}

enum {
    UUID_TEXT_SIZE = 41
};

/* As nvidia-smi -L prints it and CUDA_VISIBLE_DEVICES takes it. */
static void format_uuid(char text[UUID_TEXT_SIZE], const unsigned char *uuid)
{
    size_t at = (size_t)snprintf(text, UUID_TEXT_SIZE, "GPU");
    for (int i = 0; i < BACKEND_UUID_SIZE; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        at += (size_t)snprintf(text + at, UUID_TEXT_SIZE - at, "%s%02x", dash ? "-" : "", uuid[i]);
    }
}

/* Sets the error if the owner's device may be why the driver refused. */
static bool blame_devices(CUresult result, const char *call, const struct backend_request *request,
                          enum backend_refusal *refusal)
{
    int device = request->ctx->device;
    int home = cuda_device_of(request->uuid);
    int path = 0;
    if (home >= 0 && home != device)
        (void)cuda.cuDeviceCanAccessPeer(&path, device, home);
    if (home == device || (path && !means_no_path(result)))
        return false;
    /* A hidden device's memory opens if there is a path, so that is only one cause among others. */
    if (home < 0 && !means_no_path(result)) {
        if (result != CUDA_ERROR_INVALID_VALUE)
            return false;
        *refusal = BACKEND_REFUSED_UNCLEAR;
    }

    char name[UUID_TEXT_SIZE];
    format_uuid(name, request->uuid);
    if (home < 0)
        (void)error_driver(IPCCACHE_ERR_ACCESS, (int)result,
                           "device %d cannot map memory on %s, which this process cannot see (%s "
                           "gave %s); add it to CUDA_VISIBLE_DEVICES",
                           device, name, call, cuda_result_name(result));
    else
        (void)error_driver(IPCCACHE_ERR_ACCESS, (int)result,
                           "device %d has no path to the owner's device %d, %s (%s gave %s); "
                           "acquire the memory on device %d or one of its peers",
                           device, home, name, call, cuda_result_name(result), home);
    return true;
}

ipccache_status_t cuda_check_open(CUresult result, const char *call,
                                  const struct backend_request *request,
                                  enum backend_refusal *refusal)
{
    if (result == CUDA_SUCCESS)
        return IPCCACHE_SUCCESS;
    /* These say what they mean, whichever devices are involved. */
    bool plain = result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_ALREADY_MAPPED ||
                 result == CUDA_ERROR_NOT_PERMITTED || cuda_is_sticky(result);
    if (!plain && request->uuid && blame_devices(result, call, request, refusal))
        return IPCCACHE_ERR_ACCESS;
    if (!means_no_path(result))
        *refusal = meaning_of(result)->refusal;
    return cuda_check_access(result, call, request->ctx->device);
}

/* ---- The thread's state ---- */

CUresult cuda_enter(struct cuda_scope *scope, CUcontext context)
{
    CUcontext current = NULL;
    scope->pushed =
        context && (cuda.cuCtxGetCurrent(&current) != CUDA_SUCCESS || current != context);
    CUresult result = scope->pushed ? cuda.cuCtxPushCurrent(context) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    scope->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)cuda.cuThreadExchangeStreamCaptureMode(&scope->mode);
    return CUDA_SUCCESS;
}

void cuda_leave(struct cuda_scope *scope)
{
    (void)cuda.cuThreadExchangeStreamCaptureMode(&scope->mode);
    CUcontext context;
    if (scope->pushed)
        (void)cuda.cuCtxPopCurrent(&context);
}
