/* Finding the functions that the wrappers forward to. */
#include "compat/private.h"
#include "hook.h"

#include <dlfcn.h>
#include <string.h>

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

EARLY dlsym_fn next_dlsym(void)
{
    static _Atomic dlsym_fn known;
    dlsym_fn next = atomic_load_explicit(&known, memory_order_relaxed);
    if (next)
        return next;
    /* Asking by version gets past our own dlsym; asking again finds another tool's, if any. */
    dlsym_fn libc_dlsym = (dlsym_fn)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    /* Nothing comes after this library if the C library itself was preloaded first. */
    next = libc_dlsym ? (dlsym_fn)libc_dlsym(RTLD_NEXT, "dlsym")
                      : (dlsym_fn)dlvsym(RTLD_DEFAULT, "dlsym", FIRST_GLIBC);
    atomic_store_explicit(&known, next, memory_order_relaxed);
    return next;
}

static const char *library_prefix(ipccache_backend_t backend)
{
    if (backend == IPCCACHE_BACKEND_CUDA)
        return "libcuda.so";
    return backend == IPCCACHE_BACKEND_HIP ? HOOK_HIP_PREFIX : "libhsa-runtime64";
}

/* By its start, since Python wheels add a hash. */
bool hook_is_named(const char *path, const char *prefix)
{
    return strncmp(basename(path), prefix, strlen(prefix)) == 0;
}

static void *hook_function_in(void *library, const char *name)
{
    void *function = library ? next_dlsym()(library, name) : NULL;
    (void)dlerror(); /* Our misses are not the program's. */
    return function;
}

/* The library is never closed, so that the pointers we keep stay valid. */
void *hook_function_under(const char *path, const char *name)
{
    return hook_function_in(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), name);
}

void *hook_function_beside(const void *address, const char *name)
{
    Dl_info info;
    return dladdr(address, &info) ? hook_function_under(info.dli_fname, name) : NULL;
}

void *hook_function_of_copy(const char *prefix, unsigned copy, const char *name)
{
    return hook_function_in(ipccache_private_find_library(prefix, copy), name);
}

void *hook_vendor_function(ipccache_backend_t backend, const char *name)
{
    return hook_function_of_copy(library_prefix(backend), 0, name);
}

/* A process may have several copies of HIP and of ROCr. */
static bool lies_in_a_copy(ipccache_backend_t backend, const void *function)
{
    Dl_info info;
    return backend != IPCCACHE_BACKEND_CUDA && function && dladdr(function, &info) &&
           hook_is_named(info.dli_fname, library_prefix(backend));
}

bool hook_resolve(struct hook *hook)
{
    if (hook->next)
        return true;
    /* RTLD_NEXT alone would miss a runtime that came in with a plug-in or a Python module. */
    void *next = next_dlsym()(RTLD_NEXT, hook->name);
    void *vendor = lies_in_a_copy(hook->backend, next)
                       ? next
                       : hook_vendor_function(hook->backend, hook->name);
    (void)dlerror(); /* Our misses are not the program's. */
    if (!vendor && !next)
        return false;
    hook->by_caller = !next && hook->backend != IPCCACHE_BACKEND_CUDA;
    hook->vendor = vendor ? vendor : next;
    hook->next = next ? next : vendor;
    return true;
}

/* What the loader would have bound the calling object to: the copy among its own dependencies. */
static void *function_for(ipccache_backend_t backend, const void *caller, const char *name)
{
    void *function = hook_function_beside(caller, name);
    return lies_in_a_copy(backend, function) ? function : NULL;
}

/* After a tail call the caller is unknown, so the copy that this thread has used is taken. Asking
 * for a stream's device starts no copy, and fails in one that the thread has not used. */
static void *function_in_use(const char *name)
{
    int (*stream_device)(void *);
    for (unsigned copy = 0; (stream_device = (int (*)(void *))hook_function_of_copy(
                                 HOOK_HIP_PREFIX, copy, "hipGetStreamDeviceId")) != NULL;
         copy++)
        if (stream_device(NULL) >= 0)
            return hook_function_of_copy(HOOK_HIP_PREFIX, copy, name);
    return NULL;
}

void *hook_recall(struct hook_sites *sites, const void *address,
                  void *(*learn)(const void *address, const void *arg), const void *arg)
{
    struct hook_site *site = NULL;
    for (size_t i = 0; i < HOOK_SITES && !site; i++) {
        struct hook_site *at = &sites->sites[((uintptr_t)address + i) % HOOK_SITES];
        const void *known = at->address;
        if ((!known && atomic_compare_exchange_strong(&at->address, &known, address)) ||
            known == address)
            site = at;
    }
    void *answer = site ? site->answer : NULL;
    if (!answer) {
        answer = learn(address, arg);
        if (site)
            site->answer = answer;
    }
    return answer;
}

#define UNKNOWN_CALLER ((void *)1)

static void *learn_target(const void *caller, const void *arg)
{
    const struct hook *hook = arg;
    void *function = function_for(hook->backend, caller, hook->name);
    return function ? function : UNKNOWN_CALLER;
}

void *hook_target(struct hook *hook, const void *caller)
{
    if (!hook->by_caller)
        return hook->next;
    const void *hip = hip_copy_at(caller); /* All of its calls share one answer. */
    void *function = hook_recall(hook->sites, hip ? hip : caller, learn_target, hook);
    if (function != UNKNOWN_CALLER)
        return function;
    bool ambiguous =
        hook->backend == IPCCACHE_BACKEND_HIP && ipccache_private_find_library(HOOK_HIP_PREFIX, 1);
    function = ambiguous ? function_in_use(hook->name) : NULL;
    return function ? function : hook->next;
}

void *hook_sibling(const void *function, const char *name)
{
    void *sibling = function_for(IPCCACHE_BACKEND_HIP, function, name);
    return sibling ? sibling : hook_vendor_function(IPCCACHE_BACKEND_HIP, name);
}

#define NOT_FOUND ((void *)1)

/* After a tail call the caller may lie outside UCX. The copy of UCX that was found last is used
 * then. */
static void *learn_ucx_function(const void *caller, const void *name)
{
    static const void *_Atomic last;
    void *real = next_dlsym()(RTLD_NEXT, name);
    (void)dlerror();
    real = real ? real : hook_function_beside(caller, name);
    real = real || !last ? real : hook_function_beside(last, name);
    if (real)
        last = real;
    return real ? real : NOT_FOUND;
}

void *hook_ucx_function(struct hook_sites *sites, const void *caller, const char *name)
{
    void *real = hook_recall(sites, caller, learn_ucx_function, name);
    return real == NOT_FOUND ? NULL : real;
}
