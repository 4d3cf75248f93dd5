/* The owner's structures. docs/architecture.md has an export's states and the revoke protocol.
 *
 * One lock guards all of this and every read of a socket or a ring, so that no ATTACH is ever read
 * and not yet recorded. It is never held across a driver call. Every function here is called with
 * it held, unless it says otherwise. */
#ifndef IPCCACHE_EXPORT_INTERNAL_H
#define IPCCACHE_EXPORT_INTERNAL_H

#include "backend/range.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/range_tree.h"
#include "export/export.h"
#include "export/monitor/monitor.h"
#include "ipc/presence.h"
#include "ipc/ring.h"

enum export_state {
    EXPORT_UNUSED,
    EXPORT_LIVE,
    EXPORT_ENDING,   /* its tag is cleared, but an ATTACH may still lie unread in a socket */
    EXPORT_DRAINING, /* all its holders are known, and it waits for them to detach */
    EXPORT_DEAD,     /* it waits for unshare(), which cannot be called under the lock */
};

/* The address indexes. Each export from LIVE to DRAINING is in one. */
enum export_tree {
    TREE_ENDED,
    TREE_MAPPED, /* live, and of a kind that maps */
    TREE_COPIED, /* live, and of one that does not; any number of these may overlap */
    EXPORT_TREES
};

/* What a holder has said since the export ended. A failed wait reports the highest value. */
enum holder_state {
    HOLDER_LEAKED, /* its runtime keeps the memory for good */
    HOLDER_PINNED, /* its close left the memory pinned, and will be tried again */
    HOLDER_LATER,  /* it cannot close at once */
    HOLDER_SILENT,
    HOLDER_IN_USE,
    HOLDER_STATES
};

/* Only state.c writes to it. Its memory is never freed, so the atomic fields can be read with no
 * lock: what is read between two equal readings of `tag` belongs together. */
struct export
{
    alignas(CACHE_LINE) _Atomic uint64_t tag; /* random while it is live, else 0 */
    _Atomic uintptr_t base;
    _Atomic uint64_t id; /* of its allocation; 0 if it has several */
    const struct backend_kind *_Atomic kind;
    union {
        _Atomic uint64_t words[sizeof(struct descriptor) / sizeof(uint64_t)];
        struct descriptor descriptor; /* with an empty range */
    };
    atomic_bool native; /* its native handle has been published */
    atomic_bool direct; /* it has been given out other than through a region, so it outlasts them */
    atomic_bool registered;  /* it has regions; for readers with no lock */
    atomic_int device;       /* of its parts */
    atomic_size_t part_size; /* 0 if its parts differ in size or in device */

    uint32_t slot; /* fixed */
    enum export_state state;
    struct export *next; /* in exports.unused, .ending or .dead */
    unsigned pins;       /* while above 0 it cannot die, and `memory` and `share` need no lock */
    struct backend_range memory;
    struct backend_share share;
    struct range node;
    struct hash128 key; /* in exports.by_key */
    UT_hash_handle hh;
    struct presence_entry presence;
    struct announcement *announcements;

    /* Its regions. If it ends first the count stays, and then says that it ended while registered.
     */
    size_t registrations;
    struct range registered_node; /* in exports.registered while it is live and has regions */

    struct attachment *attachments;
    unsigned holders[HOLDER_STATES]; /* how many attachments are in each state */
    bool freed;
    bool awaited; /* its holders have been told that we are waiting for their closes */
    bool unsure;  /* it may have untracked holders, since our files were missing for a while */
};

struct export_block {
    struct monitor_block monitor;
    struct export exports[MONITOR_BLOCK_SIZE];
};

/* A connection from a holder, or from a process with a request. */
struct client {
    struct presence_peer peer;
    struct ring ring;
    uint64_t id;
    struct range *attachments;   /* by serial */
    struct wire_message request; /* while it is in exports.requests; else its type is 0 */
    bool backlogged;             /* it has ATTACHes that its socket had no room for */
    bool introduced;             /* it has been sent our command line */
    bool ring_offered;           /* even if that failed */
    unsigned refs;               /* one while it is connected, and one while it is being answered */
    struct client *prev, *next, *request_prev, *request_next;
};

struct attachment {
    struct export *export;
    struct client *client;
    uint64_t serial;
    enum holder_state state;
    uint32_t closure; /* the backend_closure that left the memory pinned */
    struct range node;
    struct attachment *prev, *next;
};

/* A driver call about exported memory that the library makes on its own. */
struct driver_call {
    uintptr_t start, end; /* all that it asks about lies between these */
    struct driver_call *prev, *next;
};

struct exports {
    /* Taken before `lock`. Held while an export is made, so that an allocation gets only one. */
    pthread_mutex_t making;
    pthread_mutex_t lock;
    pthread_cond_t changed; /* an ended export's holders have changed, or a driver call is over */

    struct range *trees[EXPORT_TREES];
    struct range *registered;
    /* Live exports: by their native handle's key, or those in TREE_COPIED by base and size. */
    struct export *by_key;
    struct announcement *announced;
    atomic_bool any_native; /* a native handle has been given out, or a foreign one announced */
    struct export *unused, *ending, *dead;
    struct export_totals totals;
    bool unsure_freed; /* an `unsure` export has been freed, and is gone */
    struct driver_call *driver_calls;
    struct tally *hooked; /* monitor/hooks.c: the allocations whose free a hook will see */

