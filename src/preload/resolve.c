/* Finding the functions that the wrappers forward to. */
#include "hook.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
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
    next = (dlsym_fn)libc_dlsym(RTLD_NEXT, "dlsym");
    atomic_store_explicit(&known, next, memory_order_relaxed);
    return next;
}

static bool is_hip(const char *path)
{
    static const char prefix[] = "libamdhip64"; /* Python wheels add a hash */
    return strncmp(basename(path), prefix, sizeof(prefix) - 1) == 0;
}

struct search {
    unsigned skip;
    char path[PATH_MAX];
};

static int find_hip(struct dl_phdr_info *info, size_t size, void *arg)
{
    (void)size;
    struct search *search = arg;
    return is_hip(info->dlpi_name) && search->skip-- == 0 &&
           snprintf(search->path, sizeof(search->path), "%s", info->dlpi_name) > 0;
}

/* In the library or its dependencies. It is never closed, so that the pointers we keep stay valid.
 */
static void *function_under(const char *path, const char *name)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return library ? next_dlsym()(library, name) : NULL;
}

/* Copies of HIP count from 0, in the order of loading. */
static void *function_of_copy(unsigned copy, const char *name)
{
    struct search search = {.skip = copy};
    return dl_iterate_phdr(find_hip, &search) ? function_under(search.path, name) : NULL;
}

void *hook_vendor_function(ipccache_backend_t backend, const char *name)
{
    return backend == IPCCACHE_BACKEND_CUDA ? function_under("libcuda.so.1", name)
                                            : function_of_copy(0, name);
}

static bool lies_in_hip(const void *function)
{
    Dl_info info;
    return function && dladdr(function, &info) && is_hip(info.dli_fname);
}

bool hook_resolve(struct hook *hook)
{
    if (hook->next)
        return true;
    /* RTLD_NEXT alone would miss a runtime that came in with a plug-in or a Python module. */
    void *next = next_dlsym()(RTLD_NEXT, hook->name);
    void *vendor = lies_in_hip(next) ? next : hook_vendor_function(hook->backend, hook->name);
    (void)dlerror(); /* Our misses are not the program's. */
    if (!vendor && !next)
        return false;
    hook->by_caller = !next && hook->backend == IPCCACHE_BACKEND_HIP;
    hook->vendor = vendor ? vendor : next;
    hook->next = next ? next : vendor;
    return true;
}

/* What the loader would have bound the calling object to: the copy among its own dependencies. */
static void *function_for(const void *caller, const char *name)
{
    Dl_info info;
    void *function = dladdr(caller, &info) ? function_under(info.dli_fname, name) : NULL;
    (void)dlerror();
    return lies_in_hip(function) ? function : NULL;
}

/* After a tail call the caller is unknown, so the copy that this thread has used is taken. Asking
 * for a stream's device starts no copy, and fails in one that the thread has not used. */
static void *function_in_use(const char *name)
{
    int (*stream_device)(void *);
    for (unsigned copy = 0;
         (stream_device = (int (*)(void *))function_of_copy(copy, "hipGetStreamDeviceId")) != NULL;
         copy++)
        if (stream_device(NULL) >= 0)
            return function_of_copy(copy, name);
    return NULL;
}

#define UNKNOWN_CALLER ((void *)1)

/* An entry is written once, and never changes: function_under() keeps its caller loaded. */
void *hook_target(struct hook *hook, const void *caller)
{
    if (!hook->by_caller)
        return hook->next;
    struct hook_site *site = NULL;
    for (size_t i = 0; i < HOOK_SITES && !site; i++) {
        struct hook_site *at = &hook->sites[((uintptr_t)caller + i) % HOOK_SITES];
        const void *known = at->caller;
        if ((!known && atomic_compare_exchange_strong(&at->caller, &known, caller)) ||
            known == caller)
            site = at;
    }
    void *function = site ? site->function : NULL;
    if (!function) {
        function = function_for(caller, hook->name);
        function = function ? function : UNKNOWN_CALLER;
        if (site)
            site->function = function;
    }
    if (function != UNKNOWN_CALLER)
        return function;
    struct search second_copy;
    second_copy.skip = 1;
    function = !hook->looked_up && dl_iterate_phdr(find_hip, &second_copy)
                   ? function_in_use(hook->name)
                   : NULL;
    return function ? function : hook->next;
}

void *hook_sibling(const void *function, const char *name)
{
    void *sibling = function_for(function, name);
    return sibling ? sibling : hook_vendor_function(IPCCACHE_BACKEND_HIP, name);
}
