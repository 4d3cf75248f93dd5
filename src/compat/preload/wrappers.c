/* The vendors' functions that the preload library stands in for, and what it does around each.
 *
 * CUDA is caught at the driver alone. Every CUDA runtime, static or dynamic, gets the driver's
 * functions through dlsym and cuGetProcAddress, and so keeps its own error codes and last error.
 * ROCm is caught at both HIP and ROCr, so HIP's own calls of ROCr are passed on untouched. */
#include "compat/private.h"
#include "hook.h"
#include "stub.h"

#include <string.h>

/* The first three are the same in CUDA and HIP. */
enum {
    VENDOR_SUCCESS = 0,
    VENDOR_OUT_OF_MEMORY = 2,
    VENDOR_NOT_INITIALIZED = 3,
    ROCR_OUT_OF_RESOURCES = 0x1008,
    ROCR_NOT_INITIALIZED = 0x100B,
};
#define OUT_OF_MEMORY(backend)                                                                     \
    ((backend) == IPCCACHE_BACKEND_HSA ? ROCR_OUT_OF_RESOURCES : VENDOR_OUT_OF_MEMORY)
#define NOT_INITIALIZED(backend)                                                                   \
    ((backend) == IPCCACHE_BACKEND_HSA ? ROCR_NOT_INITIALIZED : VENDOR_NOT_INITIALIZED)

enum {
    PER_THREAD_STREAM = 2, /* a flag of cuGetProcAddress */
    LAZY_PEER_ACCESS = 1,  /* the only flags that CUDA's open takes */
};

/* Signatures, as parameters and arguments. CUdeviceptr and opaque handles pass as pointers. */
#define GET (void *handle, void *ptr), (handle, ptr)
#define OPEN (void **ptr, ipccache_vendor_handle_t handle, unsigned flags), (ptr, handle, flags)
#define POINTER (void *ptr), (ptr)
#define RANGE (void *ptr, size_t size), (ptr, size)
#define DEVICE (int device), (device)
#define RETAIN (void *out, int device), (out, device)
#define PROCESS (int pid, void *options), (pid, options)
#define ON_STREAM (void *ptr, void *stream), (ptr, stream)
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
#define CREATE (void *ptr, size_t size, void *handle), (ptr, size, handle)
#define ATTACH                                                                                     \
    (const void *handle, size_t size, uint32_t count, const void *agents, void **ptr),             \
        (handle, size, count, agents, ptr)
#define FROM_POOL (uint64_t pool, size_t size, uint32_t flags, void *out), (pool, size, flags, out)
#define LOOKUP                                                                                     \
    (const char *symbol, void **found, int version, uint64_t flags), (symbol, found, version, flags)
#define LOOKUP_V2                                                                                  \
    (const char *symbol, void **found, int version, uint64_t flags, int *why),                     \
        (symbol, found, version, flags, why)

#define CALLER __builtin_return_address(0)

/* What to do around `call`, which calls `real`. Each leaves the result in `code`. */
#define CACHE_GET(backend, call) code = ipccache_vendor_get(backend, real, handle, ptr)
#define CACHE_OPEN(backend, call)                                                                  \
    code =                                                                                         \
        ipccache_private_open(backend, real, ptr, &handle, flags,                                  \
                              ((backend) != IPCCACHE_BACKEND_CUDA || flags == LAZY_PEER_ACCESS) && \
                                  caller_is_runtime(CALLER))
#define CACHE_CLOSE(backend, call)                                                                 \
    code = ipccache_private_close(backend, real, ptr, caller_is_runtime(CALLER))
#define CACHE_CREATE(backend, call) code = ipccache_vendor_hsa_create(real, ptr, size, handle)
#define CACHE_ATTACH(backend, call)                                                                \
    code =                                                                                         \
        ipccache_private_attach(real, handle, size, count, agents, ptr, caller_is_runtime(CALLER))
#define FREE(backend, call) code = (ipccache_private_before_free(ptr, 1), (call))
#define FREE_HOOKED(backend, call)                                                                 \
    ipccache_private_unhook(ptr);                                                                  \
    FREE(backend, call)
/* The free takes place when the stream reaches it, so polling has to find it. */
#define FREE_LATER(backend, call) code = (ipccache_private_unhook(ptr), (call))
#define UNMAP(backend, call) code = (ipccache_private_before_free(ptr, size), (call))
#define ALLOC(backend, call) ALLOC_BYTES(backend, call, size)
#define ALLOC_2D(backend, call) ALLOC_BYTES(backend, call, width *height)
#define ALLOC_HOOKED(backend, call) THEN_HOOK(ALLOC(backend, call))
#define PITCH_HOOKED(backend, call) THEN_HOOK(ALLOC_2D(backend, call))
#define THEN_HOOK(allocate)                                                                        \
    allocate;                                                                                      \
    if (code == VENDOR_SUCCESS)                                                                    \
    ipccache_private_hook(*(void **)out)
