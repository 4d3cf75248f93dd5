/* What needs no context: starting, finding functions, error names, devices, and handles. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DRIVER_VERSION = 13000
};

const struct sim_vendor sim_vendor = {
    .name = "cuda",
    .visible_devices = "CUDA_VISIBLE_DEVICES",
    .torn_down = CU_DEINITIALIZED,
    .forked = CU_NOT_INITIALIZED,
};

static struct object *objects;

void *object_create(enum object_type type, size_t size)
{
    struct object *object = calloc(1, size);
    if (object) {
        object->self = object;
        object->type = type;
        HASH_ADD_PTR(objects, self, object);
    }
    return object;
}

bool object_is(const void *handle, enum object_type type)
{
    struct object *object = NULL;
    HASH_FIND_PTR(objects, &handle, object);
    return object && object->type == type;
}

void object_destroy(struct object *object)
{
    HASH_DEL(objects, object);
    free(object);
}

int result_of(enum sim_status status)
{
    switch (status) {
    case SIM_OK:
        return CU_OK;
    case SIM_NO_MEMORY:
        return CU_OUT_OF_MEMORY;
    case SIM_GONE:
        return CU_INVALID_HANDLE;
    default:
        return CU_INVALID_VALUE;
    }
}

int check_device(int device)
{
    return device >= 0 && device < sim_device_count() ? CU_OK : CU_INVALID_DEVICE;
}

int cuInit(unsigned flags)
{
    SIM_CALL();
    REQUIRE(flags == 0, CU_INVALID_VALUE);
    return sim_start() ? CU_OK : CU_NO_DEVICE;
}

int cuDriverGetVersion(int *version)
{
    REQUIRE(version, CU_INVALID_VALUE);
    *version = DRIVER_VERSION;
    return CU_OK;
}

int cuGetErrorName(int code, const char **name)
{
#define ERROR_NAME(suffix)                                                                         \
    case CU_##suffix:                                                                              \
        *name = "CUDA_ERROR_" #suffix;                                                             \
        return CU_OK
    REQUIRE(name, CU_INVALID_VALUE);
    switch (code) {
        ERROR_NAME(INVALID_VALUE);
        ERROR_NAME(OUT_OF_MEMORY);
        ERROR_NAME(NOT_INITIALIZED);
        ERROR_NAME(DEINITIALIZED);
        ERROR_NAME(NO_DEVICE);
        ERROR_NAME(INVALID_DEVICE);
        ERROR_NAME(INVALID_CONTEXT);
        ERROR_NAME(ALREADY_MAPPED);
        ERROR_NAME(PEER_ACCESS_UNSUPPORTED);
        ERROR_NAME(INVALID_HANDLE);
        ERROR_NAME(ILLEGAL_STATE);
        ERROR_NAME(NOT_FOUND);
        ERROR_NAME(NOT_READY);
        ERROR_NAME(ILLEGAL_ADDRESS);
        ERROR_NAME(PEER_ACCESS_ALREADY_ENABLED);
        ERROR_NAME(PEER_ACCESS_NOT_ENABLED);
        ERROR_NAME(CONTEXT_IS_DESTROYED);
        ERROR_NAME(NOT_PERMITTED);
        ERROR_NAME(NOT_SUPPORTED);
        ERROR_NAME(STREAM_CAPTURE_UNSUPPORTED);
        ERROR_NAME(STREAM_CAPTURE_INVALIDATED);
        ERROR_NAME(STREAM_CAPTURE_IMPLICIT);
        ERROR_NAME(CAPTURED_EVENT);
        ERROR_NAME(UNKNOWN);
    default:
        *name = code == CU_OK ? "CUDA_SUCCESS" : NULL;
        return *name ? CU_OK : CU_INVALID_VALUE;
    }
#undef ERROR_NAME
}

int cuGetErrorString(int code, const char **text)
{
    return cuGetErrorName(code, text);
}

/* The newest version of the function that is no newer than asked for. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *outcome)
{
    enum {
        FOUND,
        NO_SUCH_NAME,
        TOO_NEW
    };
#define ENTRY(name, suffix, since, parameters) {#name, since, (void *)name##suffix},
    static const struct {
        const char *name;
        int since;
        void *function;
    } table[] = {CU_FUNCTIONS(ENTRY) CU_OTHER_VERSIONS(ENTRY)};
#undef ENTRY
    (void)flags;
    REQUIRE(name && function && version <= DRIVER_VERSION, CU_INVALID_VALUE);
    *function = NULL;
    int newest = -1;
    bool known = false;
    for (size_t i = 0; i < sizeof(table) / sizeof(*table); i++) {
        if (strcmp(table[i].name, name) != 0)
            continue;
        known = true;
        if (table[i].since <= version && table[i].since > newest) {
            newest = table[i].since;
            *function = table[i].function;
        }
    }
    if (outcome)
        *outcome = *function ? FOUND : known ? TOO_NEW : NO_SUCH_NAME;
    return CU_OK;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CU_OK : CU_NOT_FOUND;
}

int cuDeviceGetCount(int *count)
{
    CU_CALL();
    REQUIRE(count, CU_INVALID_VALUE);
    *count = sim_device_count();
    return CU_OK;
}

static int check_query(const void *output, int device)
{
    return output ? check_device(device) : CU_INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal)
{
    CU_CALL();
    TRY(check_query(device, ordinal));
    *device = ordinal;
    return CU_OK;
}

int cuDeviceGetName(char *name, int size, int device)
{
    CU_CALL();
    TRY(check_query(size > 0 ? name : NULL, device));
    snprintf(name, (size_t)size, "CUDA test double %d", sim_device_physical(device));
    return CU_OK;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    CU_CALL();
    TRY(check_query(uuid, device));
    sim_device_uuid(device, uuid);
    return CU_OK;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    CU_CALL();
    TRY(check_query(bytes, device));
    *bytes = sim_device_total();
    return CU_OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum {
        UNIFIED_ADDRESSING = 41,
        MANAGED_MEMORY = 83,
        VMM = 102,
        FD_HANDLES = 103,
        RDMA_WITH_VMM = 110,
        POOLS = 115,
        RDMA = 116,
        POOL_HANDLE_TYPES = 119,
        FABRIC_HANDLES = 128, /* claimed whether or not one can be made */
    };
    CU_CALL();
    TRY(check_query(value, device));
    switch (attribute) {
    case UNIFIED_ADDRESSING:
    case MANAGED_MEMORY:
    case VMM:
    case FD_HANDLES:
    case RDMA_WITH_VMM:
    case POOLS:
    case RDMA:
    case FABRIC_HANDLES:
        *value = 1;
        return CU_OK;
    case POOL_HANDLE_TYPES:
        *value = CU_HANDLE_FD | CU_HANDLE_FABRIC;
        return CU_OK;
    default:
        return CU_INVALID_VALUE;
    }
}

int cuDeviceCanAccessPeer(int *can, int device, int peer)
{
    CU_CALL();
    TRY(check_query(can, device));
    TRY(check_device(peer));
    *can = device != peer && sim_has_path(sim_device_physical(device), sim_device_physical(peer));
    return CU_OK;
}
