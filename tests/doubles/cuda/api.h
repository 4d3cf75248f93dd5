/* The part of the CUDA driver API that the double has. Declared apart from the library's own
 * declarations, so that a mistake in one is not hidden by the same mistake in the other. */
#ifndef DOUBLE_CUDA_API_H
#define DOUBLE_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

enum cu_result {
    CU_OK = 0,
    CU_INVALID_VALUE = 1,
    CU_OUT_OF_MEMORY = 2,
    CU_NOT_INITIALIZED = 3,
    CU_DEINITIALIZED = 4,
    CU_NO_DEVICE = 100,
    CU_INVALID_DEVICE = 101,
    CU_INVALID_CONTEXT = 201,
    CU_ALREADY_MAPPED = 208,
    CU_PEER_ACCESS_UNSUPPORTED = 217,
    CU_INVALID_HANDLE = 400,
    CU_ILLEGAL_STATE = 401,
    CU_NOT_FOUND = 500,
    CU_NOT_READY = 600,
    CU_ILLEGAL_ADDRESS = 700,
    CU_PEER_ACCESS_ALREADY_ENABLED = 704,
    CU_PEER_ACCESS_NOT_ENABLED = 705,
    CU_CONTEXT_IS_DESTROYED = 709,
    CU_HOST_MEMORY_ALREADY_REGISTERED = 712,
    CU_HOST_MEMORY_NOT_REGISTERED = 713,
    CU_NOT_PERMITTED = 800,
    CU_NOT_SUPPORTED = 801,
    CU_STREAM_CAPTURE_UNSUPPORTED = 900,
    CU_STREAM_CAPTURE_INVALIDATED = 901,
    CU_STREAM_CAPTURE_IMPLICIT = 906,
    CU_CAPTURED_EVENT = 907,
    CU_UNKNOWN = 999,
};

enum cu_pointer_attribute {
    CU_POINTER_CONTEXT = 1,
    CU_POINTER_MEMORY_TYPE = 2,
    CU_POINTER_DEVICE_POINTER = 3,
    CU_POINTER_HOST_POINTER = 4,
    CU_POINTER_SYNC_MEMOPS = 6,
    CU_POINTER_BUFFER_ID = 7,
    CU_POINTER_IS_MANAGED = 8,
    CU_POINTER_DEVICE_ORDINAL = 9,
    CU_POINTER_IS_LEGACY_IPC_CAPABLE = 10,
    CU_POINTER_RANGE_START = 11,
    CU_POINTER_RANGE_SIZE = 12,
    CU_POINTER_MAPPED = 13,
    CU_POINTER_ALLOWED_HANDLE_TYPES = 14,
    CU_POINTER_IS_RDMA_CAPABLE = 15,
    CU_POINTER_ACCESS_FLAGS = 16,
    CU_POINTER_MEMPOOL = 17,
    CU_POINTER_MAPPING_SIZE = 18,
    CU_POINTER_MAPPING_BASE = 19,
};

enum {
    CU_MEMORY_HOST = 1,
    CU_MEMORY_DEVICE = 2,
    CU_HANDLE_FD = 1,
    CU_HANDLE_FABRIC = 8,
    CU_LOCATION_DEVICE = 1,
    CU_ALLOCATION_PINNED = 1,
    CU_ACCESS_READ_WRITE = 3,
    CU_IPC_LAZY_PEER_ACCESS = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_LEGACY = 1, /* as streams */
    CU_STREAM_PER_THREAD = 2,
    CU_LIMIT_STACK = 0,
    CU_LIMIT_PRINTF = 1,
    CU_LIMIT_HEAP = 2,
};

/* Device addresses are 64-bit integers to the driver, and are passed just like pointers. */
typedef char *cu_ptr;
typedef struct cu_context *cu_context;
typedef struct cu_event *cu_event;
typedef struct cu_pool *cu_pool;
typedef struct cu_allocation *cu_allocation;
typedef struct cu_graph *cu_graph;
typedef void *cu_stream;
typedef void (*cu_callback)(cu_stream stream, int result, void *argument);

/* An IPC handle, a fabric handle, or a pool pointer's export data. */
typedef struct {
    unsigned char bytes[64];
} cu_handle;

struct cu_location {
    int type;
    int id;
};

struct cu_access {
    struct cu_location location;
    int flags;
};

