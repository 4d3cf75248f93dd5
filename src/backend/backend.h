/* The table of one vendor: its devices, contexts and streams, and its kinds of memory (kind.h).
 *
 * Every operation is thread-safe, is called inside the gate with no library lock held, and leaves
 * the thread's current context, device and last error as they were. A failure is reported through
 * base/error.h. An operation marked optional may be NULL. */
#ifndef IPCCACHE_BACKEND_H
#define IPCCACHE_BACKEND_H

#include "backend/kind.h"
#include "base/compiler.h"
#include "base/gate.h"

#include <ipccache/vendor.h>
#include <stdatomic.h>

enum {
    BACKEND_COUNT = 5,        /* values of ipccache_backend_t */
    BACKEND_KINDS = 8,        /* values of ipccache_kind_t are below this */
    BACKEND_MAX_DEVICES = 64, /* ordinals are below this */
    BACKEND_HANDLE_WORDS = IPCCACHE_HANDLE_SIZE / 8,
};

/* What a native handle's bytes say. */
struct backend_traits {
    bool self_contained; /* as in struct backend_share */
    bool may_repeat;     /* the same bytes can later name other memory; in doubt, true */
    bool maps_anew;      /* repeated bytes open the new memory, even while the old is mapped */
    uint64_t owner;      /* the owner's identity, in the rare handle that has it; else left 0 */
};

/* `stream` is the caller's: NULL is the default stream of the current context or, if none is
 * current, of `ctx`, which may be NULL. Each operation gives UNSUPPORTED, having done nothing, on a
 * stream that is being captured. */
struct backend_streams {
    /* Between any two pointers. With IPCCACHE_SYNC it is complete on return. */
    ipccache_status_t (*copy)(const struct backend_context *ctx, void *dst, const void *src,
                              size_t size, void *stream);
    ipccache_status_t (*wait)(const struct backend_context *ctx, void *stream);
    /* Records a new event after the stream's work so far. Blocks neither stream nor caller. */
    ipccache_status_t (*event_record)(const struct backend_context *ctx, void *stream,
                                      void **event);
    /* Optional. Records the event again, if it was recorded on this very stream. Else false, having
     * done nothing and set no error. */
    bool (*event_move)(const struct backend_context *ctx, void *stream, void *event);
    /* From any thread, without breaking a capture. When it gives true the event is gone. */
    bool (*event_done)(void *event);
};

enum backend_counter_step {
    COUNTER_WRITE, /* the value, after the stream's earlier writes */
    COUNTER_WAIT,  /* until it has at least the value */
};

/* For fences: 64-bit counters in host memory, which streams write and wait for. A default stream is
 * that of `ctx`, whatever is current. A stream that is being captured gives UNSUPPORTED. */
struct backend_counters {
    /* Registers a page, and gives its address for the context's streams. Waits for no GPU work. */
    ipccache_status_t (*attach)(const struct backend_context *ctx, void *page, size_t size,
                                void **address);
    /* Waits for the context's work so far. False, with no error set, if it is still registered. */
    bool (*detach)(const struct backend_context *ctx, void *page);
    /* `value` is below 2^62, and the counter below 2^63. */
    ipccache_status_t (*queue)(const struct backend_context *ctx, void *stream,
                               enum backend_counter_step step, void *counter, uint64_t value);
};

/* Why a stream that is being captured is refused. */
#define FENCE_IN_GRAPH                                                                             \
    "a graph's replays would repeat the fence's value; signal and wait outside the graph"

/* Synchronous copies by the CPU between host and device memory. */
struct backend_short_copies {
    /* False, having copied nothing and set no error, if the vendor's copy has to do it. */
    bool (*copy)(void *dst, const void *src, size_t size);
    /* Drops what copy() keeps for memory that has been freed. Called from the service thread every
     * few dozen ms after a copy(), for as long as it gives true. */
    bool (*sweep)(void);
};

/* For a vendor whose contexts cannot be found by asking, so that the program has to name them. */
struct backend_added_contexts {
    /* May come before probe(). There is at least one device, and no handle is NULL. */
    ipccache_status_t (*add)(void *context, void *const *devices, unsigned count,
                             int *first_device);
    /* Returns once no other operation is using the context. */
    ipccache_status_t (*remove)(void *context);
};

