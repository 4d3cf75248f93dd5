/* A vendor kit: what tests do with a vendor directly, beyond tools/backend/tools.h. */
#ifndef CONFORMANCE_KIT_H
#define CONFORMANCE_KIT_H

#include "tools/backend/tools.h"

#include <stdbool.h>

/* What a target can do, and the reason given for skipping a test that needs it. */
#define CAPABILITIES(X)                                                                            \
    /* Found by the harness. */                                                                    \
    X(GPU, "the host back end has no vendor")                                                      \
    X(HOST, "it is about the host back end, or the same for every vendor")                         \
    X(DOUBLE, "it needs a double's control interface")                                             \
    X(TWO_DEVICES, "it needs two devices")                                                         \
    X(RAW_IPC, "the vendor's handle does not open in another process unaided")                     \
    /* Given by the kit. */                                                                        \
    X(HIP, "it is about HIP alone")                                                                \
    X(UNTRACKED, "a handle needs its owner's help to open")                                        \
    X(UNIQUE_HANDLES, "a handle's bytes can repeat, so it is kept idle only when tracked")         \
    X(EQUAL_PIDS, "the driver tells processes apart by pid")                                       \
    X(NO_PTRACE, "the driver itself needs the right to trace")                                     \
    X(OVERLAP_REFUSED, "the driver maps over freed memory that is still mapped")                   \
    X(CONTEXTS, "the vendor has no current context")                                               \
    X(RESET, "a device cannot be reset")                                                           \
    X(STREAMS, "there are no streams")                                                             \
    X(KERNELS, "the kit has no kernels")                                                           \
    X(COUNTERS, "streams cannot use a fence")                                                      \
    X(CAPTURE, "there is no graph capture")                                                        \
    X(VMM, "VMM memory cannot be shared")                                                          \
    X(PRIVATE_VMM, "no VMM memory is unshareable for want of a handle type")                       \
    X(FABRIC, "fabric handles cannot be made")                                                     \
    X(POOLS, "stream-ordered pools cannot be shared")                                              \
    X(POOL_KIND, "pool memory is not a kind of its own")                                           \
    X(PEER_CHOICE, "every peer can reach an ordinary mapping")                                     \
    X(CUDA, "it is about CUDA alone")                                                              \
    X(MANAGED, "there is no managed memory")

enum {
#define X(name, reason) CAP_BIT_##name,
    CAPABILITIES(X)
#undef X
};
enum {
#define X(name, reason) CAP_##name = 1 << CAP_BIT_##name,
    CAPABILITIES(X)
#undef X
};

enum memory_kind {
    MEMORY_DEVICE, /* the back end's ordinary allocation */
    MEMORY_HOST,   /* ipccache_host_alloc */
    MEMORY_PLAIN,  /* malloc */
    /* The kit's alloc(). */
    MEMORY_PINNED,
    MEMORY_MANAGED,
    MEMORY_POOL, /* from a pool with a handle type */
    MEMORY_POOL_FABRIC,
    MEMORY_DEFAULT_POOL,
    /* The kit's vmm_map(), by handle type. */
    MEMORY_VMM,
    MEMORY_VMM_PRIVATE,
    MEMORY_VMM_FABRIC
};

enum {
    VMM_CHUNK = 2 << 20 /* a multiple of every vendor's granularity */
};

/* A call that gives an int gives 0, or the vendor's own error code. A call may be NULL where the
 * kit lacks the capability. */
struct kit {
    const char *name;
    ipccache_backend_t backend;
    const char *visible_devices; /* the variable that picks and orders devices, as "1,0" */
    /* For a double's control interface: the names of the calls that open and close a native
     * handle, and a code from the open that closing other mappings would not cure. */
    const char *open_call, *close_call;
    int open_failure;
    const char *pool_import_call; /* the call that imports a pool */
    /* Once in each process, with device 0 current. Gives the kit's capabilities. */
    unsigned (*start)(void);
    /* Optional. Gives the capabilities that take an allocation to find. Runs once, in its own
     * process. */
    unsigned (*probe)(void);

    /* Both are complete on return. */
    int (*alloc)(void **ptr, size_t size, enum memory_kind kind);
    int (*free)(void *ptr, enum memory_kind kind);
    int (*pool_destroy)(void); /* the next MEMORY_POOL allocation makes a new one */
    int (*vmm_reserve)(void **ptr, size_t size);
    int (*vmm_unreserve)(void *ptr, size_t size);
    /* Makes one chunk, maps it at ptr and opens it to the current device; unmapping frees it. */
    int (*vmm_map)(void *ptr, size_t size, enum memory_kind kind);
    int (*vmm_unmap)(void *ptr, size_t size);
    /* Writes a chunk's or a pool's fd or fabric handle, and for a pool the pointer's data. */
    int (*export_shareable)(void *ptr, enum memory_kind kind, int *fd, void *fabric_handle,
                            void *pointer_data);

    /* A value that changes with the thread's current context or device. */
    uintptr_t (*current)(void);
    /* Resets the current device, and leaves it current and usable. */
    int (*reset)(void);
    /* Makes a further context of the current device current; destroying it goes back. */
    int (*context_create)(void);
    int (*context_destroy)(void);

    /* The stream does not synchronise with the default stream. */
    int (*stream_create)(void **stream);
    int (*stream_destroy)(void *stream);
    int (*stream_sync)(void *stream);
    bool (*stream_busy)(void *stream);
    int (*copy_async)(void *dst, const void *src, size_t size, void *stream);

    /* `flag` is four bytes of device memory. */
    int (*launch_spin)(void *stream, unsigned ms);
    int (*launch_wait)(void *stream, void *flag); /* runs until it is not 0 */
    int (*launch_set)(void *stream, void *flag);

    /* In the strictest mode. The end fails if the capture was invalidated, and drops the graph. */
    int (*capture_begin)(void *stream);
    int (*capture_end)(void *stream);
};

/* Carries what probe() found to the processes of each test. */
#define KIT_PROBED_VARIABLE "CONFORMANCE_PROBED"

extern const struct kit *kit;
extern const struct backend_tools *tools;

/* Sets `kit` and `tools`; false for a name that no kit has. */
bool kit_choose(const char *name);
/* Starts the vendor and makes device 0 current. Gives the runtime's version; with no device, ends
 * the process as skipped. */
const char *kit_start(void);
unsigned kit_capabilities(void);
bool kit_has(unsigned capabilities);
/* Why a test with these needs is skipped on a target that has `capabilities`; else NULL. */
const char *kit_lack(unsigned needs, unsigned capabilities);

#endif
