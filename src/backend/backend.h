/* The one interface to a vendor. Nothing above it knows which vendor it is talking to.
 *
 * Every operation is thread-safe, is called with no library lock held, and leaves the thread's
 * current context, device and last error as they were. A failure is reported through base/error.h.
 * An operation marked optional may be NULL. */
#ifndef IPCCACHE_BACKEND_H
#define IPCCACHE_BACKEND_H

#include "base/compiler.h"

#include <ipccache/vendor.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    BACKEND_COUNT = 4,        /* values of ipccache_backend_t */
    BACKEND_MAX_DEVICES = 64, /* ordinals are below this */
    BACKEND_UUID_SIZE = 16,
    BACKEND_HANDLE_WORDS = IPCCACHE_HANDLE_SIZE / 8,
    BACKEND_HANDLE_MAX = 160, /* what fits in a descriptor */
    BACKEND_PART_DATA = 64,
};

/* ---- The owner's side ---- */

#define BACKEND_ID_UNKNOWN UINT64_MAX

/* One allocation; for VMM, one chunk. */
struct backend_memory {
    char *base;
    size_t size;
    uint64_t id;        /* what identify() gives for any address in it; never 0 */
    const char *remedy; /* static text if it cannot be shared: why, and what would work */
    int device;
    ipccache_kind_t kind;
};

/* What the owner publishes about an allocation, or about a run of VMM chunks. */
struct backend_share {
    /* For KIND_DEVICE and KIND_HOST the 64-byte native handle of the base; else free-form. It
     * travels in descriptors, so its layout is a released format. Zeroed before share(). */
    unsigned char handle[BACKEND_HANDLE_MAX];
    size_t handle_size;  /* a multiple of 8 */
    bool self_contained; /* open() needs no part from the owner */
    void *state;         /* the back end's own, until unshare() */
};

/* What a holder needs from the owner for one allocation or chunk. */
struct backend_part {
    uint64_t size;
    int fd;                                /* or -1 */
    unsigned char data[BACKEND_PART_DATA]; /* free-form; a released format */
};

/* ---- The holder's side ---- */

/* Where mappings are made: a context, or a device where the vendor has no contexts. */
struct backend_place {
    int device;
    void *context;
    uint64_t token; /* what current() gives while it is current. A new token for the same device
                     * and context means that the context was reset and its mappings are lost. A hit
                     * compares only the low 31 bits. */
};

/* Hands open() the owner's parts in address order; their sizes add up to the request's size. */
struct backend_source {
    /* May wait for the owner. part->fd stays the source's, and is open until the next call or until
     * open() returns. On failure (IPCCACHE_ERR_AGAIN too) open() undoes its work and returns the
     * same status, adding no error text. */
    ipccache_status_t (*next)(struct backend_source *source, struct backend_part *part);
};

/* try_acquire leaves a wait for the owner to a library thread, and its caller comes back later. */
enum backend_stage {
    BACKEND_STAGE_WHOLE,
    /* In that thread. open() may keep what it needs from the owner, and give IPCCACHE_ERR_AGAIN
     * with no error text, to have the rest done by the caller. */
    BACKEND_STAGE_AHEAD,
    BACKEND_STAGE_REST, /* in that caller, if the owner was asked ahead */
};

struct backend_request {
    const struct backend_place *place;
    ipccache_kind_t kind;
    const unsigned char *handle; /* unmasked, and not to be trusted */
    size_t handle_size;
    size_t size;                   /* 0 if unknown: a native handle */
    const unsigned char *uuid;     /* the owner's device; NULL if unknown */
    uint64_t owner;                /* the owner's identity; 0 if unknown */
    int owner_pid;                 /* in this process's namespace; 0 if unknown */
    struct backend_source *source; /* NULL without a link to the owner */
    bool device_has_part;          /* the source has a part for KIND_DEVICE too; not so with 1.0 */
    enum backend_stage stage;
};

/* What it would cost a program that has closed a mapping if the cache kept it. */
enum backend_idling {
    BACKEND_IDLE_PINS,      /* only the memory, once its owner frees it */
    BACKEND_IDLE_OBSTRUCTS, /* the driver may also refuse a later open because of it */
    BACKEND_IDLE_FREE,      /* nothing: the vendor's own close never gives the memory back */
};

struct backend_mapping {
    char *base; /* the allocation's first byte */
    size_t size;
    bool close_waits;     /* closing may wait for the GPU, so it gets that device's own thread */
    bool close_in_caller; /* closing is quick, and safer in the thread that releases it */
    bool left_over;       /* by a failed open; `size` bytes are pinned */
    enum backend_idling idling;
    uint64_t state[4]; /* the back end's own */
};

/* What might cure a failed open. */
enum backend_refusal {
    BACKEND_REFUSED_FINAL,   /* nothing */
    BACKEND_REFUSED_OWNER,   /* closing other mappings of the same owner's memory */
    BACKEND_REFUSED_FULL,    /* closing any mapping */
    BACKEND_REFUSED_UNCLEAR, /* the code may mean FULL, or just a bad handle */
};

