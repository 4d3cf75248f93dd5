/* The table of one kind of memory, such as cuda_vmm: its policy as data, and how to share and map
 * it. The holder and the owner read these tables, and never test for a kind or a vendor.
 *
 * The rules at the top of backend.h hold for these operations too. */
#ifndef IPCCACHE_BACKEND_KIND_H
#define IPCCACHE_BACKEND_KIND_H

#include "base/wait.h"

#include <ipccache.h>
#include <stdbool.h>

enum {
    BACKEND_UUID_SIZE = 16,
    BACKEND_HANDLE_MAX = 144, /* what fits in a descriptor */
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
    /* The native handle of the base, for a kind that has one; else free-form. It travels in
     * descriptors, so its layout is a released format. Zeroed before share(). */
    unsigned char handle[BACKEND_HANDLE_MAX];
    size_t handle_size;    /* a multiple of 8 */
    size_t extra_size;     /* of what follows the handle in that array; release 1.0 ignores it */
    bool self_contained;   /* open() needs no part from the owner */
    bool free_is_reported; /* set by watch(): the export need not be polled */
    void *state;           /* the back end's own, until unshare() */
};

/* Called from inside the program's free of the allocation at `base`, before its address can be used
 * again. The vendor may hold any lock meanwhile, so it must not call the vendor. */
typedef void backend_free_fn(const void *base);

/* What a holder needs from the owner for one allocation or chunk. */
struct backend_part {
    uint64_t size;
    int fd;                                /* or -1 */
    unsigned char data[BACKEND_PART_DATA]; /* free-form; a released format */
};

/* ---- The holder's side ---- */

/* Where mappings are made: a context, or a device where the vendor has no contexts. */
struct backend_context {
    int device;   /* -1 for host memory */
    void *handle; /* the vendor's; may be NULL */
    /* What current() gives while this context is current. A new token for the same device and
     * handle means that it was reset and its mappings are lost. A hit compares the low 31 bits. */
    uint64_t token;
};

/* Hands open() the owner's parts in address order; their sizes add up to the request's size. */
struct backend_source {
    /* May wait for the owner. part->fd stays the source's, and is open until the next call or until
     * open() returns. On failure (IPCCACHE_ERR_AGAIN too) open() undoes its work and returns the
     * same status, adding no error text. */
    ipccache_status_t (*next)(struct backend_source *source, struct backend_part *part);
};

struct backend_chunk {
    uint64_t size, id; /* as in the owner's struct backend_memory */
    bool wanted;
};

/* Lets open() ask for only some chunks of a run, if its descriptor has a layout. */
struct backend_inventory {
    /* Fills in the sizes and ids, which are not to be trusted. Waits and fails as next() does.
     * After it, the source's next() reads the array, and hands out only the `wanted` chunks. */
    ipccache_status_t (*list)(struct backend_inventory *inventory, struct backend_chunk *chunks,
                              size_t count);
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
    const struct backend_context *ctx;
    const unsigned char *handle; /* unmasked, and not to be trusted */
    size_t handle_size;
    size_t extra_size;             /* as in struct backend_share; a later release may send more */
    size_t size;                   /* 0 if unknown: a native handle */
    const unsigned char *uuid;     /* the owner's device; NULL if unknown */
    uint64_t owner;                /* the owner's identity; 0 if unknown */
    uint64_t owner_name;           /* what a foreign handle calls it; else 0 */
    bool tracked;                  /* forget() will be called when it has gone */
    int owner_pid;                 /* in this process's namespace; 0 if unknown */
    struct backend_source *source; /* NULL if there are no parts to be had */
    uint64_t owner_features;       /* OWNER_* bits */
    enum backend_stage stage;
    struct backend_inventory *inventory; /* NULL without a connection to the owner */
    struct wait_limit *limit;            /* for a wait for another thread */
};

/* What an owner can do beyond 1.0. It says so in its liveness page: a released format. */
enum {
    OWNER_SENDS_DEVICE_PARTS = 1 << 0, /* it has a part for hipMalloc memory too */
    OWNER_READS_BACKLOG = 1 << 1,      /* it understands WIRE_BACKLOG */
};

/* What it would cost a program that has closed a mapping if the cache kept it. */
enum backend_idling {
    BACKEND_IDLE_PINS,      /* only the memory, once its owner frees it */
    BACKEND_IDLE_OBSTRUCTS, /* the driver may also refuse a later open because of it */
    BACKEND_IDLE_FREE,      /* nothing: the vendor's own close never gives the memory back */
};

struct backend_mapping {
    const struct backend_kind *kind;
    char *base; /* the allocation's first byte */
    size_t size;
    bool left_over; /* by a failed open; `size` bytes are pinned */
    /* The context's device cannot reach it. Only for a vendor that has no current device, and maps
     * for all that can: it then serves the callers who name none. */
    bool no_path;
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
    BACKEND_HELPER_NEEDLESS, /* the mapping's context has gone, and the mapping with it */
};

/* A second context on a device, without which a background close would hold up the program's
 * launches. Only that device's closing thread calls these. Destroying may wait for the GPU. */
struct helper_context {
    size_t bytes; /* of device memory that it takes */
    enum backend_helper (*create)(const struct backend_context *ctx);
    void (*destroy)(int device);
};

