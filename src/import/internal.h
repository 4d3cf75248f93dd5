/* The holder's structures. A thread's lease holds an alias, and aliases lead to an entry, which is
 * one mapping by the driver. docs/architecture.md has the entry's states.
 *
 * cache.lock guards all of it, and is never held across a driver call or a wait for another
 * process. Every function here is called with it held, unless it says otherwise. */
#ifndef IPCCACHE_IMPORT_INTERNAL_H
#define IPCCACHE_IMPORT_INTERNAL_H

#include "base/assert.h"
#include "base/error.h"
#include "base/process.h"
#include "base/range_tree.h"
#include "base/settings.h"
#include "import/hit.h"
#include "import/import.h"
#include "ipc/link.h"
#include "ipc/presence.h"

/* How soon to try again when a thread could not be started. */
#define THREAD_RETRY (100 * CLOCK_MS)

/* The entries that one thread closes in the background. */
struct close_queue {
    struct close_queue *next;
    struct entry *queued, *postponed;
    uint64_t postponed_bytes, postponed_since;
    const struct helper_context *helper;   /* while the device has one */
    int device;                            /* its ordinal; unused in the first queue */
    unsigned char uuid[BACKEND_UUID_SIZE]; /* the device's, for the report of its helper */
    uint64_t helper_retry; /* if the device was too full for a helper, when to try again */
    uint64_t busy_since;   /* when the thread's driver call began; else 0 */
    uint64_t opened_at;    /* when the device's last open ended */
    bool running;
    bool shortage; /* an allocation is waiting, so the helper goes as soon as it is not needed */
    pthread_cond_t work;
};

/* Made at its first use, and kept: a back end has BACKEND_MAX_DEVICES at most. */
struct device {
    struct device *next;
    const struct backend *backend;
    uint64_t peers;      /* a bit for each device that may use its mappings; under peers_lock */
    uint64_t kept_bytes; /* of its entries with RETAIN_BRIEFLY */
    uint64_t past_peers; /* a bit for each device that ever could; under peers_lock */
    struct close_queue queue;
};

struct context {
    struct context *next;
    struct device *device;
    struct backend_context ctx;
    uint64_t id;  /* a hash of the back end and `ctx` */
    size_t users; /* entries and misses; without any, context_get() frees it */
    bool lost;    /* it has been reset or destroyed */
};

/* What the program may call an owner: its identity, or the name in a foreign handle. */
struct owner_name {
    uint64_t name;
    uint64_t last_callback; /* exits.c: the serial of the last one that was added before the exit */
    struct owner_name *prev, *next;
};

/* A process whose memory we map, or have mapped. */
struct owner {
    struct link link;
    uint64_t id;
    struct range *aliases;    /* attached, by serial; while there are any, the link stays */
    struct owner_name *names; /* its identity first */
    char *command;            /* its command line, once it has sent that */
    bool gone;
    struct owner *next_unused;
    UT_hash_handle hh;
};

/* What aliases and entries are looked up by. Has no padding, as all of it is hashed. */
struct key {
    struct hash128 hash;
    uint64_t context_id;
};

static inline uint64_t key_hash(const struct key *key)
{
    return hash64(key, sizeof(*key), 0);
}

/* A descriptor's key or a handle, in one context. It is live while it is in cache.aliases.
 * After that a tracked one stays until its entry is closed: freeing it tells the owner that the
 * memory is no longer mapped. */
struct alias {
    struct key key;
    bool native;
    bool resolving; /* a miss is working on it, and alone may free it */
    bool transient; /* untracked, and its bytes may name other memory once nobody uses it */
    bool urgent;    /* its owner is waiting for the close */
    bool findable;  /* untracked, and counted by presence_hold() */
    uint64_t owner_name, id; /* a foreign handle's names for its owner and its allocation; else 0 */
    struct entry *entry;
    struct alias *next; /* among the entry's */
    struct lease *leases;

    _Atomic uint64_t tag;
    const _Atomic uint64_t *tag_at; /* in the owner's page; if untracked, &tag */
    struct owner *owner;            /* NULL if untracked */
    uint32_t slot;
    struct range at_owner; /* if its `end` is not 0, it is in cache.aliases_at_owners */
    struct range serial;   /* among the owner's aliases; `start` is the number */
    UT_hash_handle hh;
};