/* How a close ended. The numbers travel in messages. */
enum backend_closure {
    BACKEND_CLOSED,
    BACKEND_LOST, /* it had gone with its context, or was never open */
    /* With these the memory is still pinned. */
    BACKEND_CLOSE_FAILED,   /* close() is called again later, on the same struct */
    BACKEND_CLOSE_DEFERRED, /* likewise: the runtime has taken the close, but not carried it out */
    BACKEND_CLOSE_LEAKED,   /* the runtime keeps the memory for as long as the process lives */
};

/* What came of asking for a helper context. */
enum backend_helper {
    BACKEND_HELPER_MADE,
    BACKEND_HELPER_NO_ROOM,
    BACKEND_HELPER_NEEDLESS, /* the place's context has gone, and its mappings with it */
};

/* What a native handle's bytes say. */
struct backend_traits {
    bool self_contained; /* as in struct backend_share */
    bool may_repeat;     /* the same bytes can later name other memory; in doubt, true */
    bool maps_anew;      /* repeated bytes open the new memory, even while the old is mapped */
    uint64_t owner;      /* the owner's identity, in the rare handle that has it; else left 0 */
};

struct backend {
    ipccache_backend_t id;
    const char *name;

    /* Binds to the vendor's library if the program has loaded and started it; never does either
     * itself. Else NO_BACKEND, with the reason. Called, one thread at a time, until it succeeds,
     * and before any other operation but add_context(). Must be quick when it fails again. */
    ipccache_status_t (*probe)(void);
    /* Optional. In a forked child: forget everything, and call no driver. */
    void (*after_fork)(void);
    /* Optional. How long exit waits for the operations under way, in place of a second. */
    uint64_t (*exit_patience)(void);
    /* Optional. At exit, ahead of the vendor's own handlers. Other operations may still be under
     * way if `calls_remain`; none starts later. */
    void (*before_exit)(bool calls_remain);

    /* Devices. */
    int (*device_count)(void);
    ipccache_status_t (*device_uuid)(int device, unsigned char uuid[BACKEND_UUID_SIZE]);
    /* On every hit for the current device, so nothing but the vendor's own query. 0 if no context
     * is current. Optional where the current device never changes. */
    uint64_t (*current)(void);
    /* device may be IPCCACHE_CURRENT_DEVICE. */
    ipccache_status_t (*place)(int device, struct backend_place *place);
    /* Optional. The free memory of the place's device, or with NULL of the current one. False, with
     * no error set, if the driver cannot say. */
    bool (*free_bytes)(const struct backend_place *place, size_t *bytes);
    /* Optional, for a vendor whose contexts cannot be found by asking. There is at least one
     * device, and no handle is NULL. */
    ipccache_status_t (*add_context)(void *context, void *const *devices, unsigned count,
                                     int *first_device);
    /* Returns once no other operation is using the context. */
    ipccache_status_t (*remove_context)(void *context);

    /* Owner. query() gives the id 0 for memory that is not this back end's, pinned host memory
     * included, and fails if the driver cannot say. It has no side effect. */
    ipccache_status_t (*query)(const void *ptr, struct backend_memory *memory);
    /* On every repeated export and in the free watch: one driver query, with any context current
     * or none. 0 if nothing of this back end's is there, BACKEND_ID_UNKNOWN if the driver cannot
     * say. Never waits for the GPU. */
    uint64_t (*identify)(const void *ptr);
    /* Optional, where it is quicker than identify() on each: whether all these chunks are intact.
     */
    bool (*identify_chunks)(const struct backend_memory *parts, size_t count);
    /* count is above 1 only for VMM. */
    ipccache_status_t (*share)(const struct backend_memory *parts, size_t count,
                               struct backend_share *share);
    /* Optional. Once the export has ended and no holder is left. memory may be freed by then. */
    void (*unshare)(const struct backend_memory *memory, struct backend_share *share);
    /* Optional if every share is self-contained. On the service thread, so it never waits for the
     * GPU. part->fd is a new close-on-exec descriptor that the caller closes. STALE if the address
     * no longer holds that allocation. */
    ipccache_status_t (*share_part)(const struct backend_memory *memory,
                                    const struct backend_share *share, struct backend_part *part);

    /* Holder. The mask clears the bytes of a native handle that are undefined or that differ
     * between views of one allocation. Fixed once probe() has succeeded. */
    const uint64_t *handle_mask; /* BACKEND_HANDLE_WORDS words; NULL if every byte counts */
    /* INVALID or UNSUPPORTED, with the cause, for bytes that must not reach the driver. */
    ipccache_status_t (*inspect)(const unsigned char *handle, struct backend_traits *traits);
    /* *mapping is zeroed and *refusal is FINAL on entry. Any context may be current, or none.
     * A failure that could not undo all its work sets mapping->left_over, and close() gets it
     * later. */
    ipccache_status_t (*open)(const struct backend_request *request,
                              struct backend_mapping *mapping, enum backend_refusal *refusal);
    /* In the background it must not hold up the program's launches. If it leaves the memory
     * pinned, it sets the error to the cause. */
    enum backend_closure (*close)(const struct backend_place *place, ipccache_kind_t kind,
                                  struct backend_mapping *mapping, bool background);
    /* Optional. Whether this thread is in a stream's callback, where the driver closes nothing. */
    bool (*in_callback)(void);
    /* Optional, all three or none: for a vendor whose background closes hold up launches unless the
     * device has a helper context, which takes helper_bytes of its memory. Only that device's
     * closing thread calls the two. Destroying may wait for the GPU. */
    size_t helper_bytes;
    enum backend_helper (*helper_create)(const struct backend_place *place);
    void (*helper_destroy)(int device);
    /* Optional. Drops what is cached about an owner's memory apart from mappings (imported pools):
     * now if unused, else with its last mapping. owner 0 drops all that is unused. Never waits for
     * the GPU. Unless it may wait for other threads' driver calls, it finishes after it returns. */
    void (*forget)(uint64_t owner, bool may_wait);

