/* CUDA as a program uses it directly. */
#include "tools/backend/tools.h"

#include "backend/cuda/bind.h"

#include <stdio.h>

static struct cuda_driver driver;

static int cuda_start(char *why, size_t why_size)
{
    void *library = dlopen(CUDA_SONAME, RTLD_NOW);
    if (!library) {
        snprintf(why, why_size, "%s", dlerror());
        return 0;
    }
    const char *missing = cuda_bind(&driver, dlsym, library, true);
    if (missing) {
        snprintf(why, why_size, CUDA_SONAME " lacks %s; CUDA 12.0 or later is needed", missing);
        return 0;
    }
    int count = 0;
    CUresult result = driver.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = driver.cuDeviceGetCount(&count);
    if (count == 0) {
        const char *name = NULL;
        (void)driver.cuGetErrorName(result, &name);
        snprintf(why, why_size, "no device: the driver gave %s (%d)", name ? name : "an error",
                 (int)result);
        return 0;
    }
    int version = 0;
    (void)driver.cuDriverGetVersion(&version);
    snprintf(why, why_size, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    return count;
}

static int cuda_device_name(int device, char *name, size_t name_size)
{
    return (int)driver.cuDeviceGetName(name, (int)name_size, device);
}

static int cuda_set_device(int device)
{
    CUcontext context;
    CUresult result = driver.cuDevicePrimaryCtxRetain(&context, device);
    return (int)(result == CUDA_SUCCESS ? driver.cuCtxSetCurrent(context) : result);
}

static int give_pointer(void **ptr, CUresult result, const CUdeviceptr *address)
{
    if (result == CUDA_SUCCESS)
        *ptr = (void *)(uintptr_t)*address;
    return (int)result;
}

static int cuda_alloc(void **ptr, size_t size)
{
    CUdeviceptr address = 0;
    return give_pointer(ptr, driver.cuMemAlloc(&address, size), &address);
}

static int cuda_free(void *ptr)
{
    return (int)driver.cuMemFree((uintptr_t)ptr);
}

/* cuMemcpy may return before a copy to the device has finished. */
static int cuda_copy(void *dst, const void *src, size_t size)
{
    CUresult result = driver.cuMemcpyAsync((uintptr_t)dst, (uintptr_t)src, size, NULL);
    return (int)(result == CUDA_SUCCESS ? driver.cuStreamSynchronize(NULL) : result);
}

static int cuda_memory_free(size_t *free_bytes, size_t *total_bytes)
{
    return (int)driver.cuMemGetInfo(free_bytes, total_bytes);
}

static int cuda_get(void *handle, void *ptr)
{
    return (int)driver.cuIpcGetMemHandle(handle, (uintptr_t)ptr);
}

static int cuda_open(void **ptr, const void *handle)
{
    CUdeviceptr address = 0;
    return give_pointer(ptr,
                        driver.cuIpcOpenMemHandle(&address, *(const CUipcMemHandle *)handle,
                                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                        &address);
}

static int cuda_close(void *ptr)
{
    return (int)driver.cuIpcCloseMemHandle((uintptr_t)ptr);
}

const struct backend_tools backend_tools_cuda = {
    .start = cuda_start,
    .device_name = cuda_device_name,
    .set_device = cuda_set_device,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .copy = cuda_copy,
    .memory_free = cuda_memory_free,
    .get = cuda_get,
    .open = cuda_open,
    .close = cuda_close,
};