/* What it takes to stand in for the vendor's own get, open and close. Without it the driver must
 * count the opens of a mapping, and is given every call. `function` is the vendor's function that
 * the program meant to call. start, open_allowed, close_wait and reachable are optional. */
struct backend_stand_ins {
    /* Before probe() has succeeded: starts the runtime, as that function is about to. */
    void (*start)(const void *function);
    /* False if the function is of another copy of the vendor's library than probe() chose. */
    bool (*owns)(const void *function);
    /* Calls it, with whatever share() does to keep the memory from leaking. */
    int (*get)(ipccache_vendor_get_fn function, void *handle, void *ptr);
    /* False if the vendor's open would refuse the flags, or the handle as this process's own. */
    bool (*open_allowed)(const unsigned char *handle, unsigned flags);
    /* The mapping that the vendor's close would take ptr for; else NULL. */
    void *(*close_base)(void *ptr);
    /* Waits for the work that the vendor's close of a mapping on `device` would, and no more. */
    void (*close_wait)(int device);
    /* For an open that lists devices, by the vendor's handles: whether all can use the mapping. */
    bool (*reachable)(const void *ptr, const void *devices, unsigned count);
};

struct backend {
    ipccache_backend_t id;
    const char *name;
    const char *library; /* the vendor's, as loader_has() takes it; NULL for the host */
    const struct backend_kind *kinds[BACKEND_KINDS]; /* by id; NULL for what it cannot share */
    /* Optional. The back end of a runtime that is built on this one, as HIP is on ROCr. Its id is
     * lower, so it has the first claim on memory. Each opens the other's native handles, and copies
     * the other's memory. This one serves calls that name no vendor only if nothing else can. */
    const struct backend *upper;

    /* Binds to the vendor's library if the program has loaded and started it; never does either
     * itself. Else NO_BACKEND, with the reason. Called until it succeeds, by any number of threads
     * at once, and before any other operation. Must be quick when it fails again. */
    ipccache_status_t (*probe)(void);
    /* Optional. At exit, ahead of the vendor's own handlers, once the gate has closed and the calls
     * inside it have had a second to finish. It may give them longer, with gate_drain(). */
    void (*at_exit)(void);

    /* Devices. */
    int (*device_count)(void);
    ipccache_status_t (*device_uuid)(int device, unsigned char uuid[BACKEND_UUID_SIZE]);
    /* The current context's token, or 0 if there is none. Each hit for the current device calls it,
     * so it makes one driver query at most. Optional where the current device never changes. */
    uint64_t (*current)(void);
    /* device may be IPCCACHE_CURRENT_DEVICE. */
    ipccache_status_t (*get_context)(int device, struct backend_context *ctx);
    /* Optional. The free memory of the context's device, or with NULL of the current one. False,
     * with no error set, if the driver cannot say. */
    bool (*free_bytes)(const struct backend_context *ctx, size_t *bytes);

    /* Owner. query() gives the id 0 for memory that is not this back end's, pinned host memory
     * included, and fails if the driver cannot say. It has no side effect. */
    ipccache_status_t (*query)(const void *ptr, struct backend_memory *memory);
    /* On every repeated export and in polling: one driver query, with any context current
     * or none. 0 if nothing of this back end's is there, BACKEND_ID_UNKNOWN if the driver cannot
     * say. Never waits for the GPU. */
    uint64_t (*identify)(const void *ptr);

    bool has_fabric;                        /* its chunks and pools may travel as fabric handles */
    const struct backend_kind *native_kind; /* what its native handles are of */
    /* The mask clears the bytes of a native handle that are undefined or that differ
     * between views of one allocation. Fixed once probe() has succeeded. */
    const uint64_t *handle_mask; /* BACKEND_HANDLE_WORDS words; NULL if every byte counts */
    /* If not 0, the vendor's own handle has only so many bytes. A native handle is then those, the
     * allocation's size in 8 more, and zeros. */
    size_t bare_handle_size;
    /* INVALID or UNSUPPORTED, with the cause, for bytes that must not reach the driver. */
    ipccache_status_t (*inspect)(const unsigned char *handle, struct backend_traits *traits);
    /* Optional. Whether this thread is in a stream's callback, where the driver closes nothing. */
    bool (*in_callback)(void);

    /* Optional. Peer access: first the pair of devices (ACCESS if there is no path), then each
     * mapping acquired on `device`; disabling goes in the other order. Never called for a pair that
     * is in that state already. */
    ipccache_status_t (*peer_devices)(int device, int peer, bool enable);