    /* Optional. Peer access: first the pair of devices (ACCESS if there is no path), then each
     * mapping acquired on `device`; disabling goes in the other order. Never called for a pair that
     * is in that state already. */
    ipccache_status_t (*peer_devices)(int device, int peer, bool enable);
    ipccache_status_t (*peer_mapping)(const struct backend_place *place, ipccache_kind_t kind,
                                      struct backend_mapping *mapping, int peer, bool enable);

    /* Streams; optional for a back end without them. `stream` is the caller's: NULL is the default
     * stream of the current context or, if none is current, of `place`, which may be NULL.
     * Each gives UNSUPPORTED, having done nothing, on a stream that is being captured. */
    /* Between any two pointers. With IPCCACHE_SYNC it is complete on return. */
    ipccache_status_t (*copy)(const struct backend_place *place, void *dst, const void *src,
                              size_t size, void *stream);
    ipccache_status_t (*stream_wait)(const struct backend_place *place, void *stream);
    /* Marks the stream's work so far, without blocking it or the caller. */
    ipccache_status_t (*stream_mark)(const struct backend_place *place, void *stream, void **mark);
    /* Optional. Moves a mark to the end of the stream's work, if that is the very stream that it is
     * in. Else false, having done nothing and set no error. */
    bool (*mark_move)(const struct backend_place *place, void *stream, void *mark);
    /* From any thread, without breaking a capture. When it gives true the mark is gone. */
    bool (*mark_reached)(void *mark);

    /* Optional. A synchronous copy by the CPU between host and device memory. False, having copied
     * nothing and set no error, if the vendor's copy has to do it. */
    bool (*short_copy)(void *dst, const void *src, size_t size);
    /* Optional. Drops what short_copy() keeps for memory that has been freed. Called from the
     * service thread every few dozen ms after a short_copy(), for as long as it gives true. */
    bool (*short_copy_sweep)(void);

    /* Optional, for calls that stand in for the vendor's get, open and close. Each is given the
     * vendor's function that the program meant to call. */
    /* Before probe() has succeeded: starts the runtime, as that function is about to. */
    void (*start)(const void *function);
    /* False if the function is of another copy of the vendor's library than probe() chose. */
    bool (*owns)(const void *function);
    /* Calls it, with whatever share() does to keep the memory from leaking. */
    int (*get)(ipccache_vendor_get_fn function, void *handle, void *ptr);

    /* Optional, all three or none: what it takes to stand in for the vendor's own open and close.
     * Without them the driver must count the opens of a mapping, and is given every call. */
    /* False if the vendor's open would refuse the flags, or the handle as this process's own. */
    bool (*open_allowed)(const unsigned char *handle, unsigned flags);
    /* The mapping that the vendor's close would take ptr for; else NULL. */
    void *(*close_base)(void *ptr);
    /* Waits for the work that the vendor's close of a mapping on `device` would, and no more. */
    void (*close_wait)(int device);
};

extern const struct backend backend_host;
/* Set once the program has promised to trim before each reset of a device. */
extern HIDDEN atomic_bool backend_resets_announced;

/* The process's GPU back end, chosen by IPCCACHE_BACKEND on first success and then fixed. NULL if
 * there is none (yet); sets no error. */
const struct backend *backend_gpu(void);
/* The same, with NO_BACKEND and the reason if there is none. */
ipccache_status_t backend_need_gpu(const struct backend **backend);
/* The same if it has been chosen already; never probes. */
static inline const struct backend *backend_chosen(void)
{
    extern HIDDEN const struct backend *_Atomic backend_choice;
    return atomic_load_explicit(&backend_choice, memory_order_acquire);
}
/* The back end that `id` names, if this process can use it; else NO_BACKEND with the reason. */
ipccache_status_t backend_get(unsigned id, const struct backend **backend);
/* The same, but whether or not the program has started its runtime. */
ipccache_status_t backend_allowed(unsigned id, const struct backend **backend);
/* Entry `id` of the list of back ends, usable or not; NULL if this build has none. */
const struct backend *backend_listed(unsigned id);
/* Has `callback` run when the GPU back end is chosen. Set before any other call. */
void backend_on_chosen(void (*callback)(void));
void backend_after_fork(void);

#endif
