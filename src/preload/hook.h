/* A vendor's function that the preload library stands in for, and how the real one is found. */
#ifndef IPCCACHE_PRELOAD_HOOK_H
#define IPCCACHE_PRELOAD_HOOK_H

#include <ipccache.h>
#include <stdatomic.h>
#include <stdbool.h>

/* For code that dlsym reaches. Sanitizers and allocators call dlsym while they set themselves up,
 * so it is not instrumented, and calls nothing that they replace. */
#if defined(__clang__)
#define EARLY                                                                                      \
    __attribute__((no_sanitize("address", "undefined"), disable_sanitizer_instrumentation))
#else
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#endif

enum {
    HOOK_SITES = 64
};

/* Where the calls from one return address go. */
struct hook_site {
    const void *_Atomic caller;
    void *_Atomic function;
};

struct hook {
    const char *name;
    void *wrapper;
    ipccache_backend_t backend;
    /* How cuGetProcAddress is asked for it: the first version with this signature, a name, and the
     * flags that select it. */
    int version;
    const char *family;
    uint64_t flags;
    /* Found on first use. `next` is what the program would have been linked to: another tool's
     * wrapper, or else `vendor`. */
    void *_Atomic vendor, *_Atomic next;
    /* HIP is not in the global scope, so each plug-in may have brought a copy of its own. */
    atomic_bool by_caller;
    atomic_bool looked_up;   /* dlsym has given the wrapper in place of `vendor` */
    struct hook_site *sites; /* HOOK_SITES of them, for HIP */
};

/* Ends with a NULL name. Within a family, the newest and most specific comes first. */
extern struct hook hooks[];

/* A function of the vendor's library, or NULL. Never loads the library. */
void *hook_vendor_function(ipccache_backend_t backend, const char *name);
/* Fills in `vendor` and `next`; false if there is nothing to forward to. */
bool hook_resolve(struct hook *hook);
/* For a resolved hook: the function that the code at `caller` would have called. */
void *hook_target(struct hook *hook, const void *caller);
/* A function of the same copy of HIP as `function`, or NULL. */
void *hook_sibling(const void *function, const char *name);

typedef void *(*dlsym_fn)(void *library, const char *name);
/* The dlsym that the program would have had. */
EARLY dlsym_fn next_dlsym(void);

#endif
