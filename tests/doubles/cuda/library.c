/* What needs no context: starting, error names, devices, and handles. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>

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

/* Nothing is locked: a test needs only to see what a preloaded library does around this call. */
int cuCheckpointProcessLock(int pid, void *arguments)
{
    SIM_CALL();
    (void)arguments;
    return pid > 0 ? CU_OK : CU_INVALID_VALUE;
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

int cuDeviceGetUuid(unsigned char *uuid, int device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

/* Each device is alone on a bus that few machines have. */
static int pci_bus(int device)
{
    return 0xe0 + sim_device_physical(device);
}

int cuDeviceGetPCIBusId(char *id, int size, int device)
{
    CU_CALL();
    TRY(check_query(size > 0 ? id : NULL, device));
    snprintf(id, (size_t)size, "0000:%02X:00.0", pci_bus(device));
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
        PCI_BUS = 33,
        PCI_DEVICE = 34,
        UNIFIED_ADDRESSING = 41,
        PCI_DOMAIN = 50,
        CAPABILITY_MAJOR = 75,
        CAPABILITY_MINOR = 76,
        MANAGED_MEMORY = 83,
        VMM = 102,
        FD_HANDLES = 103,
        RDMA_WITH_VMM = 110,
        POOLS = 115,
        RDMA = 116,
        POOL_HANDLE_TYPES = 119,
        DMA_BUF = 124,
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
    case PCI_DEVICE:
    case PCI_DOMAIN:
    case CAPABILITY_MINOR:
    case DMA_BUF:
        *value = 0;
        return CU_OK;
    case PCI_BUS:
        *value = pci_bus(device);
        return CU_OK;
    case CAPABILITY_MAJOR:
        *value = 9;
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