struct cu_allocation_properties {
    int type;
    int handle_types;
    struct cu_location location;
    void *windows_only;
    unsigned char compression, rdma_capable, reserved[6];
};

struct cu_pool_properties {
    int type;
    int handle_types;
    struct cu_location location;
    void *windows_only;
    size_t max_size;
    unsigned char reserved[56];
};

/* X(name, suffix of its symbol, first driver version with that symbol, parameters) */
/* clang-format off */
#define CU_FUNCTIONS(X) \
    X(cuInit, , 0, (unsigned flags)) \
    X(cuDriverGetVersion, , 0, (int *version)) \
    X(cuGetErrorName, , 0, (int code, const char **name)) \
    X(cuGetErrorString, , 0, (int code, const char **text)) \
    X(cuGetProcAddress, _v2, 12000, \
      (const char *name, void **function, int version, uint64_t flags, int *outcome)) \
    X(cuDeviceGetCount, , 0, (int *count)) \
    X(cuDeviceGet, , 0, (int *device, int ordinal)) \
    X(cuDeviceGetName, , 0, (char *name, int size, int device)) \
    X(cuDeviceGetUuid, _v2, 11040, (unsigned char *uuid, int device)) \
    X(cuDeviceGetPCIBusId, , 0, (char *id, int size, int device)) \
    X(cuDeviceTotalMem, _v2, 0, (size_t *bytes, int device)) \
    X(cuDeviceGetAttribute, , 0, (int *value, int attribute, int device)) \
    X(cuDeviceCanAccessPeer, , 0, (int *can, int device, int peer)) \
    X(cuDevicePrimaryCtxRetain, , 0, (cu_context *context, int device)) \
    X(cuDevicePrimaryCtxRelease, _v2, 11000, (int device)) \
    X(cuDevicePrimaryCtxReset, _v2, 11000, (int device)) \
    X(cuDevicePrimaryCtxGetState, , 0, (int device, unsigned *flags, int *active)) \
    X(cuCtxCreate, _v2, 0, (cu_context *context, unsigned flags, int device)) \
    X(cuCtxDestroy, _v2, 0, (cu_context context)) \
    X(cuCtxGetCurrent, , 0, (cu_context *context)) \
    X(cuCtxSetCurrent, , 0, (cu_context context)) \
    X(cuCtxPushCurrent, _v2, 0, (cu_context context)) \
    X(cuCtxPopCurrent, _v2, 0, (cu_context *context)) \
    X(cuCtxGetId, , 12000, (cu_context context, uint64_t *id)) \
    X(cuCtxGetDevice, , 0, (int *device)) \
    X(cuCtxSetLimit, , 0, (int limit, size_t value)) \
    X(cuCtxSynchronize, , 0, (void)) \
    X(cuCtxEnablePeerAccess, , 0, (cu_context peer, unsigned flags)) \
    X(cuCtxDisablePeerAccess, , 0, (cu_context peer)) \
    X(cuMemGetInfo, _v2, 0, (size_t *free_bytes, size_t *total_bytes)) \
    X(cuMemAlloc, _v2, 0, (cu_ptr *ptr, size_t size)) \
    X(cuMemAllocManaged, , 0, (cu_ptr *ptr, size_t size, unsigned flags)) \
    X(cuMemAllocHost, _v2, 0, (cu_ptr *ptr, size_t size)) \
    X(cuMemHostAlloc, , 0, (cu_ptr *ptr, size_t size, unsigned flags)) \
    X(cuMemHostGetDevicePointer, _v2, 0, (cu_ptr *ptr, void *host, unsigned flags)) \
    X(cuMemHostRegister, _v2, 0, (void *host, size_t size, unsigned flags)) \
    X(cuMemHostUnregister, , 0, (void *host)) \
    X(cuMemRangeGetAttribute, , 0, \
      (void *value, size_t value_size, int attribute, cu_ptr ptr, size_t size)) \
    X(cuMemFree, _v2, 0, (cu_ptr ptr)) \
    X(cuMemFreeHost, , 0, (void *ptr)) \
    X(cuMemGetAddressRange, _v2, 0, (cu_ptr *base, size_t *size, cu_ptr ptr)) \
    X(cuPointerGetAttribute, , 0, (void *value, int attribute, cu_ptr ptr)) \
    X(cuPointerGetAttributes, , 0, \
      (unsigned count, const int *attributes, void **values, cu_ptr ptr)) \
    X(cuPointerSetAttribute, , 0, (const void *value, int attribute, cu_ptr ptr)) \
    X(cuIpcGetMemHandle, , 0, (cu_handle *handle, cu_ptr ptr)) \
    X(cuIpcOpenMemHandle, _v2, 11000, (cu_ptr *ptr, cu_handle handle, unsigned flags)) \
    X(cuIpcCloseMemHandle, , 0, (cu_ptr ptr)) \
    X(cuIpcGetEventHandle, , 0, (cu_handle *handle, cu_event event)) \
    X(cuMemGetAllocationGranularity, , 0, \
      (size_t *granularity, const struct cu_allocation_properties *properties, int option)) \
    X(cuMemCreate, , 0, (cu_allocation *allocation, size_t size, \
                         const struct cu_allocation_properties *properties, uint64_t flags)) \
    X(cuMemRelease, , 0, (cu_allocation allocation)) \
    X(cuMemRetainAllocationHandle, , 0, (cu_allocation *allocation, void *ptr)) \
    X(cuMemGetAllocationPropertiesFromHandle, , 0, \
      (struct cu_allocation_properties *properties, cu_allocation allocation)) \
    X(cuMemExportToShareableHandle, , 0, \
      (void *shareable, cu_allocation allocation, int type, uint64_t flags)) \
    X(cuMemImportFromShareableHandle, , 0, (cu_allocation *allocation, void *shareable, int type)) \
    X(cuMemAddressReserve, , 0, \
      (cu_ptr *ptr, size_t size, size_t alignment, cu_ptr hint, uint64_t flags)) \
    X(cuMemAddressFree, , 0, (cu_ptr ptr, size_t size)) \
    X(cuMemMap, , 0, \
      (cu_ptr ptr, size_t size, size_t offset, cu_allocation allocation, uint64_t flags)) \
    X(cuMemUnmap, , 0, (cu_ptr ptr, size_t size)) \
    X(cuMemSetAccess, , 0, (cu_ptr ptr, size_t size, const struct cu_access *list, size_t count)) \
    X(cuMemGetAccess, , 0, (uint64_t *flags, const struct cu_location *location, cu_ptr ptr)) \
    X(cuDeviceGetDefaultMemPool, , 0, (cu_pool *pool, int device)) \
    X(cuMemPoolCreate, , 0, (cu_pool *pool, const struct cu_pool_properties *properties)) \
    X(cuMemPoolDestroy, , 0, (cu_pool pool)) \
    X(cuMemPoolSetAccess, , 0, (cu_pool pool, const struct cu_access *list, size_t count)) \
    X(cuMemPoolGetAccess, , 0, (int *flags, cu_pool pool, const struct cu_location *location)) \
    X(cuMemAllocAsync, , 0, (cu_ptr *ptr, size_t size, cu_stream stream)) \
    X(cuMemAllocFromPoolAsync, , 0, (cu_ptr *ptr, size_t size, cu_pool pool, cu_stream stream)) \
    X(cuMemFreeAsync, , 0, (cu_ptr ptr, cu_stream stream)) \
    X(cuMemPoolExportToShareableHandle, , 0, \
      (void *shareable, cu_pool pool, int type, uint64_t flags)) \
    X(cuMemPoolImportFromShareableHandle, , 0, \
      (cu_pool *pool, void *shareable, int type, uint64_t flags)) \
    X(cuMemPoolExportPointer, , 0, (cu_handle *data, cu_ptr ptr)) \
    X(cuMemPoolImportPointer, , 0, (cu_ptr *ptr, cu_pool pool, cu_handle *data)) \
    X(cuStreamCreate, , 0, (cu_stream *stream, unsigned flags)) \
    X(cuStreamDestroy, _v2, 0, (cu_stream stream)) \
    X(cuStreamGetId, , 0, (cu_stream stream, unsigned long long *id)) \
    X(cuStreamGetCtx, , 0, (cu_stream stream, cu_context *context)) \
    X(cuStreamQuery, , 0, (cu_stream stream)) \
    X(cuStreamSynchronize, , 0, (cu_stream stream)) \
    X(cuStreamWaitEvent, , 0, (cu_stream stream, cu_event event, unsigned flags)) \
    X(cuEventCreate, , 0, (cu_event *event, unsigned flags)) \
    X(cuEventDestroy, _v2, 0, (cu_event event)) \
    X(cuEventRecord, , 0, (cu_event event, cu_stream stream)) \
    X(cuEventQuery, , 0, (cu_event event)) \
    X(cuEventSynchronize, , 0, (cu_event event)) \
    X(cuThreadExchangeStreamCaptureMode, , 0, (int *mode)) \
    X(cuStreamBeginCapture, _v2, 0, (cu_stream stream, int mode)) \
    X(cuStreamEndCapture, , 0, (cu_stream stream, cu_graph *graph)) \
    X(cuStreamIsCapturing, , 0, (cu_stream stream, int *state)) \
    X(cuGraphInstantiateWithFlags, , 0, (cu_graph *executable, cu_graph graph, uint64_t flags)) \
    X(cuGraphLaunch, , 0, (cu_graph executable, cu_stream stream)) \
    X(cuGraphExecDestroy, , 0, (cu_graph executable)) \
    X(cuGraphDestroy, , 0, (cu_graph graph)) \
    X(cuMemcpy, , 0, (void *dst, const void *src, size_t size)) \
    X(cuMemcpyHtoD, _v2, 0, (void *dst, const void *src, size_t size)) \
    X(cuMemcpyDtoH, _v2, 0, (void *dst, const void *src, size_t size)) \
    X(cuMemcpyDtoD, _v2, 0, (void *dst, const void *src, size_t size)) \
    X(cuMemcpyAsync, , 0, (void *dst, const void *src, size_t size, cu_stream stream)) \
    X(cuMemcpyHtoDAsync, _v2, 0, (void *dst, const void *src, size_t size, cu_stream stream)) \
    X(cuMemcpyDtoHAsync, _v2, 0, (void *dst, const void *src, size_t size, cu_stream stream)) \
    X(cuMemcpyDtoDAsync, _v2, 0, (void *dst, const void *src, size_t size, cu_stream stream)) \
    X(cuMemsetD8, _v2, 0, (cu_ptr dst, unsigned char value, size_t count)) \
    X(cuMemsetD32, _v2, 0, (cu_ptr dst, unsigned value, size_t count)) \
    X(cuMemsetD8Async, , 0, (cu_ptr dst, unsigned char value, size_t count, cu_stream stream)) \
    X(cuMemsetD32Async, , 0, (cu_ptr dst, unsigned value, size_t count, cu_stream stream)) \
    X(cuStreamWaitValue32, _v2, 11070, \
      (cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)) \
    X(cuStreamWriteValue32, _v2, 11070, \
      (cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)) \
    X(cuStreamWaitValue64, _v2, 11070, \
      (cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)) \
    X(cuStreamWriteValue64, _v2, 11070, \
      (cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)) \
    X(cuLaunchHostFunc, , 0, (cu_stream stream, void (*function)(void *), void *argument)) \
    X(cuStreamAddCallback, , 0, \
      (cu_stream stream, cu_callback function, void *argument, unsigned flags)) \
    X(cuModuleLoadData, , 0, (void **module, const void *image)) \
    X(cuModuleUnload, , 0, (void *module)) \
    X(cuModuleGetFunction, , 0, (void **kernel, void *module, const char *name)) \
    X(cuLaunchKernel, , 0, (void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                            unsigned block_x, unsigned block_y, unsigned block_z, \
                            unsigned shared_bytes, cu_stream stream, void **arguments, \
                            void **extra))

/* Other versions of some of those, and functions that a test cannot expect of every driver. */
#define CU_OTHER_VERSIONS(X) \
    X(cuCheckpointProcessLock, , 12080, (int pid, void *arguments)) \
    X(cuGetProcAddress, , 0, (const char *name, void **function, int version, uint64_t flags)) \
    X(cuCtxSetFlags, , 12010, (unsigned flags)) \
    X(cuDeviceGetUuid, , 0, (unsigned char *uuid, int device)) \
    X(cuDevicePrimaryCtxRelease, , 0, (int device)) \
    X(cuDevicePrimaryCtxReset, , 0, (int device)) \
    X(cuCtxCreate, _v4, 12050, \
      (cu_context *context, void *parameters, unsigned flags, int device)) \
    X(cuIpcOpenMemHandle, , 0, (cu_ptr *ptr, cu_handle handle, unsigned flags)) \
    X(cuStreamWaitValue32, , 0, (cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)) \
    X(cuStreamWriteValue32, , 0, (cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags))
/* clang-format on */

#endif