/* The size says little if a pool has part of it already, or the device is not the current one. */
#define ALLOC_SOME(backend, call) ALLOC_BYTES(backend, call, 0)
/* The vendor's call comes last also when all hope is gone, so that the last error is its own. */
#define ALLOC_BYTES(backend, call, bytes)                                                          \
    struct compat_shortage shortage = {0};                                                         \
    for (bool hope = true; (code = (call)) == OUT_OF_MEMORY(backend) && hope;                      \
         forget_failure(backend, (void *)real))                                                    \
    hope = ipccache_private_await_memory(backend, &shortage, bytes)
#define END_CONTEXT(backend, call) code = (ipccache_private_before_reset(backend, ptr, -1), (call))
#define END_DEVICE(backend, call)                                                                  \
    code = (ipccache_private_before_reset(backend, NULL, device), (call))
#define RELEASE(backend, call)                                                                     \
    if ((code = (call)) == VENDOR_SUCCESS)                                                         \
    frees_note_release(device)
#define END_ALL(backend, call) code = ((void)ipccache_trim(), (call))
#define CHECKPOINT(backend, call) code = (ipccache_private_before_checkpoint(pid), (call))
#define SUBSTITUTE(backend, call)                                                                  \
    if ((code = (call)) == VENDOR_SUCCESS)                                                         \
    substitute((void *)real, symbol, found, version, flags)

/* Whether dlsym gives the vendor's own function. */
/* clang-format off */
enum {
    HIDDEN_CUDA_FREE = 2, /* and frees.c is told */
    HIDDEN_FREE = 1, HIDDEN_UNMAP = 1, HIDDEN_ALLOC = 1, HIDDEN_ALLOC_2D = 1, HIDDEN_ALLOC_SOME = 1,
    HIDDEN_ALLOC_HOOKED = 1, HIDDEN_PITCH_HOOKED = 1, HIDDEN_FREE_HOOKED = HIDDEN_CUDA_FREE,
    HIDDEN_FREE_LATER = HIDDEN_CUDA_FREE,
    HIDDEN_SUBSTITUTE = 0, HIDDEN_CACHE_GET = 0, HIDDEN_CACHE_OPEN = 0, HIDDEN_CACHE_CLOSE = 0,
    HIDDEN_END_CONTEXT = 0, HIDDEN_END_DEVICE = 0, HIDDEN_END_ALL = 0, HIDDEN_CHECKPOINT = 0,
    HIDDEN_CACHE_CREATE = 0, HIDDEN_CACHE_ATTACH = 0, HIDDEN_RELEASE = 0,
};