enum entry_state {
    ENTRY_OPENING,   /* the driver's open is under way */
    ENTRY_READY,     /* mapped, but no caller has collected it yet */
    ENTRY_OPEN,      /* in use or idle; only this state has leases, and counts towards the limits */
    ENTRY_POSTPONED, /* due for closing, but not yet worth a helper context */
    ENTRY_QUEUED,    /* due for closing */
    ENTRY_CLOSING,   /* the driver's close is under way */
    ENTRY_PINNED,    /* a close has left the memory pinned */
    ENTRY_FREED,
};

/* What becomes of an open entry after its last release. */
enum retention {
    RETAIN_NOT,     /* it is closed */
    RETAIN_BRIEFLY, /* it stays for IDLE_TIMEOUT, within a preloaded program's allowance */
    RETAIN_CACHED,  /* it stays until it is evicted */
};

struct entry {
    /* Only entry.c writes these. */
    enum entry_state state;
    enum retention retention;
    enum import_caller caller;
    bool stale;     /* equal handle bytes alone no longer mean this memory */
    struct key key; /* a hash of the native handle; for a kind with none, the descriptor's key */
    struct context *context;
    struct backend_mapping mapping;
    uint64_t owner_id; /* with `stamp`, which allocation it is; 0 if unknown */
    uint32_t stamp;
    unsigned char uuid[BACKEND_UUID_SIZE]; /* of the owner's device; zeros if opened by a handle */
    /* The last names and at_owner that an alias gave, since that may go before the close. */
    uint64_t owner_name, allocation_id, owner_start, owner_end;
    unsigned holds;    /* threads that use it with the lock released; it is not closed meanwhile */
    uint64_t sequence; /* its position in cache.pending */
    enum backend_closure pinned_by; /* BACKEND_CLOSED until a close has left it pinned */
    uint64_t retry_pause, retry_due;
    struct range address;
    struct range mapped; /* in cache.mapped */
    UT_hash_handle hh;
    struct entry *all_prev, *all_next, *pending_prev, *pending_next;

    struct alias *aliases;
    struct entry *prev, *next; /* by state: in cache.timed, a close queue, or cache.retries */
    uint64_t peers;            /* peers.c: a bit for each device that has been given access */
    uint64_t census;           /* report.c: the last one that found it in use */
    struct range counted;      /* in a tally that lasts no longer than the lock is held */

    /* evict.c, in ticks of hit_globals.clock */
    uint32_t born, moved, last_use;
    struct range resident;
    struct entry *aged_prev, *aged_next, *fresh_prev, *fresh_next;
    /* idle.c */
    uint32_t seen_use;
    uint64_t seen_at, idle_since;
};

struct cache {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* an open or a close has finished */
    /* Taken before `lock`, and held across the driver calls that change peer access. */
    pthread_mutex_t peers_lock;

    struct device *devices;
    struct context *contexts;
    struct alias *aliases;
    struct range *aliases_at_owners; /* live and untracked, by the address in their owner */
    struct entry *entries, *entries_by_key;
    struct range *entries_by_address;
    struct range *mapped; /* the tally of stats.mapped_bytes */
    struct thread_cache *threads, *unused_threads;
    struct lease_block *lease_blocks; /* only grows, at its head */
    bool biasing;                     /* new leases are biased */
    bool barrier_due;                 /* another thread's bias is ending */
    struct owner *owners, *unused_owners;
    uint64_t last_serial;

    struct entry *timed;   /* open entries that go after IDLE_TIMEOUT */
    struct entry *pending; /* postponed, queued and closing ones, in the order that they fell due */
    struct entry *retries; /* pinned ones that are worth another close */
    uint64_t last_sequence, retries_due;
    uint64_t closes; /* that have given memory back */

    struct close_queue queues; /* the first is for the closes that never wait for a GPU */
    bool closing_in_caller;    /* whoever has the lock will close what it queues: wake no thread */

    ipccache_stats_t stats; /* the counters; report.c works out the rest */
};

extern HIDDEN struct cache cache;

static inline void cache_lock(void)
{
    pthread_mutex_lock(&cache.lock);
}

static inline void cache_unlock(void)
{
    pthread_mutex_unlock(&cache.lock);
}

static inline bool closing_is_manual(void)
{
    return settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL;
}

