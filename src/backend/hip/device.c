/* HIP's devices: their identities, their resets, and the paths between them.
 *
 * HIP has no context id that would show a reset. But a reset frees all of a device's memory, so we
 * keep one byte allocated there, the canary, and its buffer id stands in. */
#include "backend/hip/device.h"

#include "backend/hip/runtime.h"
#include "base/fork.h"
#include "base/log.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static struct {
    /* Guards all but reading `canary`. A leaf, held over HIP calls that wait for no GPU work. */
    pthread_mutex_t lock;
    struct device {
        void *_Atomic canary; /* NULL if there was no room for one; resets then go unnoticed */
        uint32_t canary_id;
        bool known;
        void *stream;
    } device[BACKEND_MAX_DEVICES];
} devices = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(devices);

int hip_device_count(void)
{
    return hip.device_count;
}

static int device_read_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE])
{
    int code = hip.hipDeviceGetUuid(uuid, device);
    if (code != HIP_OK || memcmp(uuid, "XX", 2) != 0)
        return code;
    /* Every card without a serial number has that UUID. Its slot tells it from the others. */
    memset(uuid, 0, BACKEND_UUID_SIZE);
    return hip.hipDeviceGetPCIBusId((char *)uuid, BACKEND_UUID_SIZE, device);
}

ipccache_status_t hip_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE])
{
    struct hip_scope scope = hip_enter();
    int code = device_read_uuid(device, uuid);
    hip_leave(&scope);
    return hip_check("hipDeviceGetUuid", code);
}

int hip_device_find(const unsigned char *uuid)
{
    for (int device = 0; uuid && device < hip.device_count; device++) {
        unsigned char own[BACKEND_UUID_SIZE];
        if (device_read_uuid(device, own) == HIP_OK && memcmp(own, uuid, sizeof(own)) == 0)
            return device;
    }
    return -1;
}

static bool device_exists(int device)
{
    return device >= 0 && device < hip.device_count;
}

static ipccache_status_t device_missing(int device)
{
    return error_set(IPCCACHE_ERR_INVALID, "there is no device %d; HIP shows this process %d",
                     device, hip.device_count);
}

static uint32_t canary_id_now(int device)
{
    void *canary = atomic_load_explicit(&devices.device[device].canary, memory_order_acquire);
    return canary ? hip_buffer_id(canary) : 0;
}

/* A hit compares only the low 31 bits. */
static uint64_t device_token(int device, uint32_t canary_id)
{
    return (uint64_t)canary_id * (BACKEND_MAX_DEVICES + 1) + (uint64_t)device + 1;
}

/* On every hit, so it enters a scope only if there is a last error that the queries would clear.
 * They do not clear it from 7.0, and raise none unless the GPU has faulted. */
uint64_t hip_current(void)
{
    struct hip_scope scope = {HIP_OK, -1, -1, HIP_OK};
    if (!hip_at_least(7, 0))
        scope = hip_enter();
    int device = hip_current_device();
    uint64_t token = device_exists(device) ? device_token(device, canary_id_now(device)) : 0;
    if (scope.last_error != HIP_OK)
        hip_leave(&scope);
    return token;
}

/* With the lock held and the device current. Starts afresh on first use and after a reset. */
static struct device *device_refresh(int ordinal)
{
    struct device *device = &devices.device[ordinal];
    if (device->known && !hip_is_gone(device->canary, device->canary_id))
        return device;

    void *canary = NULL;
    if (hip.hipMalloc(&canary, 1) != HIP_OK)
        canary = NULL;
    atomic_store_explicit(&device->canary, canary, memory_order_release);
    device->canary_id = canary_id_now(ordinal);
    device->stream = NULL;
    device->known = true;
    return device;
}

ipccache_status_t hip_get_context(int device, struct backend_context *ctx)
{
    if (device != IPCCACHE_CURRENT_DEVICE && !device_exists(device))
        return device_missing(device);

    struct hip_scope scope = hip_enter_device(device);
    int current = -1;
    ipccache_status_t status = hip_check_scope(&scope);
    int code = hip.hipGetDevice(&current);
    if (status == IPCCACHE_SUCCESS && code == HIP_OK && device_exists(current)) {
        pthread_mutex_lock(&devices.lock);
        *ctx = (struct backend_context){
            .device = current, .token = device_token(current, device_refresh(current)->canary_id)};
        pthread_mutex_unlock(&devices.lock);
    }
    hip_leave(&scope);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (code != HIP_OK)
        return hip_check("hipGetDevice", code);
    return device_exists(current) ? IPCCACHE_SUCCESS : device_missing(current);
}

ipccache_status_t hip_device_stream(void **stream)
{
    int ordinal = -1;
    int code = hip.hipGetDevice(&ordinal);
    if (code != HIP_OK)
        return hip_check("hipGetDevice", code);
    if (!device_exists(ordinal))
        return device_missing(ordinal);

    pthread_mutex_lock(&devices.lock);
    struct device *device = device_refresh(ordinal);
    code = device->stream ? HIP_OK
                          : hip.hipStreamCreateWithFlags(&device->stream, HIP_STREAM_NON_BLOCKING);
    *stream = device->stream;
    pthread_mutex_unlock(&devices.lock);
    return hip_check("hipStreamCreateWithFlags", code);
}

static bool device_reaches(int device, int other)
{
    int can = 0;
    return device == other || (hip.hipDeviceCanAccessPeer(&can, device, other) == HIP_OK && can);
}

ipccache_status_t hip_device_blame(const struct backend_request *request, int code)
{
    int owner = hip_device_find(request->uuid);
    if (owner >= 0 && !device_reaches(request->ctx->device, owner))
        return error_driver(IPCCACHE_ERR_ACCESS, code,
                            "the memory is on device %d, to which device %d has no path", owner,
                            request->ctx->device);
    return IPCCACHE_SUCCESS;
}

struct hip_hint hip_device_hint(const struct backend_request *request)
{
    struct hip_hint hint = {IPCCACHE_ERR_NO_RESOURCES, ""};
    if (!request->uuid || hip_device_find(request->uuid) >= 0)
        return hint;
    /* ROCm's UUIDs are text, and rocminfo shows them so. */
    char name[BACKEND_UUID_SIZE + 1] = {0};
    memcpy(name, request->uuid, BACKEND_UUID_SIZE);
    log_sanitize(name);
    hint.likeliest = IPCCACHE_ERR_ACCESS;
    snprintf(hint.text, sizeof(hint.text),
             ", or no path to GPU-%s, which HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES hides from "
             "this process",
             name);
    return hint;
}

/* An IPC mapping is made for all of a device's peers, and VMM access is granted per mapping. So
 * hipDeviceEnablePeerAccess is not needed, and stays the program's own switch. */
ipccache_status_t hip_peer_devices(int device, int peer, bool enable)
{
    struct hip_scope scope = hip_enter();
    int possible = 1;
    int code = enable ? hip.hipDeviceCanAccessPeer(&possible, peer, device) : HIP_OK;
    hip_leave(&scope);
    if (code != HIP_OK)
        return hip_check("hipDeviceCanAccessPeer", code);
    return possible
               ? IPCCACHE_SUCCESS
               : error_set(IPCCACHE_ERR_ACCESS, "device %d has no path to device %d", peer, device);
}