#define WRAPPERS(CUDA, HIP, HSA)                                                                   \
    CUDA(cuGetProcAddress,         _v2,   12000, 0,                 SUBSTITUTE,   LOOKUP_V2)       \
    CUDA(cuGetProcAddress,         ,      11030, 0,                 SUBSTITUTE,   LOOKUP)          \
    CUDA(cuIpcGetMemHandle,        ,      4010,  0,                 CACHE_GET,    GET)             \
    CUDA(cuIpcOpenMemHandle,       _v2,   11000, 0,                 CACHE_OPEN,   OPEN)            \
    CUDA(cuIpcOpenMemHandle,       ,      4010,  0,                 CACHE_OPEN,   OPEN)            \
    CUDA(cuIpcCloseMemHandle,      ,      4010,  0,                 CACHE_CLOSE,  POINTER)         \
    CUDA(cuMemFree,                _v2,   3020,  0,                 FREE_HOOKED,  POINTER)         \
    CUDA(cuMemFreeAsync,           _ptsz, 11020, PER_THREAD_STREAM, FREE_LATER,   ON_STREAM)       \
    CUDA(cuMemFreeAsync,           ,      11020, 0,                 FREE_LATER,   ON_STREAM)       \
    CUDA(cuMemUnmap,               ,      10020, 0,                 UNMAP,        RANGE)           \
    CUDA(cuMemAlloc,               _v2,   3020,  0,                 ALLOC_HOOKED, SIZED)           \
    CUDA(cuMemAllocPitch,          _v2,   3020,  0,                 PITCH_HOOKED, PITCHED_ITEMS)   \
    CUDA(cuMemAllocAsync,          _ptsz, 11020, PER_THREAD_STREAM, ALLOC_SOME,   ASYNC)           \
    CUDA(cuMemAllocAsync,          ,      11020, 0,                 ALLOC_SOME,   ASYNC)           \
    CUDA(cuMemAllocFromPoolAsync,  _ptsz, 11020, PER_THREAD_STREAM, ALLOC_SOME,   POOLED)          \
    CUDA(cuMemAllocFromPoolAsync,  ,      11020, 0,                 ALLOC_SOME,   POOLED)          \
    CUDA(cuMemCreate,              ,      10020, 0,                 ALLOC_SOME,   CHUNK)           \
    CUDA(cuArrayCreate,            _v2,   3020,  0,                 ALLOC_SOME,   ARRAY)           \
    CUDA(cuArray3DCreate,          _v2,   3020,  0,                 ALLOC_SOME,   ARRAY)           \
    CUDA(cuDevicePrimaryCtxRetain, ,      7000,  0,                 ALLOC_SOME,   RETAIN)          \
    CUDA(cuDevicePrimaryCtxRelease, _v2,  11000, 0,                 RELEASE,      DEVICE)          \
    CUDA(cuDevicePrimaryCtxRelease, ,     7000,  0,                 RELEASE,      DEVICE)          \
    CUDA(cuCtxDestroy,             _v2,   4000,  0,                 END_CONTEXT,  POINTER)         \
    CUDA(cuDevicePrimaryCtxReset,  _v2,   11000, 0,                 END_DEVICE,   DEVICE)          \
    CUDA(cuDevicePrimaryCtxReset,  ,      7000,  0,                 END_DEVICE,   DEVICE)          \
    CUDA(cuCheckpointProcessLock,  ,      12080, 0,                 CHECKPOINT,   PROCESS)         \
    HIP(hipIpcGetMemHandle,     CACHE_GET,    GET)                                                 \
    HIP(hipIpcOpenMemHandle,    CACHE_OPEN,   OPEN)                                                \
    HIP(hipIpcCloseMemHandle,   CACHE_CLOSE,  POINTER)                                             \
    HIP(hipFree,                FREE,         POINTER)                                             \
    HIP(hipMemUnmap,            UNMAP,        RANGE)                                               \
    HIP(hipMalloc,              ALLOC,        SIZED)                                               \
    HIP(hipExtMallocWithFlags,  ALLOC,        FLAGGED)                                             \
    HIP(hipMallocPitch,         ALLOC_2D,     PITCHED)                                             \
    HIP(hipMallocAsync,         ALLOC_SOME,   ASYNC)                                               \
    HIP(hipMallocFromPoolAsync, ALLOC_SOME,   POOLED)                                              \
    HIP(hipMemCreate,           ALLOC_SOME,   CHUNK)                                               \
    HIP(hipDeviceReset,         END_ALL,      NOTHING)                                             \
    HSA(hsa_amd_ipc_memory_create,    CACHE_CREATE, CREATE)                                        \
    HSA(hsa_amd_ipc_memory_attach,    CACHE_ATTACH, ATTACH)                                        \
    HSA(hsa_amd_ipc_memory_detach,    CACHE_CLOSE,  POINTER)                                       \
    HSA(hsa_amd_memory_pool_allocate, ALLOC_SOME,   FROM_POOL)
/* clang-format on */

#define CUDA_INDEX(family, suffix, ...) HOOK_##family##suffix,
#define ROCM_INDEX(name, ...) HOOK_##name,
enum {
    WRAPPERS(CUDA_INDEX, ROCM_INDEX, ROCM_INDEX)
};

/* Set while this thread is in a wrapper. A call that comes back to us from there, through another
 * tool or from the vendor itself, has been dealt with already. */
static _Thread_local bool inside;

/* What either version of cuGetProcAddress gives for the very signature that a wrapper has. */
static void *look_up(void *get_proc_address, const struct hook *hook, uint64_t flags)
{
    void *found = NULL;
    int why;
    (void)((int (*)(const char *, void **, int, uint64_t, int *))get_proc_address)(
        hook->family, &found, hook->version, flags, &why);
    return found;
}

/* A later driver may answer with a function whose signature is new to us; that one is left alone.
 */
static void substitute(void *get_proc_address, const char *symbol, void **found, int version,
                       uint64_t flags)
{
    for (struct hook *hook = hooks; hook->family; hook++) {
        if (strcmp(hook->family, symbol) != 0 || version < hook->version || (hook->flags & ~flags))
            continue;
        if (!*found || *found != look_up(get_proc_address, hook, flags) || !hook_resolve(hook) ||
            *found == hook->linked_entry || *found == hook->vendor_entry)
            return;
        hook->given = *found;
        *found = *found == hook->vendor ? hook_entry_for_vendor(hook) : hook->given_entry;
        return;
    }
}

