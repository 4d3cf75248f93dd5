/* The HIP double's start-up, last error and devices. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HIP_NOT_INITIALIZED = 3,
    HIP_DEINITIALIZED = 4,
};

const struct sim_vendor sim_vendor = {
    .name = "hip",
    .visible_devices = "HIP_VISIBLE_DEVICES",
    .torn_down = HIP_DEINITIALIZED,
    .forked = HIP_NOT_INITIALIZED,
};

static _Thread_local int last_error;
static _Thread_local int device_of_thread;
static _Thread_local bool used_by_thread;
static bool tried, has_devices, dmabuf;

/* With the lock held. */
static void start(void)
{
    if (tried)
        return;
    tried = true;
    has_devices = sim_start();
    const char *legacy = getenv("HSA_ENABLE_IPC_MODE_LEGACY");
    if (is_development())
        dmabuf = !legacy || strcmp(legacy, "1") != 0;
    else
        dmabuf = legacy && strcmp(legacy, "0") == 0;
}

int enter(const char *function)
{
    int refusal = sim_enter(function);
    if (refusal)
        return refusal;
    start();
    used_by_thread = true;
    if (has_devices || strcmp(function, "hipRuntimeGetVersion") == 0)
        return HIP_OK;
    return HIP_NO_DEVICE;
}

int answer(int code)
{
    if (code != HIP_OK && code != HIP_NOT_READY)
        last_error = code;
    return code;
}

int crash(const char *function, const char *why)
{
    sim_violation("%s would crash: %s", function, why);
    return HIP_UNKNOWN;
}

int current_device(void)
{
    return device_of_thread;
}

bool is_device(int device)
{
    return device >= 0 && device < sim_device_count();
}

bool dmabuf_mode(void)
{
    return dmabuf;
}

/* The one call that does not start the runtime. Only the null stream is known here. */
int hipGetStreamDeviceId(void *stream)
{
    return used_by_thread && !stream ? device_of_thread : -1;
}

/* Reading the last error cannot fail, but starts the runtime like any other call. */
int hipPeekAtLastError(void)
{
    if (!sim_started()) {
        sim_lock();
        start();
        sim_unlock();
    }
    return last_error;
}

int hipGetLastError(void)
{
    int code = hipPeekAtLastError();
    last_error = HIP_OK;
    return code;
}

const char *hipGetErrorName(int code)
{
    switch (code) {
    case HIP_OK:
        return "hipSuccess";
    case HIP_INVALID_VALUE:
        return "hipErrorInvalidValue";
    case HIP_OUT_OF_MEMORY:
        return "hipErrorOutOfMemory";
    case HIP_INVALID_POINTER:
        return "hipErrorInvalidDevicePointer";
    case HIP_NO_DEVICE:
        return "hipErrorNoDevice";
    case HIP_INVALID_DEVICE:
        return "hipErrorInvalidDevice";
    case HIP_NOT_SUPPORTED:
        return "hipErrorNotSupported";
    default:
        return "hipErrorUnknown";
    }
}

int hipInit(unsigned flags)
{
    HIP_CALL();
    return answer(flags ? HIP_INVALID_VALUE : HIP_OK);
}

int hipRuntimeGetVersion(int *version)
{
    HIP_CALL();
    *version = double_hip_version;
    return answer(HIP_OK);
}

int hipGetDeviceCount(int *count)
{
    *count = 0;
    HIP_CALL();
    *count = sim_device_count();
    return answer(HIP_OK);
}

int hipGetDevice(int *device)
{
    HIP_CALL();
    if (!device)
        return answer(HIP_INVALID_VALUE);
    *device = device_of_thread;
    return answer(HIP_OK);
}

int hipSetDevice(int device)
{
    HIP_CALL();
    if (!is_device(device))
        return answer(HIP_INVALID_DEVICE);
    device_of_thread = device;
    return answer(HIP_OK);
}

int hipDeviceGetName(char *name, int size, int device)
{
    HIP_CALL();
    if (!is_device(device))
        return answer(HIP_INVALID_DEVICE);
    snprintf(name, (size_t)size, "HIP test double %d", sim_device_physical(device));
    return answer(HIP_OK);
}

/* The 16 bytes are text. DOUBLE_HIP_NO_SERIAL makes the cards of the kind that all say "XX". */
int hipDeviceGetUuid(void *uuid, int device)
{
    HIP_CALL();
    if (!is_device(device))
        return answer(HIP_INVALID_DEVICE);
    char text[17] = "XX";
    if (!sim_setting("DOUBLE_HIP_NO_SERIAL", 0))
        snprintf(text, sizeof(text), "a3d0c0de%08x", (unsigned)sim_device_physical(device));
    memcpy(uuid, text, 16);
    return answer(HIP_OK);
}

int hipDeviceGetPCIBusId(char *text, int size, int device)
{
    HIP_CALL();
    if (!is_device(device))
        return answer(HIP_INVALID_DEVICE);
    snprintf(text, (size_t)size, "0000:%02x:00.0", 3U + (unsigned)sim_device_physical(device));
    return answer(HIP_OK);
}

static bool are_peers(int device, int peer)
{
    return device != peer && is_device(peer) &&
           sim_has_path(sim_device_physical(device), sim_device_physical(peer));
}

int hipDeviceCanAccessPeer(int *can, int device, int peer)
{
    HIP_CALL();
    if (!is_device(device) || !is_device(peer))
        return answer(HIP_INVALID_DEVICE);
    *can = are_peers(device, peer);
    return answer(HIP_OK);
}

int hipDeviceEnablePeerAccess(int peer, unsigned flags)
{
    HIP_CALL();
    if (flags)
        return answer(HIP_INVALID_VALUE);
    if (!are_peers(device_of_thread, peer))
        return answer(HIP_INVALID_DEVICE);
    return answer(sim_peer_set(device_of_thread, peer, true) ? HIP_PEER_ALREADY_ENABLED : HIP_OK);
}

int hipDeviceDisablePeerAccess(int peer)
{
    HIP_CALL();
    if (!are_peers(device_of_thread, peer))
        return answer(HIP_INVALID_DEVICE);
    return answer(sim_peer_set(device_of_thread, peer, false) ? HIP_OK : HIP_PEER_NOT_ENABLED);
}

/* Frees the device's streams and memory, imports included. VMM ranges belong to no one device. */
int hipDeviceReset(void)
{
    HIP_CALL();
    streams_reset(device_of_thread);
    const void *at = NULL;
    for (struct sim_region *region = sim_next(at); region; region = sim_next(at)) {
        at = region->base;
        if (region->device != device_of_thread || region->kind == KIND_CHUNK || region->unlisted)
            continue;
        if (region->kind != KIND_IMPORT) {
            region_free(region);
            continue;
        }
        if (region->count == 1)
            sim_violation("hipDeviceReset would deadlock: it drops an import's last reference");
        region->unlisted = true;
        import_release(region);
    }
    return answer(HIP_OK);
}