/* For two readings of hit_globals.clock, which wraps. */
static inline bool tick_is_earlier(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* cache.c. Without the lock. Has the back ends drop what they cache about that owner. */
void cache_forget_owner(uint64_t owner);

/* Mappings of a chunked kind overlap, and their bytes count once. So a tally keeps those that it
 * has counted in a tree, by a node of the entry's. Each gives the change in bytes. */
static inline size_t bytes_count_in(struct range **tally, struct range *node,
                                    const struct backend_mapping *mapping)
{
    if (!mapping->kind->chunked)
        return mapping->size;
    node->start = (uintptr_t)mapping->base;
    node->end = node->start + mapping->size;
    size_t bytes = range_uncovered(*tally, node->start, node->end);
    range_insert(tally, node);
    return bytes;
}

static inline size_t bytes_count_out(struct range **tally, struct range *node,
                                     const struct backend_mapping *mapping)
{
    if (!mapping->kind->chunked)
        return mapping->size;
    range_remove(tally, node);
    return range_uncovered(*tally, node->start, node->end);
}

/* thread.c. Without the lock. */
ipccache_status_t thread_cache_get(struct thread_cache **thread);
/* A blank lease, with room for it in the thread's indexes; NULL if there is no memory. */
struct lease *thread_cache_new_lease(struct thread_cache *thread);
void thread_cache_init(void);

/* lease.c */
ipccache_status_t lease_grant(struct thread_cache *thread, struct alias *alias,
                              const struct import_request *request, ipccache_ref_t *ref);
/* These two are for a lease with no bias. They fail, and update *word, if its word has changed. */
bool lease_swap(struct lease *lease, int64_t *word, int64_t wanted);
bool lease_retire(struct lease *lease, int64_t *word);
/* Raises *last_use to that of the lease. */
void lease_note_use(const struct lease *lease, uint32_t *last_use);
/* Retires the alias's idle leases, and sets LEASE_WATCHED and `flags` on the others. */
void lease_recall(struct alias *alias, int64_t flags);

/* bias.c. Ends the bias, if the lease has one, and gives its word. */
int64_t lease_unbias(struct lease *lease);
/* Before lease_unbias() of many: all that have been prepared share one membarrier. */
void leases_prepare_unbias(const struct alias *alias);
/* Without the lock. Ends the bias. True if this thread's last store came too late to count. */
bool lease_missed_count(struct lease *lease);

/* alias.c. None of these settles the alias's entry. */
struct alias *alias_find(const struct key *key);
struct alias *alias_new(const struct key *key, bool native);
bool alias_is_live(const struct alias *alias);
/* Live, and its owner has not cleared its tag. */
bool alias_is_current(const struct alias *alias);
void alias_unlink(struct alias *alias);
void alias_free(struct alias *alias);
/* Over all aliases of an entry. */
bool aliases_in_use(const struct entry *entry);
bool aliases_have_leases(const struct entry *entry);
enum tracking {
    TRACKING_NO_LIVE_ALIAS,
    TRACKING_NONE,
    TRACKING_OWNER
} aliases_tracking(const struct entry *entry);
/* Whether an owner's page shows that it still has the memory. */
bool aliases_are_exported(const struct entry *entry);
uint32_t aliases_last_use(struct entry *entry);

/* entry.c */
struct entry *entry_find(const struct key *key);
/* The next one that has the address mapped. */
struct entry *entry_at(const void *ptr, const struct entry *after);
struct entry *entry_new(const struct key *key, struct context *context,
                        const struct import_request *request);
/* Ends ENTRY_OPENING. With mapping NULL it frees the entry. */
void entry_opened(struct entry *entry, const struct backend_mapping *mapping);
void entry_add_alias(struct entry *entry, struct alias *alias, const struct locator *locator);
/* Takes it back if it is due for closing, to wait in ENTRY_READY. */
void entry_revive(struct entry *entry);
/* Makes it ENTRY_OPEN. Follow it with entry_settle(). */
void entry_admit(struct entry *entry, enum import_caller caller, enum retention retention);
/* After any change to its aliases or leases: queues it for closing if that is due. */
void entry_settle(struct entry *entry);
/* Has it closed as soon as nobody uses it. True if that is now. */
bool entry_evict(struct entry *entry);
/* The owner has ended the alias's export. May free the alias. */
void entry_end_alias(struct alias *alias);
void entry_end_aliases(struct entry *entry);
/* With forget_owner, not even its owner's own descriptors match it. */
void entry_mark_stale(struct entry *entry, bool forget_owner);
/* Leaves its key to a new entry. */
void entry_unindex(struct entry *entry);
void entry_hurry(struct entry *entry);
void entry_hold(struct entry *entry);
void entry_unhold(struct entry *entry);
/* Releases the lock meanwhile, and frees it or leaves it pinned. False if it cannot begin. */
bool entry_close(struct entry *entry, bool background);
/* Queues the pinned entries that are due by `now`. Gives when the next one is. */
uint64_t entries_retry(uint64_t now);
void entries_lose_context(struct context *context);

static inline bool entry_is_pending(const struct entry *entry)
{
    return entry->state >= ENTRY_POSTPONED && entry->state <= ENTRY_CLOSING;
}

/* context.c. The caller takes 1 from `users` when it has finished. Another token for a known
 * context means a reset. The token of a `current` ctx is taken for the newer one. */
ipccache_status_t context_get(const struct backend *backend, const struct backend_context *ctx,
                              bool current, struct context **context);
uint64_t context_id(const struct backend *backend, const struct backend_context *ctx);
struct device *device_get(const struct backend *backend, int ordinal);
#define context_lost_error()                                                                       \
    error_set(IPCCACHE_ERR_NO_BACKEND, "the context was reset during the call")

/* evict.c. As an entry enters and leaves ENTRY_OPEN. */
void evict_add(struct entry *entry);
void evict_remove(struct entry *entry);
/* Makes an open entry a candidate, unless it is one. */
void evict_list(struct entry *entry);
void evict_enforce(void);
/* Whatever the limits. Gives how many were idle and are now due for closing. */
size_t evict_some(size_t count);
uint32_t evict_tick(void);

/* idle.c */
uint64_t idle_serve(uint64_t now);

/* closer.c. As an entry enters and leaves ENTRY_POSTPONED and ENTRY_QUEUED. */
void closer_add(struct entry *entry);
void closer_remove(struct entry *entry);
bool closer_may_postpone(const struct entry *entry);
void closer_hurry_all(void);
/* For a pending entry: whether its close will take more than a moment. */
bool closer_is_late(const struct entry *entry);
/* Starts or wakes the thread of each queue that has work. */
void closer_wake(void);
uint64_t closer_serve(uint64_t now);

/* trim.c. Until the chosen entries that are pending now have been closed, in this thread if `help`.
 * Releases the lock meanwhile. False if time runs out. */
typedef bool entry_filter(const struct entry *entry, const void *arg);
bool trim_await(entry_filter *chosen, const void *arg, uint64_t deadline, bool help);

/* owner.c. Gives 0 or an errno. An owner that is gone is found while it still has aliases. */
int owner_connect(uint64_t id, struct owner **connected);
/* Unless it is 0 or known. False if there is no memory. */
bool owner_add_name(struct owner *owner, uint64_t name);
struct wire_message owner_message(const struct alias *alias, enum wire_type type);
/* The attached alias with the lowest serial from `serial` on. */
struct alias *owner_alias_from(const struct owner *owner, uint64_t serial);
/* Sends DETACH. */
void owner_remove_alias(struct alias *alias);
/* Closes its socket and page. It must have no alias. */
void owner_discard(struct owner *owner);
/* Disconnects from the owners that nothing is attached to, but for `wanted`. Gives how many. */
size_t owners_drop_unused(uint64_t wanted);

/* exits.c. Takes the names of an owner that has gone, for the program's callbacks. */
void exits_report(struct owner *owner);
uint64_t exits_serve(uint64_t now);

/* notice.c */
void notice_owner_gone(struct owner *owner);
void notice_read_owners(void);

/* One call's attempts at a request. */
struct miss {
    struct import_request request;
    struct context *context;
    struct alias *alias;
    struct key identity; /* of the entry */
    struct import_attempt attempt;
    bool background; /* on a thread of ours, which takes no lease and closes nothing */
    bool missed;     /* it found no current alias */
    enum backend_refusal refusal;
    unsigned retries, evictions; /* rounds of each, after refusals */
    uint64_t retry_deadline;
    uint64_t closes_before; /* cache.closes when this attempt began */
};

static inline bool miss_may_close(const struct miss *miss)
{
    return miss->attempt.limit.may_wait && !miss->background && closing_is_manual();
}

/* attach.c. Releases the lock meanwhile. Leaves the alias untracked where that will do. */
ipccache_status_t attach_alias(struct miss *miss);
/* STALE or UNREACHABLE if the owner has ended the alias's export or died; else SUCCESS. */
ipccache_status_t attach_check(const struct miss *miss);

/* replace.c. For a foreign handle's new alias: closes what it shows to have been freed. Releases
 * the lock meanwhile. */
void replace_freed(struct miss *miss);

/* room.c. After a refused open: SUCCESS if something has been closed, so that a retry may work. */
ipccache_status_t room_make(struct miss *miss, ipccache_status_t status);

/* peers.c. With peers_lock, and without the lock. For a new mapping: sets *peers as far as it gets.
 */
ipccache_status_t peers_apply_first(const struct context *context, struct backend_mapping *mapping,
                                    uint64_t *peers);

#endif
