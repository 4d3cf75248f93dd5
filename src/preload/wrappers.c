/* The vendors' functions that the preload library stands in for, and what it does around each.
 *
 * CUDA is caught at the driver alone. Every CUDA runtime, static or dynamic, gets the driver's
 * functions through dlsym and cuGetProcAddress, and so keeps its own error codes and last error. */
#include "hook.h"
#include "memory.h"

#include <ipccache/vendor.h>
#include <string.h>

/* The same in CUDA and HIP. */
enum {
    VENDOR_SUCCESS = 0,
    VENDOR_OUT_OF_MEMORY = 2,
    VENDOR_NOT_INITIALIZED = 3,
};

enum {
    PER_THREAD_STREAM = 2 /* a flag of cuGetProcAddress */
};

/* Signatures, as parameters and arguments. CUdeviceptr and opaque handles pass as pointers. */
#define GET (void *handle, void *ptr), (handle, ptr)
#define OPEN (void **ptr, ipccache_vendor_handle_t handle, unsigned flags), (ptr, handle, flags)
#define POINTER (void *ptr), (ptr)
#define DEVICE (int device), (device)
#define NOTHING (void), ()
#define SIZED (void *out, size_t size), (out, size)
#define FLAGGED (void *out, size_t size, unsigned flags), (out, size, flags)
#define ASYNC (void *out, size_t size, void *stream), (out, size, stream)
#define POOLED (void *out, size_t size, void *pool, void *stream), (out, size, pool, stream)
#define CHUNK (void *out, size_t size, void *kind, uint64_t flags), (out, size, kind, flags)
#define ARRAY (void *out, const void *shape), (out, shape)
#define PITCHED (void *out, void *pitch, size_t width, size_t height), (out, pitch, width, height)
#define PITCHED_ITEMS                                                                              \
    (void *out, void *pitch, size_t width, size_t height, unsigned item_size),                     \
        (out, pitch, width, height, item_size)
#define LOOKUP                                                                                     \
    (const char *symbol, void **found, int version, uint64_t flags), (symbol, found, version, flags)
#define LOOKUP_V2                                                                                  \
    (const char *symbol, void **found, int version, uint64_t flags, int *why),                     \
        (symbol, found, version, flags, why)

/* What to do around `call`, which calls `real`. Each leaves the result in `code`. */
#define CACHE_GET(backend, call) code = ipccache_vendor_get(backend, real, handle, ptr)
#define CACHE_OPEN(backend, call)                                                                  \
    code = (ipccache_vendor_trims_before_reset(),                                                  \
            ipccache_vendor_open(backend, real, ptr, &handle, flags))
#define CACHE_CLOSE(backend, call) code = ipccache_vendor_close(backend, real, ptr)
#define REVOKE_FIRST(backend, call) code = (memory_before_free(ptr), (call))
#define TRIM_FIRST(backend, call) code = ((void)ipccache_trim(), (call))
#define TRY_TWICE(backend, call)                                                                   \
    if ((code = (call)) == VENDOR_OUT_OF_MEMORY)                                                   \
    code = (memory_make_room(backend, (void *)real), (call))
#define SUBSTITUTE(backend, call)                                                                  \
    if ((code = (call)) == VENDOR_SUCCESS)                                                         \
    substitute(symbol, found, version, flags)

/* clang-format off */
#define WRAPPERS(CUDA, HIP)                                                                        \
    CUDA(cuGetProcAddress,         _v2,   12000, 0,                 SUBSTITUTE,   LOOKUP_V2)       \
    CUDA(cuGetProcAddress,         ,      11030, 0,                 SUBSTITUTE,   LOOKUP)          \
    CUDA(cuIpcGetMemHandle,        ,      4010,  0,                 CACHE_GET,    GET)             \
    CUDA(cuIpcOpenMemHandle,       _v2,   11000, 0,                 CACHE_OPEN,   OPEN)            \
    CUDA(cuIpcOpenMemHandle,       ,      4010,  0,                 CACHE_OPEN,   OPEN)            \
    CUDA(cuIpcCloseMemHandle,      ,      4010,  0,                 CACHE_CLOSE,  POINTER)         \
    CUDA(cuMemFree,                _v2,   3020,  0,                 REVOKE_FIRST, POINTER)         \
    CUDA(cuMemAlloc,               _v2,   3020,  0,                 TRY_TWICE,    SIZED)           \
    CUDA(cuMemAllocPitch,          _v2,   3020,  0,                 TRY_TWICE,    PITCHED_ITEMS)   \
    CUDA(cuMemAllocAsync,          _ptsz, 11020, PER_THREAD_STREAM, TRY_TWICE,    ASYNC)           \
    CUDA(cuMemAllocAsync,          ,      11020, 0,                 TRY_TWICE,    ASYNC)           \
    CUDA(cuMemAllocFromPoolAsync,  _ptsz, 11020, PER_THREAD_STREAM, TRY_TWICE,    POOLED)          \
    CUDA(cuMemAllocFromPoolAsync,  ,      11020, 0,                 TRY_TWICE,    POOLED)          \
    CUDA(cuMemCreate,              ,      10020, 0,                 TRY_TWICE,    CHUNK)           \
    CUDA(cuArrayCreate,            _v2,   3020,  0,                 TRY_TWICE,    ARRAY)           \
    CUDA(cuArray3DCreate,          _v2,   3020,  0,                 TRY_TWICE,    ARRAY)           \
    CUDA(cuCtxDestroy,             _v2,   4000,  0,                 TRIM_FIRST,   POINTER)         \
    CUDA(cuDevicePrimaryCtxReset,  _v2,   11000, 0,                 TRIM_FIRST,   DEVICE)          \
    CUDA(cuDevicePrimaryCtxReset,  ,      7000,  0,                 TRIM_FIRST,   DEVICE)          \
    HIP(hipIpcGetMemHandle,     CACHE_GET,    GET)                                                 \
    HIP(hipIpcOpenMemHandle,    CACHE_OPEN,   OPEN)                                                \
    HIP(hipIpcCloseMemHandle,   CACHE_CLOSE,  POINTER)                                             \
    HIP(hipFree,                REVOKE_FIRST, POINTER)                                             \
    HIP(hipMalloc,              TRY_TWICE,    SIZED)                                               \
    HIP(hipExtMallocWithFlags,  TRY_TWICE,    FLAGGED)                                             \
    HIP(hipMallocPitch,         TRY_TWICE,    PITCHED)                                             \
    HIP(hipMallocAsync,         TRY_TWICE,    ASYNC)                                               \
    HIP(hipMallocFromPoolAsync, TRY_TWICE,    POOLED)                                              \
    HIP(hipMemCreate,           TRY_TWICE,    CHUNK)                                               \
    HIP(hipDeviceReset,         TRIM_FIRST,   NOTHING)
