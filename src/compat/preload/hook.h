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

/* What has been learnt about each of some addresses of code. An entry never changes. */
enum {
    HOOK_SITES = 64
};
struct hook_sites {
    struct hook_site {
        const void *_Atomic address;
        void *_Atomic answer;
    } sites[HOOK_SITES];
};
/* What `learn`, which never gives NULL, says of the address. It is asked once while there is room.
 */
void *hook_recall(struct hook_sites *sites, const void *address,
                  void *(*learn)(const void *address, const void *arg), const void *arg);

struct hook {
    const char *name;
    /* A call must end where it would have without us, so the wrapper has an entry for each function
     * that it may stand in front of. */
    void *linked_entry; /* our exported symbol; forwards to `next` */
    void *vendor_entry; /* forwards to `vendor` */
    void *given_entry;  /* forwards to `given` */
    ipccache_backend_t backend;
    /* HIP or ROCr is not in the global scope, so each plug-in may have brought a copy of its own.
     */
    atomic_bool by_caller;
    bool hidden_from_dlsym; /* see dlsym.c */
    bool frees;             /* it can free memory from CUDA's cuMemAlloc */
    /* How cuGetProcAddress is asked for it: the first version with this signature, a name, and the
     * flags that select it. */
    int version;
    const char *family;
    uint64_t flags;
    /* Found on first use. `next` is what the program would have been linked to: another tool's
     * wrapper, or else `vendor`. */
    void *_Atomic vendor, *_Atomic next;
    void *_Atomic given;      /* by cuGetProcAddress, which may be another tool's */
    struct hook_sites *sites; /* for ROCm: where each caller's calls go */
};

/* Ends with a NULL name. Within a family, the newest and most specific comes first. */
extern struct hook hooks[];

/* A function of the vendor's library, or NULL. Never loads the library. */
void *hook_vendor_function(ipccache_backend_t backend, const char *name);
/* A function of the loaded library at `path`, or of its dependencies; else NULL. */
void *hook_function_under(const char *path, const char *name);
/* The same for the library that holds `address`. */
void *hook_function_beside(const void *address, const char *name);
/* The same for the libraries whose names start with `prefix`, which count from 0. */
void *hook_function_of_copy(const char *prefix, unsigned copy, const char *name);
bool hook_is_named(const char *path, const char *prefix);
/* Fills in `vendor` and `next`; false if there is nothing to forward to. */
bool hook_resolve(struct hook *hook);
/* For a resolved hook: the function that the code at `caller` would have called. */
void *hook_target(struct hook *hook, const void *caller);
/* For a resolved hook: what to hand out in place of `vendor`. Where it can, that is the entry which
 * linked calls use too, so that a tool which patches it sees all calls. */
static inline void *hook_entry_for_vendor(const struct hook *hook)
{
    return hook->next == hook->vendor && !hook->by_caller ? hook->linked_entry : hook->vendor_entry;
}
/* A function of the same copy of HIP as `function`, or NULL. */
void *hook_sibling(const void *function, const char *name);

/* hip_copies.c. Learns all that the HSA wrappers need for the calls of each loaded copy of HIP. */
void hip_copies_note(void);
/* The first byte of the noted copy that holds `address`; else NULL. */
const void *hip_copy_at(const void *address);

/* frees.c. The code at `caller` is asking dlsym for a hook that `frees`. */
void frees_note_lookup(const char *name, const void *caller);
/* The program has released that device's primary context, which may have freed its memory. */
void frees_note_release(int device);

/* Only MPICH and its descendants define it. */
#define HOOK_MPICH_SYMBOL "MPIR_Dup_fn"

/* callers.c. Whether the code at that return address is, or was called by, an MPI runtime whose own
 * cache is off. */
bool caller_is_runtime(const void *caller);
/* Whether it is HIP, whose calls of ROCr are part of its own. */
bool caller_is_hip(const void *caller);
/* ucx_rocm.c. Whether this library has turned the cache of UCX's rocm_ipc off. */
extern atomic_bool ucx_rocm_cache_is_off;

#define HOOK_HIP_PREFIX "libamdhip64"
/* For a function of UCX's that we stand in for: the one that the code at `caller` would have
 * called, or NULL. */
void *hook_ucx_function(struct hook_sites *sites, const void *caller, const char *name);

typedef void *(*dlsym_fn)(void *library, const char *name);
/* The dlsym that the program would have had. */
EARLY dlsym_fn next_dlsym(void);

#endif
