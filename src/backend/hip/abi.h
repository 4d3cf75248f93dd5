/* The part of HIP's binary interface that we use, declared here so that building needs
 * no ROCm. tests/vendor_abi holds it against the real headers and libraries. */
#ifndef IPCCACHE_BACKEND_HIP_ABI_H
#define IPCCACHE_BACKEND_HIP_ABI_H

#include "backend/rocr/abi.h"

#define HIP_SONAMES "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"
#define HIP_FILE_PREFIX "libamdhip64" /* of any copy: Python wheels add a hash to the name */

/* As hipRuntimeGetVersion counts; the patch level is below 100000. */
#define HIP_RELEASE(major, minor) ((major)*10000000 + (minor)*100000)

enum {
    HIP_OK = 0,
    HIP_INVALID_VALUE = 1,
    HIP_OUT_OF_MEMORY = 2,
    HIP_INVALID_POINTER = 17,
    HIP_NO_DEVICE = 100,
    HIP_INVALID_DEVICE = 101,
    HIP_INVALID_CONTEXT = 201,
    HIP_INVALID_HANDLE = 400,
    HIP_NOT_FOUND = 500,
    HIP_CONTEXT_DESTROYED = 709,
    HIP_NOT_REGISTERED = 713,
    HIP_NOT_SUPPORTED = 801,
    HIP_CAPTURE_UNSUPPORTED = 900,
    HIP_CAPTURE_IMPLICIT = 906,
    HIP_UNKNOWN = 999,
};

enum {
    HIP_ATTRIBUTE_BUFFER_ID = 7, /* 4 bytes */
    HIP_COPY_DEFAULT = 4,
    HIP_STREAM_NON_BLOCKING = 1,
    HIP_CAPTURE_NONE = 0,
    HIP_CAPTURE_MODE_RELAXED = 2,
    HIP_HANDLE_TYPE_FD = 1,
    HIP_LOCATION_DEVICE = 1,
    HIP_ACCESS_NONE = 0,
    HIP_ACCESS_READ_WRITE = 3,
    HIP_WAIT_AT_LEAST = 0,
};

#define HIP_STREAM_LEGACY ((void *)1)

/* The only flags that hipIpcOpenMemHandle takes. */
#define HIP_OPEN_FLAGS(version) ((version) < HIP_RELEASE(6, 0) ? 0U : 1U)
#define HIP_MEMORY_TYPE_DEVICE(version) ((version) < HIP_RELEASE(6, 0) ? 1 : 2)

/* Opaque in HIP's header; the fields are from its source. */
struct hip_handle {
    uint32_t rocr[ROCR_HANDLE_WORDS];
    uint64_t size;   /* of the whole allocation */
    uint64_t offset; /* of the pointer that was exported */
    int32_t pid;     /* not written by 5.2 */
    int32_t device;  /* the exporter's current one; written by late 7.x only */
    unsigned char unwritten[8];
};

struct hip_pointer_info {
    int type;
    int device;
    void *device_pointer;
    void *host_pointer;
    int managed;
    unsigned flags;
};

struct hip_location {
    int type;
    int id;
};

struct hip_access {
    struct hip_location location;
    int flags;
};

/* From 6.0; 5.x has another order, and is never asked. */
struct hip_chunk_properties {
    int type;
    int handle_type;
    struct hip_location location;
    void *win32_metadata;
    unsigned char flags[4];
};

typedef void (*hip_stream_callback)(void *stream, int status, void *arg);

/* X(name, parameters); each returns an int. A stream or a chunk's handle is a void *. All of them
 * exist from 5.2, even where they only give HIP_NOT_SUPPORTED. */
#define HIP_FUNCTIONS(X)                                                                           \
    X(hipRuntimeGetVersion, (int *))                                                               \
    X(hipGetLastError, (void))                                                                     \
    X(hipPeekAtLastError, (void))                                                                  \
    X(hipGetDeviceCount, (int *))                                                                  \
    X(hipGetDevice, (int *))                                                                       \
    X(hipSetDevice, (int))                                                                         \
    X(hipDeviceGetUuid, (void *, int))                                                             \
    X(hipDeviceGetPCIBusId, (char *, int, int))                                                    \
    X(hipDeviceCanAccessPeer, (int *, int, int))                                                   \
    X(hipMalloc, (void **, size_t))                                                                \
    X(hipFree, (void *))                                                                           \
    X(hipMemGetInfo, (size_t *, size_t *))                                                         \
    X(hipHostRegister, (void *, size_t, unsigned))                                                 \
    X(hipHostUnregister, (void *))                                                                 \
    X(hipPointerGetAttributes, (struct hip_pointer_info *, const void *))                          \
    X(hipDrvPointerGetAttributes, (unsigned, int *, void **, void *))                              \
    X(hipMemGetAddressRange, (void **, size_t *, void *))                                          \
    X(hipIpcGetMemHandle, (struct hip_handle *, void *))                                           \
    X(hipIpcOpenMemHandle, (void **, struct hip_handle, unsigned))                                 \
    X(hipIpcCloseMemHandle, (void *))                                                              \
    X(hipMemGetAccess, (unsigned long long *, const struct hip_location *, void *))                \
    X(hipMemRetainAllocationHandle, (void **, void *))                                             \
    X(hipMemGetAllocationPropertiesFromHandle, (struct hip_chunk_properties *, void *))            \
    X(hipMemExportToShareableHandle, (void *, void *, int, unsigned long long))                    \
    X(hipMemImportFromShareableHandle, (void **, void *, int))                                     \
    X(hipMemRelease, (void *))                                                                     \
    X(hipMemAddressReserve, (void **, size_t, size_t, void *, unsigned long long))                 \
    X(hipMemAddressFree, (void *, size_t))                                                         \
    X(hipMemMap, (void *, size_t, size_t, void *, unsigned long long))                             \
    X(hipMemUnmap, (void *, size_t))                                                               \
    X(hipMemSetAccess, (void *, size_t, const struct hip_access *, size_t))                        \
    X(hipMemcpyAsync, (void *, const void *, size_t, int, void *))                                 \
    X(hipStreamCreateWithFlags, (void **, unsigned))                                               \
    X(hipStreamSynchronize, (void *))                                                              \
    X(hipDeviceSynchronize, (void))                                                                \
    X(hipStreamIsCapturing, (void *, int *))                                                       \
    X(hipStreamAddCallback, (void *, hip_stream_callback, void *, unsigned))                       \
    X(hipStreamWriteValue32, (void *, void *, uint32_t, unsigned))                                 \
    X(hipStreamWriteValue64, (void *, void *, uint64_t, unsigned))                                 \
    X(hipStreamWaitValue64, (void *, void *, uint64_t, unsigned, uint64_t))                        \
    X(hipThreadExchangeStreamCaptureMode, (int *))                                                 \
    X(hipEventQuery, (void *))

/* For programs, as opposed to the library. */
#define HIP_TOOL_FUNCTIONS(X)                                                                      \
    X(hipDeviceGetName, (char *, int, int))                                                        \
    X(hipStreamDestroy, (void *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define HIP_FUNCTION_POINTER(name, parameters) int(*name) parameters;

#endif