/* From HIP 7 a failure stays the thread's last error, even if the next try succeeds. */
static void forget_failure(ipccache_backend_t backend, const void *allocator)
{
    int (*clear)(void) = backend == IPCCACHE_BACKEND_HIP
                             ? (int (*)(void))hook_sibling(allocator, "hipGetLastError")
                             : NULL;
    if (clear)
        (void)clear();
}

/* The three entries of struct hook. */
/* NOLINTBEGIN(bugprone-macro-parentheses): parameter lists */
#define WRAP(backend, around, parameters, arguments, target)                                       \
    int(*real) parameters = (int(*) parameters)(target);                                           \
    if (inside || ((backend) == IPCCACHE_BACKEND_HSA && caller_is_hip(CALLER)))                    \
        return real arguments;                                                                     \
    int code;                                                                                      \
    inside = true;                                                                                 \
    around(backend, real arguments);                                                               \
    inside = false;                                                                                \
    return code
#define DEFINE(name, backend, around, parameters, arguments)                                       \
    PATCHABLE_STUB(#name, "", "enter_" #name)                                                      \
    PATCHABLE_STUB("vendor_" #name, ".hidden vendor_" #name, "enter_vendor_" #name)                \
    IPCCACHE_API int name parameters;                                                              \
    __attribute__((visibility("hidden"))) int vendor_##name parameters;                            \
    __attribute__((used)) static int enter_##name parameters                                       \
    {                                                                                              \
        struct hook *hook = &hooks[HOOK_##name];                                                   \
        if (!hook_resolve(hook))                                                                   \
            return NOT_INITIALIZED(backend);                                                       \
        WRAP(backend, around, parameters, arguments, hook_target(hook, CALLER));                   \
    }                                                                                              \
    __attribute__((used)) static int enter_vendor_##name parameters                                \
    {                                                                                              \
        WRAP(backend, around, parameters, arguments, hooks[HOOK_##name].vendor);                   \
    }                                                                                              \
    __attribute__((unused)) static int given_##name parameters                                     \
    {                                                                                              \
        WRAP(backend, around, parameters, arguments, hooks[HOOK_##name].given);                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define CUDA_DEFINE(family, suffix, version, flags, around, signature)                             \
    DEFINE(family##suffix, IPCCACHE_BACKEND_CUDA, around, signature)
#define HIP_DEFINE(name, around, signature) DEFINE(name, IPCCACHE_BACKEND_HIP, around, signature)
#define HSA_DEFINE(name, around, signature) DEFINE(name, IPCCACHE_BACKEND_HSA, around, signature)
WRAPPERS(CUDA_DEFINE, HIP_DEFINE, HSA_DEFINE)

#define NO_SITES(...)
#define ROCM_SITES(function, ...) static struct hook_sites function##_sites;
WRAPPERS(NO_SITES, ROCM_SITES, ROCM_SITES)

#define CUDA_HOOK(base, suffix, since, with, around, ...)                                          \
    {.name = #base #suffix,                                                                        \
     .linked_entry = (void *)base##suffix,                                                         \
     .vendor_entry = (void *)vendor_##base##suffix,                                                \
     .given_entry = (void *)given_##base##suffix,                                                  \
     .backend = IPCCACHE_BACKEND_CUDA,                                                             \
     .hidden_from_dlsym = HIDDEN_##around,                                                         \
     .frees = HIDDEN_##around == HIDDEN_CUDA_FREE,                                                 \
     .family = #base,                                                                              \
     .version = (since),                                                                           \
     .flags = (with)},
#define ROCM_HOOK(vendor, function, around)                                                        \
    {.name = #function,                                                                            \
     .linked_entry = (void *)(function),                                                           \
     .vendor_entry = (void *)vendor_##function,                                                    \
     .backend = (vendor),                                                                          \
     .hidden_from_dlsym = HIDDEN_##around,                                                         \
     .sites = &function##_sites},
#define HIP_HOOK(function, around, ...) ROCM_HOOK(IPCCACHE_BACKEND_HIP, function, around)
#define HSA_HOOK(function, around, ...) ROCM_HOOK(IPCCACHE_BACKEND_HSA, function, around)
struct hook hooks[] = {WRAPPERS(CUDA_HOOK, HIP_HOOK, HSA_HOOK){.name = NULL}};