/* clang-format on */

#define CUDA_INDEX(family, suffix, ...) HOOK_##family##suffix,
#define HIP_INDEX(name, ...) HOOK_##name,
enum {
    WRAPPERS(CUDA_INDEX, HIP_INDEX)
};

/* Set while this thread is in a wrapper. A call that comes back to us from there, through another
 * tool or from the vendor itself, has been dealt with already. */
static _Thread_local bool inside;

static void *target_of(struct hook *hook, const void *caller)
{
    return inside && !hook->by_caller ? hook->vendor : hook_target(hook, caller);
}

/* What cuGetProcAddress gives for the very signature that a wrapper has. */
static void *look_up(const struct hook *hook, uint64_t flags)
{
    struct hook *v2 = &hooks[HOOK_cuGetProcAddress_v2];
    void *found = NULL;
    int why;
    if (hook_resolve(v2)) {
        (void)((int (*)(const char *, void **, int, uint64_t, int *))v2->next)(
            hook->family, &found, hook->version, flags, &why);
    } else {
        (void)((int (*)(const char *, void **, int, uint64_t))hooks[HOOK_cuGetProcAddress].next)(
            hook->family, &found, hook->version, flags);
    }
    return found;
}

/* A later driver may answer with a function whose signature is new to us; that one is left alone.
 */
static void substitute(const char *symbol, void **found, int version, uint64_t flags)
{
    for (struct hook *hook = hooks; hook->family; hook++) {
        if (strcmp(hook->family, symbol) != 0 || version < hook->version || (hook->flags & ~flags))
            continue;
        if (*found && *found == look_up(hook, flags) && hook_resolve(hook))
            *found = hook->wrapper;
        return;
    }
}

/* NOLINTBEGIN(bugprone-macro-parentheses): parameter lists */
#define DEFINE(name, backend, around, parameters, arguments)                                       \
    IPCCACHE_API int name parameters                                                               \
    {                                                                                              \
        struct hook *hook = &hooks[HOOK_##name];                                                   \
        if (!hook_resolve(hook))                                                                   \
            return VENDOR_NOT_INITIALIZED;                                                         \
        int(*real) parameters = (int(*) parameters)target_of(hook, __builtin_return_address(0));   \
        if (inside)                                                                                \
            return real arguments;                                                                 \
        int code;                                                                                  \
        inside = true;                                                                             \
        around(backend, real arguments);                                                           \
        inside = false;                                                                            \
        return code;                                                                               \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define CUDA_DEFINE(family, suffix, version, flags, around, signature)                             \
    DEFINE(family##suffix, IPCCACHE_BACKEND_CUDA, around, signature)
#define HIP_DEFINE(name, around, signature) DEFINE(name, IPCCACHE_BACKEND_HIP, around, signature)
WRAPPERS(CUDA_DEFINE, HIP_DEFINE)

#define NO_SITES(...)
#define HIP_SITES(function, ...) static struct hook_site function##_sites[HOOK_SITES];
WRAPPERS(NO_SITES, HIP_SITES)

#define CUDA_HOOK(base, suffix, since, with, ...)                                                  \
    {.name = #base #suffix,                                                                        \
     .wrapper = (void *)base##suffix,                                                              \
     .backend = IPCCACHE_BACKEND_CUDA,                                                             \
     .family = #base,                                                                              \
     .version = (since),                                                                           \
     .flags = (with)},
#define HIP_HOOK(function, ...)                                                                    \
    {.name = #function,                                                                            \
     .wrapper = (void *)(function),                                                                \
     .backend = IPCCACHE_BACKEND_HIP,                                                              \
     .sites = function##_sites},
struct hook hooks[] = {WRAPPERS(CUDA_HOOK, HIP_HOOK){.name = NULL}};
