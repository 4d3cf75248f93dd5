/* The HIP calls that tests make beyond the library's own, on a double or on a real card. */
#ifndef DOUBLE_HIP_API_H
#define DOUBLE_HIP_API_H

#include "backend/hip/abi.h"

enum {
    HIP_NOT_READY = 600,
    HIP_PEER_ALREADY_ENABLED = 704,
    HIP_PEER_NOT_ENABLED = 705,
    HIP_LAUNCH_FAILURE = 719,
    HIP_CAPTURE_INVALIDATED = 901,
};

enum {
    HIP_ATTRIBUTE_DEVICE = 9,
    HIP_ATTRIBUTE_RANGE_SIZE = 12, /* 4 bytes */
    HIP_ALLOCATION_PINNED = 1,
    HIP_ATTACH_GLOBAL = 1,
    HIP_CAPTURE_MODE_GLOBAL = 0,
};

struct hip_pool_properties {
    int type;
    int handle_types;
    struct hip_location location;
    void *win32_security;
    unsigned char reserved[64];
};

#define HIP_TEST_FUNCTIONS(X)                                                                      \
    X(hipInit, (unsigned))                                                                         \
    X(hipDeviceReset, (void))                                                                      \
    X(hipDeviceEnablePeerAccess, (int, unsigned))                                                  \
    X(hipDeviceDisablePeerAccess, (int))                                                           \
    X(hipPointerGetAttribute, (void *, int, void *))                                               \
    X(hipHostMalloc, (void **, size_t, unsigned))                                                  \
    X(hipHostFree, (void *))                                                                       \
    X(hipMallocManaged, (void **, size_t, unsigned))                                               \
    X(hipMallocAsync, (void **, size_t, void *))                                                   \
    X(hipMallocFromPoolAsync, (void **, size_t, void *, void *))                                   \
    X(hipFreeAsync, (void *, void *))                                                              \
    X(hipMemPoolCreate, (void **, const struct hip_pool_properties *))                             \
    X(hipMemCreate, (void **, size_t, const struct hip_chunk_properties *, unsigned long long))    \
    X(hipMemcpy, (void *, const void *, size_t, int))                                              \
    X(hipMemsetAsync, (void *, int, size_t, void *))                                               \
    X(hipStreamQuery, (void *))                                                                    \
    X(hipStreamWaitValue32, (void *, void *, uint32_t, unsigned, uint32_t))                        \
    X(hipStreamBeginCapture, (void *, int))                                                        \
    X(hipStreamEndCapture, (void *, void **))                                                      \
    X(hipGraphDestroy, (void *))

#endif
