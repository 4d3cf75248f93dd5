/* The CUDA driver's functions that we call, as X(name, version suffix, parameters). Each returns a
 * CUresult. The types are those of types.h or, in tests/vendor_abi, of the real header. */
#ifndef IPCCACHE_BACKEND_CUDA_SYMBOLS_H
#define IPCCACHE_BACKEND_CUDA_SYMBOLS_H

#define CUDA_SONAME "libcuda.so.1"

/* All are in CUDA 12.0, which brought the newest of them, cuCtxGetId and cuStreamGetId. */
#define CUDA_SYMBOLS(X)                                                                            \
    X(cuCtxCreate, _v2, (CUcontext *, unsigned, CUdevice))                                         \
    X(cuCtxDestroy, _v2, (CUcontext))                                                              \
    X(cuCtxDisablePeerAccess, , (CUcontext))                                                       \
    X(cuCtxEnablePeerAccess, , (CUcontext, unsigned))                                              \
    X(cuCtxGetCurrent, , (CUcontext *))                                                            \
    X(cuCtxGetDevice, , (CUdevice *))                                                              \
    X(cuCtxGetId, , (CUcontext, unsigned long long *))                                             \
    X(cuCtxPopCurrent, _v2, (CUcontext *))                                                         \
    X(cuCtxPushCurrent, _v2, (CUcontext))                                                          \
    X(cuCtxSetLimit, , (CUlimit, size_t))                                                          \
    X(cuDeviceCanAccessPeer, , (int *, CUdevice, CUdevice))                                        \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGetUuid, _v2, (CUuuid *, CUdevice))                                                  \
    X(cuDevicePrimaryCtxGetState, , (CUdevice, unsigned *, int *))                                 \
    X(cuDevicePrimaryCtxRelease, _v2, (CUdevice))                                                  \
    X(cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                                         \
    X(cuEventCreate, , (CUevent *, unsigned))                                                      \
    X(cuEventDestroy, _v2, (CUevent))                                                              \
    X(cuEventQuery, , (CUevent))                                                                   \
    X(cuEventRecord, , (CUevent, CUstream))                                                        \
    X(cuEventSynchronize, , (CUevent))                                                             \
    X(cuGetErrorName, , (CUresult, const char **))                                                 \
    X(cuIpcCloseMemHandle, , (CUdeviceptr))                                                        \
    X(cuIpcGetMemHandle, , (CUipcMemHandle *, CUdeviceptr))                                        \
    X(cuIpcOpenMemHandle, _v2, (CUdeviceptr *, CUipcMemHandle, unsigned))                          \
    X(cuMemAddressFree, , (CUdeviceptr, size_t))                                                   \
    X(cuMemAddressReserve, , (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long))     \
    X(cuMemCreate, ,                                                                               \
      (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long))   \
    X(cuMemExportToShareableHandle, ,                                                              \
      (void *, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long))       \
    X(cuMemFree, _v2, (CUdeviceptr))                                                               \
    X(cuMemFreeAsync, , (CUdeviceptr, CUstream))                                                   \
    X(cuMemGetAddressRange, _v2, (CUdeviceptr *, size_t *, CUdeviceptr))                           \
    X(cuMemGetInfo, _v2, (size_t *, size_t *))                                                     \
    X(cuMemHostGetDevicePointer, _v2, (CUdeviceptr *, void *, unsigned))                           \
    X(cuMemHostRegister, _v2, (void *, size_t, unsigned))                                          \
    X(cuMemHostUnregister, , (void *))                                                             \
    X(cuMemImportFromShareableHandle, ,                                                            \
      (CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType))                         \
    X(cuMemMap, , (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
    X(cuMemPoolDestroy, , (CUmemoryPool))                                                          \
    X(cuMemPoolExportPointer, , (CUmemPoolPtrExportData *, CUdeviceptr))                           \
    X(cuMemPoolExportToShareableHandle, ,                                                          \
      (void *, CUmemoryPool, CUmemAllocationHandleType, unsigned long long))                       \
    X(cuMemPoolImportFromShareableHandle, ,                                                        \
      (CUmemoryPool *, void *, CUmemAllocationHandleType, unsigned long long))                     \
    X(cuMemPoolImportPointer, , (CUdeviceptr *, CUmemoryPool, CUmemPoolPtrExportData *))           \
    X(cuMemPoolSetAccess, , (CUmemoryPool, const CUmemAccessDesc *, size_t))                       \
    X(cuMemRelease, , (CUmemGenericAllocationHandle))                                              \
    X(cuMemRetainAllocationHandle, , (CUmemGenericAllocationHandle *, void *))                     \
    X(cuMemSetAccess, , (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t))                    \
    X(cuMemUnmap, , (CUdeviceptr, size_t))                                                         \
    X(cuMemcpyAsync, , (CUdeviceptr, CUdeviceptr, size_t, CUstream))                               \
    X(cuPointerGetAttribute, , (void *, CUpointer_attribute, CUdeviceptr))                         \
    X(cuPointerGetAttributes, , (unsigned, CUpointer_attribute *, void **, CUdeviceptr))           \
    X(cuStreamCreate, , (CUstream *, unsigned))                                                    \
    X(cuStreamGetCtx, , (CUstream, CUcontext *))                                                   \
    X(cuStreamGetId, , (CUstream, unsigned long long *))                                           \
    X(cuStreamIsCapturing, , (CUstream, CUstreamCaptureStatus *))                                  \
    X(cuStreamQuery, , (CUstream))                                                                 \
    X(cuStreamSynchronize, , (CUstream))                                                           \
    X(cuStreamWaitValue64, _v2, (CUstream, CUdeviceptr, cuuint64_t, unsigned))                     \
    X(cuStreamWriteValue64, _v2, (CUstream, CUdeviceptr, cuuint64_t, unsigned))                    \
    X(cuThreadExchangeStreamCaptureMode, , (CUstreamCaptureMode *))

/* Called only by tools/backend/cuda.c. The library does not look for them. */
#define CUDA_TOOLS_SYMBOLS(X)                                                                      \
    X(cuCtxSetCurrent, , (CUcontext))                                                              \
    X(cuDeviceGetName, , (char *, int, CUdevice))                                                  \
    X(cuDriverGetVersion, , (int *))                                                               \
    X(cuInit, , (unsigned))                                                                        \
    X(cuMemAlloc, _v2, (CUdeviceptr *, size_t))

#endif
