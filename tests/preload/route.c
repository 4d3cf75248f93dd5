/* A program's calls to the CUDA driver, the CUDA runtime or HIP, by their linked names.
 *
 * With VENDOR_HEADER it is built on the vendor's real header and ours. Without, it knows nothing of
 * libipccache and needs no toolkit. */
#include "route.h"

#include <string.h>

#ifdef VENDOR_HEADER
#include VENDOR_HEADER
#else
#include "vendors.h"
#endif

#if defined(ROUTE_DRIVER)
#define NAME(prefix, rest) prefix##cu##rest
typedef CUipcMemHandle handle_t;
typedef CUdeviceptr ptr_t;
#define ALLOC cuMemAlloc
#define FREE cuMemFree
#define RESET() cuDevicePrimaryCtxReset(0)
#define LAST_ERROR() 0
#else
#if defined(ROUTE_HIP)
#define NAME(prefix, rest) prefix##hip##rest
#else
#define NAME(prefix, rest) prefix##cuda##rest
#endif
typedef NAME(, IpcMemHandle_t) handle_t;
typedef void *ptr_t;
#define ALLOC NAME(, Malloc)
#define FREE NAME(, Free)
#define RESET NAME(, DeviceReset)
#define LAST_ERROR NAME(, GetLastError)
#endif

#define CALL_SITES(prefix)                                                                         \
    static int prefix##get_handle(void *handle, void *ptr)                                         \
    {                                                                                              \
        return (int)NAME(prefix, IpcGetMemHandle)(handle, (ptr_t)ptr);                             \
    }                                                                                              \
    static int prefix##open_handle(void **ptr, const void *bytes, unsigned flags)                  \
    {                                                                                              \
        handle_t handle;                                                                           \
        memcpy(&handle, bytes, sizeof(handle));                                                    \
        return (int)NAME(prefix, IpcOpenMemHandle)((ptr_t *)ptr, handle, flags);                   \
    }                                                                                              \
    static int prefix##close_handle(void *ptr)                                                     \
    {                                                                                              \
        return (int)NAME(prefix, IpcCloseMemHandle)((ptr_t)ptr);                                   \
    }
CALL_SITES()

#ifdef VENDOR_HEADER
CALL_SITES(ipccache_)
_Static_assert(sizeof(handle_t) == sizeof(ipccache_vendor_handle_t), "handles have one size");
#endif

static int alloc_memory(void **ptr, size_t size)
{
    return (int)ALLOC((ptr_t *)ptr, size);
}

static int free_memory(void *ptr)
{
    return (int)FREE((ptr_t)ptr);
}

#if !defined(VENDOR_HEADER) && !defined(ROUTE_RUNTIME)
static int unmap_memory(void *ptr, size_t size)
{
    return NAME(, MemUnmap)(ptr, size);
}
#else
#define unmap_memory NULL
#endif

static int reset(void)
{
    return (int)RESET();
}

static int last_error(void)
{
    return (int)LAST_ERROR();
}

#ifdef ROUTE_HIP
static int hip_version(void)
{
    int version = 0;
    (void)hipRuntimeGetVersion(&version);
    return version / 100000;
}
#endif

const struct route route = {
    .vendor = {get_handle, open_handle, close_handle},
#ifdef VENDOR_HEADER
    .header = {ipccache_get_handle, ipccache_open_handle, ipccache_close_handle},
#endif
    .alloc = alloc_memory,
    .free = free_memory,
    .unmap = unmap_memory,
    .reset = reset,
    .last_error = last_error,
#ifdef ROUTE_HIP
    .hip_version = hip_version,
#endif
#ifndef ROUTE_DRIVER
    .starts_itself = true,
#endif
};