/* ---- The table ---- */

/* How the owner learns of a free. */
enum kind_monitor {
    MONITOR_NONE,      /* it does not, so a revoke counts as the free */
    MONITOR_ALLOCATOR, /* the memory is from this library's own allocator */
    MONITOR_POLL,      /* by asking the driver, unless a hook or a callback tells it first */
};

/* Which thread closes a mapping. */
enum kind_closing {
    CLOSE_SHARED_THREAD, /* the close never waits for a GPU, so one thread serves all devices */
    CLOSE_DEVICE_THREAD, /* it may wait for the GPU, so each device has a thread */
    CLOSE_IN_RELEASE,    /* as SHARED_THREAD, but safer inside the program's last release */
};

struct backend_kind {
    const char *name;
    const struct backend *backend;
    ipccache_kind_t id;

    /* False for memory that holders can only copy. An export of it covers exactly one range,
     * since its allocation is not known, and its entries count towards no limit. */
    bool maps;
    bool on_device; /* a mapping pins device memory */
    /* A range may cover several allocations that lie end to end. Exports may then overlap, and so
     * may mappings, which have the same memory where they do. */
    bool chunked;
    bool stays_idle; /* a mapping may outlast its last release */
    /* NULL if it has native handles; else what to tell a caller of ipc_handle_get. */
    const char *no_native_handle;
    enum kind_monitor monitor;
    enum kind_closing closing;
    const struct helper_context *helper; /* optional; only with CLOSE_DEVICE_THREAD */

    /* Owner. count is above 1 only if `chunked`. */
    ipccache_status_t (*share)(const struct backend_memory *parts, size_t count,
                               struct backend_share *share);
    /* Optional. Once the export has ended and no holder is left. memory may be freed by then. */
    void (*unshare)(const struct backend_memory *memory, struct backend_share *share);
    /* Optional if every share is self-contained. On the service thread, so it never waits for the
     * GPU. part->fd is a new close-on-exec fd that the caller closes. STALE if the address no
     * longer holds that allocation. */
    ipccache_status_t (*share_part)(const struct backend_memory *memory,
                                    const struct backend_share *share, struct backend_part *part);
    /* Optional, where a part costs less while another of the driver's fds is open. Gives such an fd
     * for the device, of nothing that the program uses, or -1. Starts no context. */
    int (*spare_fd)(int device);
    /* Optional, with MONITOR_POLL. After share(): has the vendor call `freed`, if it can. That
     * stays so after unshare(). It fails only if polling would not see the free either. */
    ipccache_status_t (*watch)(const struct backend_memory *memory, struct backend_share *share,
                               backend_free_fn *freed);
    /* Optional, where identify() is not safe beside a free of that memory: the same for polling.
     * It may wait for the free, and so for the GPU. */
    uint64_t (*poll)(const void *ptr, int device);
    /* Optional, where it is quicker than identify() on each: whether all the chunks are intact. */
    bool (*identify_chunks)(const struct backend_memory *parts, size_t count);

    /* Optional. Writes the handle that open() is to get for a foreign one, and gives its size. Else
     * that is empty. The fd or the fabric handle comes as a part. */
    size_t (*foreign_handle)(const ipccache_foreign_t *given,
                             unsigned char handle[BACKEND_HANDLE_MAX]);
    /* Holder. On entry *mapping has only its kind, and *refusal is FINAL. Any context may be
     * current, or none. A failure that could not undo all its work sets mapping->left_over, and
     * close() gets it later. */
    ipccache_status_t (*open)(const struct backend_request *request,
                              struct backend_mapping *mapping, enum backend_refusal *refusal);
    /* In the background it must not hold up the program's launches. If it leaves the memory
     * pinned, it sets the error to the cause, and if `chunked` narrows the mapping to what is. */
    enum backend_closure (*close)(const struct backend_context *ctx,
                                  struct backend_mapping *mapping, bool background);
    /* Optional. Gives or takes a peer device's access. Never called for the state it is in,
     * unless it is `chunked` and may have got the access from a mapping that it overlaps. */
    ipccache_status_t (*set_peer)(const struct backend_context *ctx,
                                  struct backend_mapping *mapping, int peer, bool enable);
    /* If `chunked`: gives each chunk that the mapping pins, with the id 0 if the owner gave none.
     * *next starts as 0. Calls no driver, and is called under a lock, but never during a close. */
    bool (*next_chunk)(const struct backend_mapping *mapping, size_t *next,
                       struct backend_chunk *chunk);
    /* Optional. Drops what is cached about an owner's memory apart from mappings (imported pools):
     * now if unused, else with its last mapping. owner 0 drops all that is unused. Never waits for
     * the GPU. Unless it may wait for other threads' driver calls, it finishes after it returns. */
    void (*forget)(uint64_t owner, bool may_wait);
    /* Optional. Forgets what is of untracked owners and has been unused for `timeout`. It is called
     * outside the gate, and so calls no driver itself. Gives when to call it again. */
    uint64_t (*expire)(uint64_t now, uint64_t timeout);
};

#define KIND_EXPORT_INSTEAD "VMM or pool memory has no native handle; use ipc_handle_export"

#endif
