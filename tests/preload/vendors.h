/* What the programs of these tests use of the vendors' headers, so that they need no toolkit. */
#ifndef PRELOAD_VENDORS_H
#define PRELOAD_VENDORS_H

#include <stddef.h>

typedef struct {
    char reserved[64];
} CUipcMemHandle, cudaIpcMemHandle_t, hipIpcMemHandle_t;
typedef void *CUdeviceptr;

#define cuIpcOpenMemHandle cuIpcOpenMemHandle_v2
#define cuMemAlloc cuMemAlloc_v2
#define cuMemFree cuMemFree_v2
#define cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxReset(int device);
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuMemAlloc(CUdeviceptr *ptr, size_t size);
int cuMemFree(CUdeviceptr ptr);
int cuMemUnmap(CUdeviceptr ptr, size_t size);
int cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr ptr);
int cuIpcOpenMemHandle(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags);
int cuIpcCloseMemHandle(CUdeviceptr ptr);

#define RUNTIME_FUNCTIONS(vendor)                                                                  \
    int vendor##Malloc(void **ptr, size_t size);                                                   \
    int vendor##Free(void *ptr);                                                                   \
    int vendor##DeviceReset(void);                                                                 \
    int vendor##GetLastError(void);                                                                \
    int vendor##IpcGetMemHandle(CUipcMemHandle *handle, void *ptr);                                \
    int vendor##IpcOpenMemHandle(void **ptr, CUipcMemHandle handle, unsigned flags);               \
    int vendor##IpcCloseMemHandle(void *ptr);
RUNTIME_FUNCTIONS(cuda)
RUNTIME_FUNCTIONS(hip)
int hipMemUnmap(void *ptr, size_t size);
int hipRuntimeGetVersion(int *version);

#endif
