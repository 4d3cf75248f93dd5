/* Finding the functions that the wrappers forward to. */
#include "hook.h"

#include <dlfcn.h>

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

void *hook_vendor_function(ipccache_backend_t backend, const char *name)
{
    static const char *const cuda[] = {"libcuda.so.1", NULL};
    static const char *const hip[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                      "libamdhip64.so", NULL};
    for (const char *const *soname = backend == IPCCACHE_BACKEND_CUDA ? cuda : hip; *soname;
         soname++) {
        /* Never closed, so that the pointers we keep stay valid. */
        void *library = dlopen(*soname, RTLD_LAZY | RTLD_NOLOAD);
        if (library)
            return next_dlsym()(library, name);
    }
    return NULL;
}

bool hook_resolve(struct hook *hook)
{
    if (hook->next)
        return true;
    /* RTLD_NEXT alone would miss a runtime that came in with a plug-in or a Python module. */
    void *vendor = hook_vendor_function(hook->backend, hook->name);
    void *next = next_dlsym()(RTLD_NEXT, hook->name);
    (void)dlerror(); /* Our misses are not the program's. */
    if (!vendor && !next)
        return false;
    hook->vendor = vendor ? vendor : next;
    hook->next = next ? next : vendor;
    return true;
}