    /* Each is optional. */
    const struct backend_streams *streams;
    const struct backend_counters *counters;
    const struct backend_short_copies *short_copies;
    const struct backend_added_contexts *added_contexts;
    const struct backend_stand_ins *stand_ins;
};

extern const struct backend backend_host;
/* Set once the program has promised to trim before each reset of a device. */
extern HIDDEN atomic_bool backend_resets_announced;

/* Entry `id` of the list of back ends, usable or not; NULL if this build has none. */
static inline const struct backend *backend_listed(unsigned id)
{
    extern HIDDEN const struct backend *const backend_list[BACKEND_COUNT];
    return id < BACKEND_COUNT ? backend_list[id] : NULL;
}

/* A set of back ends has this bit for each. */
static inline unsigned backend_bit(const struct backend *backend)
{
    return 1U << backend->id;
}
/* The first of the set whose id is at least `id`, or NULL. */
static inline const struct backend *backend_next(unsigned set, unsigned id)
{
    while (id < BACKEND_COUNT && !(set >> id & 1 && backend_listed(id)))
        id++;
    return backend_listed(id);
}
// NOLINTBEGIN(bugprone-macro-parentheses): a declarator
#define BACKEND_FOR_EACH(each, set)                                                                \
    for (const struct backend *each = backend_next(set, 0); each;                                  \
         each = backend_next(set, each->id + 1U))
// NOLINTEND(bugprone-macro-parentheses)

/* The set of GPU back ends whose probe() has succeeded. Once sharing has begun, it only grows. */
static inline unsigned backend_started(void)
{
    extern HIDDEN atomic_uint backend_started_set;
    return atomic_load_explicit(&backend_started_set, memory_order_acquire);
}
static inline bool backend_is_usable(const struct backend *backend)
{
    return backend == &backend_host || (backend_started() & backend_bit(backend));
}
/* backend_started(), after probing the others that IPCCACHE_BACKEND allows. Sets no error. This and
 * the other calls that may probe are made with no lock held. */
unsigned backend_start_all(void);
/* Drops from the set those that IPCCACHE_BACKEND now rules out. */
void backend_settings_changed(void);
/* Has `callback` run whenever a GPU back end starts. Set before any other call. */
void backend_on_start(void (*callback)(void));

/* The back end that `id` names, if this process can use it; else NO_BACKEND with the reason. */
ipccache_status_t backend_get(unsigned id, const struct backend **backend);
/* The same, but whether or not the program has started its runtime. */
ipccache_status_t backend_allowed(unsigned id, const struct backend **backend);
/* As backend_get() for a GPU back end, but gives NULL and sets no error. */
const struct backend *backend_try_gpu(unsigned id);
/* As backend_get(), to map that back end's memory of `kind`. Of two that can, the upper one. */
ipccache_status_t backend_get_mapper(unsigned id, unsigned kind, const struct backend **backend);

/* For calls that name no vendor: the GPU back end that started first, or NULL. Never probes, and
 * never gives one that has an `upper`. */
static inline const struct backend *backend_chosen(void)
{
    extern HIDDEN const struct backend *_Atomic backend_choice;
    return atomic_load_explicit(&backend_choice, memory_order_acquire);
}
/* The same, but probes if there is none yet, and then takes any that has started. Sets no error. */
const struct backend *backend_gpu(void);
/* The same, with NO_BACKEND and the reason if there is none. */
ipccache_status_t backend_need_gpu(const struct backend **backend);

/* Asks each of the set what is at ptr. If none has it, memory->id is 0, *backend is left alone, and
 * the call fails if one of them could not say. */
ipccache_status_t backend_query(unsigned set, const void *ptr, const struct backend **backend,
                                struct backend_memory *memory);

/* NULL if the back end shares no such memory. Takes any number that a peer may send. */
static inline const struct backend_kind *backend_find_kind(const struct backend *backend,
                                                           unsigned id)
{
    return id < BACKEND_KINDS ? backend->kinds[id] : NULL;
}
/* Has each of its kinds forget(). */
void backend_forget(const struct backend *backend, uint64_t owner, bool may_wait);
/* Has each of its kinds expire(). Gives the earliest of their times. */
uint64_t backend_expire(const struct backend *backend, uint64_t now, uint64_t timeout);

#endif