    struct client *clients, *requests;
    unsigned backlogged_clients;
    uint64_t retry_at; /* if not 0, a connection could not be read, and is tried again then */
    struct client *spare_client;
    struct attachment *spare_attachment;

    /* Queries and repeated exports read these, so they share no cache line with the above. */
    alignas(CACHE_LINE) struct hint_set *_Atomic hints;
    struct hint_set *_Atomic spans; /* locate.c */
    _Atomic uint64_t span_orders;   /* a bit for each size of span that has had a hint */
    uint32_t block_count;
    struct export_block *_Atomic blocks[PAGE_SLOTS / MONITOR_BLOCK_SIZE];
};

extern HIDDEN struct exports exports;

/* create.c. What a caller wants an export for. */
struct export_request {
    const char *ptr;
    size_t size;
    bool native;
    bool registered;               /* it is for a region */
    const struct foreign *foreign; /* that is to be announced; or NULL */
    /* Optional. Refuses the memory before an export is made of it. Called without the lock. */
    ipccache_status_t (*check)(const struct backend_range *memory,
                               const struct export_request *request);
    /* Called once, with the lock held, if a live export has been found or made. */
    ipccache_status_t (*grant)(struct export *export, const struct export_request *request);
    void *result; /* for grant() */
};
/* Inside the gate, and without the lock. */
ipccache_status_t export_obtain(const struct export_request *request);

/* state.c */
void exports_lock(void);
/* First unshares the dead exports, and releases the lock for each. */
void exports_unlock(void);
/* Release the lock for a driver call about exported memory, and take it again. */
void exports_begin_driver_call(struct driver_call *call, uintptr_t start, uintptr_t end);
void exports_end_driver_call(struct driver_call *call);

/* Needs no lock. NULL if there is no such slot. */
struct export *export_at(uint32_t slot);
struct export *export_by_key(struct hash128 key);
/* The live export of a native handle, or of an announced one. */
struct export *export_by_handle(struct hash128 key);
struct hash128 export_range_key(const void *base, size_t size);
struct export *export_next(enum export_tree tree, const void *ptr, size_t size,
                           const struct export *after);
/* The exports of a tree that overlap a range. The loop's body may end the one that it is at. */
// NOLINTBEGIN(bugprone-macro-parentheses): a declarator
#define EXPORT_FOREACH(export, tree, ptr, size)                                                    \
    for (struct export *export = NULL; ((export) = export_next(tree, ptr, size, export)) != NULL;)
// NOLINTEND(bugprone-macro-parentheses)

/* `descriptor` has its key and its UUID. On success the export owns memory->parts and the share. */
ipccache_status_t export_add(const struct backend_range *memory, const struct backend_share *share,
                             struct descriptor *descriptor, struct export **added);
ipccache_status_t export_publish_native(struct export *export);
/* These three take a live export. Where a free cannot be seen, its last region's removal ends it,
 * unless it has been marked as direct. */
void export_mark_direct(struct export *export);
void export_add_registration(struct export *export);
void export_remove_registration(struct export *export);
/* A live export that has regions and covers ptr; NULL if there is none. */
struct export *export_registered_at(const void *ptr);
static inline bool export_is_registered(const struct export *export)
{
    return export->registrations > 0;
}
/* Takes an ended export too. The export stays ENDING until holders_confirm(). */
void export_end(struct export *export, bool freed);
void exports_end_range(const void *ptr, size_t size, bool freed);
/* Every ATTACH that was sent before now has been read. */
void exports_start_draining(void);
/* Tells an ended export's holders, once, that we are waiting for their closes. */
void export_hurry(struct export *export);
/* No process has an untracked mapping, so this ended export has none. */
void export_rule_out_untracked(struct export *export);
void export_pin(struct export *export);
void export_unpin(struct export *export);

/* `attachment` is new memory, which attachment_remove() frees. */
void attachment_add(struct attachment *attachment, struct export *export, struct client *client,
                    uint64_t serial);
struct attachment *attachment_find(const struct client *client, uint64_t serial);
void attachment_update(struct attachment *attachment, enum holder_state state, uint32_t closure);
void attachment_remove(struct attachment *attachment);
void client_send_ended(struct client *client, uint32_t slot, uint64_t serial, bool awaited);

/* repeat.c. Lets export_repeat() find a live export from ptr. */
void repeat_remember(struct export *export, const void *ptr);
/* The same, and copies its descriptor. */
void repeat_describe(struct export *export, ipccache_desc_t *desc, const void *ptr, size_t size);
/* Needs no lock. Describes the byte at ptr, if a repeated export would. */
bool repeat_find(ipccache_desc_t *desc, const void *ptr);

/* locate.c. Lets export_locate() find a live export. */
void locate_remember(struct export *export);

/* revoke.c. If the service thread is asking the driver for an ended export's parts, waits for that,
 * with the lock released. */
void export_finish_answer(const struct export *export);

/* announcements.c */
ipccache_status_t announcement_add(struct export *export, struct hash128 key);
/* The live export that is announced under that key. */
struct export *announcement_find(struct hash128 key);
bool announced_under(const struct export *export, const uint64_t key[2]);
/* When the export ends. They are freed only with it, since an ATTACH may yet bring their key. */
void announcements_withdraw(struct export *export);
void announcements_free(struct announcement *first);

/* holders.c. Reads all that holders have sent, so that the ENDING exports can start draining. */
void holders_confirm(void);
/* Reads the ATTACHes in the rings, which wake nobody. Comes before asking which live exports have
 * holders. False if a shortage has left some unread. */
bool holders_read_rings(void);

#endif
