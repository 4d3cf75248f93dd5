/* The cache's own structures. A thread's lease holds a name; names lead to a mapping.
 *
 * One lock guards all of it, and is never held across a driver call or a wait for another process.
 * Every function here is called with it held, unless it says otherwise. */
#ifndef IPCCACHE_IMPORT_INTERNAL_H
#define IPCCACHE_IMPORT_INTERNAL_H

#include "base/clock.h"
#include "base/error.h"
#include "base/range_tree.h"
#include "import/hit.h"
#include "import/import.h"
#include "ipc/channel.h"
#include "ipc/page.h"

/* A context in which mappings have been made. Kept for good, as there are few. */
struct place {
    struct place *next;
    const struct backend *backend;
    struct backend_context where;
    bool lost; /* its context was reset */
};

/* A process whose memory we map, or have mapped. */
struct owner {
    struct channel channel;
    uint64_t id;
    const struct page *page;
    struct name *names; /* attached; these keep the owner, its descriptor and its page */
    bool gone;
    struct owner *next_unused;
    UT_hash_handle hh;
};

/* What names and mappings are looked up by. Has no padding, as all of it is hashed. */
struct key {
    struct hash128 hash;
    struct place *place;
};

/* A descriptor's key or a native handle, in one place. It outlives its end until its mapping is
 * closed, because only then may the owner be told that the memory is no longer mapped. */
struct name {
    struct key key;
    bool native;
    bool live;      /* in the table */
    bool resolving; /* a miss is at work on it, and alone may free it */
    bool transient; /* the bytes may name other memory once nobody uses them */
    bool urgent;    /* its owner is waiting for the close */
    struct mapping *mapping;
    struct name *next; /* of the mapping's */
    struct lease *leases;

    const _Atomic uint64_t *tag_at; /* in the owner's page; untracked, at `tag` */
    _Atomic uint64_t tag;
    struct owner *owner; /* NULL if untracked */
    uint32_t slot;
    uint64_t serial;
    struct name *owner_prev, *owner_next;
    UT_hash_handle hh, serial_hh;
};

enum mapping_state {
    MAPPING_OPENING,
    MAPPING_OPEN,
    MAPPING_QUEUED, /* for closing; an open takes it back */
    MAPPING_CLOSING,
    MAPPING_PINNED, /* its close left the memory pinned */
};

struct mapping {
    struct key key; /* a hash of the masked handle, or for other kinds the descriptor's key */
    ipccache_kind_t kind;
    enum mapping_state state;
    enum import_caller caller;
    struct backend_mapping mapped;
    struct name *names;
    uint64_t owner_id; /* with `stamp`, which allocation it is; 0 if unknown */
    uint32_t stamp;
    uint64_t peers; /* a bit for each device that has been given access */
    unsigned pins;  /* while above 0, it is not closed */
    bool indexed;   /* by key */
    bool orphaned;  /* its owner has died */
    bool unfit;     /* its peers could not be given access, so it only waits to be closed */
    bool doomed;    /* goes at its last release */
    bool awaited;   /* opened for a try_acquire that has not come back for it */
    bool addressed; /* in the index by address */
    struct range address;
    UT_hash_handle hh;
    struct mapping *all_prev, *all_next;

    /* evict.c */
    bool resident, listed, fresh;
    uint32_t born, placed, last_use;
    struct mapping *aged_prev, *aged_next, *fresh_prev, *fresh_next;
    /* idle.c */
    bool untracked, timed;
    uint32_t seen_use;
    uint64_t idle_since;
    struct mapping *idle_prev, *idle_next;
    /* keep.c */
    bool kept; /* a CALLER_PROGRAM mapping that may stay idle; counted in kept_bytes */
    /* close.c, closer.c */
    bool postponed;
    uint64_t ticket;
    struct mapping *pending_prev, *pending_next, *lane_prev, *lane_next;
    /* pinned.c */
    enum backend_closure pinned_by; /* BACKEND_CLOSED until a close has left it pinned */
    uint64_t retry_pause, retry_due;
    struct mapping *retry_prev, *retry_next;
};

/* A queue of closes and its thread. Lane 0 never waits for a GPU; device d has lane d + 1. */
enum {
    LANES = BACKEND_MAX_DEVICES + 1
};
struct lane {
    struct mapping *queue;
    struct mapping *postponed; /* queued too, but not yet worth making a helper context for */
    uint64_t postponed_bytes, postponed_since;
    uint64_t retry_due;  /* if the device was too full for a helper, when to look again */
    uint64_t busy_since; /* when the thread's driver call began; else 0 */
    bool running;
    bool has_helper;
    bool shortage; /* an allocation is waiting, so the helper goes as soon as it is not needed */
    pthread_cond_t work;
};

/* A handle that the driver refused though nothing was left to close. */
struct refused {
    struct key key;
    uint32_t clock;
    uint64_t mappings;
};
enum {
    REFUSED_KEPT = 64
};

struct cache {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* an open or a close has finished */
    /* Taken before `lock`, and held across the driver calls that change peer access. */
    pthread_mutex_t peers_lock;
    uint64_t peers[BACKEND_MAX_DEVICES];

    struct place *places;
    struct name *names, *names_by_serial;
    struct mapping *mappings_by_key, *all;
    struct range *addresses;
    struct reader *readers, *unused_readers;

    struct owner *owners, *unused_owners;
    uint64_t last_serial;

    struct mapping *aged, *fresh;
    uint64_t resident_count, resident_bytes;
    struct ghost *ghosts;
    size_t ghost_count;

    struct mapping *timed; /* these go after IDLE_TIMEOUT */
    uint64_t idle_due;

    struct recent *recent;
    uint64_t kept_bytes[BACKEND_MAX_DEVICES];

    struct mapping *pending; /* queued or closing, by ticket */
    uint64_t last_ticket, closes;
    struct mapping *to_retry; /* pinned, and worth another close */
    struct lane lanes[LANES];
    size_t postponed;       /* in all lanes */
    bool lanes_wanted;      /* a thread could not be started */
    bool closing_in_caller; /* whoever has the lock will close what it queues: wake no thread */

    struct refused refused[REFUSED_KEPT];
    unsigned next_refused;
    struct job *jobs, *ended_jobs;
    struct errand *errands;
    unsigned workers;

    ipccache_stats_t stats; /* but for what has to be counted afresh */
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

/* On the clock of hit_globals, which wraps. */
static inline bool is_earlier(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* One try at a request, and how it may wait. */
struct miss {
    struct import_request request;
    struct place *place;
    struct name *name;
    struct key identity; /* of the mapping */
    uint64_t deadline;
    uint64_t allowance; /* from keep_allowance() */
    bool may_wait;
    bool background; /* on a thread of ours, which takes no lease and closes nothing */
    bool needs_job;  /* AGAIN was for the owner's sake */
    bool fetched;    /* the owner has sent a part, to this miss or to its job */
    bool missed;
    enum backend_refusal refusal;
    unsigned retries, evictions; /* rounds of each, after refusals */
    uint64_t closes_before;      /* cache.closes when this try began */
};

/* reader.c */
void reader_init(void);
/* Without the lock. */
ipccache_status_t reader_get(struct reader **reader);
/* A blank lease, with room for it in the reader's indexes; NULL if there is no memory. */
struct lease *reader_new_lease(struct reader *reader);
void reader_index(struct reader *reader, struct lease *lease, uint64_t hash);

/* lease.c */
ipccache_status_t lease_grant(struct reader *reader, struct name *name,
                              const struct import_request *request, ipccache_ref_t *ref);
/* Retires the name's idle leases and sets the flags, and WATCHED, on the others. */
void lease_recall(struct name *name, int64_t flags);
/* Forgets the name's opens, whose mapping is lost. */
void lease_cancel(struct name *name);
/* Takes back one open of ptr, and gives its mapping; NULL if there is none. With may_close, as for
 * import_release(), the mapping may have been freed on return. */
struct mapping *lease_close(const void *ptr, bool may_close);

/* table.c */
struct name *name_find(const struct key *key);
struct name *name_new(const struct key *key);
bool name_is_current(const struct name *name);
/* The owner has ended it, or died. May free it. */
void name_end(struct name *name);
void name_unlist(struct name *name);
void name_free(struct name *name);
struct mapping *mapping_find(const struct key *key);
struct mapping *mapping_new(const struct key *key, ipccache_kind_t kind);
void mapping_add_name(struct mapping *mapping, struct name *name);
void mapping_end_names(struct mapping *mapping);
bool mapping_in_use(const struct mapping *mapping);
bool mapping_has_live_name(const struct mapping *mapping);
uint32_t mapping_last_use(struct mapping *mapping);
/* Has it go as soon as nobody uses it. True if that is now. */
bool mapping_doom(struct mapping *mapping);
/* After any change to its names or leases: queues it for closing if that is due. */
void mapping_settle(struct mapping *mapping);
void mapping_unindex(struct mapping *mapping);
void mapping_unaddress(struct mapping *mapping);
void mapping_free(struct mapping *mapping);
static inline bool mapping_counts(const struct mapping *mapping)
{
    return mapping->kind != IPCCACHE_KIND_PLAIN; /* which maps nothing */
}

/* place.c */
struct place *place_get(const struct backend *backend, const struct backend_context *where);
/* Its context has been reset or destroyed. */
void place_lose(struct place *place);

/* evict.c */
uint32_t evict_tick(void);
/* It has been opened, or taken back from the queue. */
void evict_admit(struct mapping *mapping);
void evict_list(struct mapping *mapping);
void evict_forget(struct mapping *mapping);
void evict_enforce(void);
/* Whatever the limits. Gives how many were idle and are now queued. */
size_t evict_some(size_t count);

/* idle.c */
void idle_track(struct mapping *mapping, bool untracked);
uint64_t idle_serve(uint64_t now);

/* keep.c. How many bytes CALLER_PROGRAM may keep on the miss's device; 0 unless it has closed this
 * handle lately. Releases the lock meanwhile. */
uint64_t keep_allowance(const struct miss *miss);
/* Notes the miss's caller in the name's mapping. Gives whether that may stay when it is idle. */
bool keep_decide(const struct miss *miss, const struct name *name);
void keep_forget(struct mapping *mapping);
void keep_forget_recent(void);

/* close.c */
void close_queue(struct mapping *mapping);
void close_cancel(struct mapping *mapping);
/* These three release the lock meanwhile. In the program's own release: closes it if it is due. */
void close_released(struct mapping *mapping);
/* False if it cannot be closed at present. */
bool close_now(struct mapping *mapping, bool background);
/* Until the `chosen` ones that are queued so far are closed, here if `help`. False if time runs
 * out.
 */
typedef bool close_filter(const struct mapping *mapping, const void *arg);
bool close_wait(close_filter *chosen, const void *arg, uint64_t deadline, bool help);
close_filter close_any;
bool close_is_manual(void);

/* closer.c */
void closer_init(void);
void closer_add(struct mapping *mapping);
void closer_remove(struct mapping *mapping);
/* Somebody is waiting for its close, or for all: they are postponed no longer. */
void closer_hurry(struct mapping *mapping);
void closer_hurry_all(void);
/* For a mapping that is queued or closing: whether that will take more than a moment. */
bool closer_is_late(const struct mapping *mapping);
/* In this thread; releases the lock meanwhile. */
void closer_close_postponed(const struct place *place);
uint64_t closer_helper_bytes(void);
void closer_yield_helpers(void);
/* Starts or wakes the thread of each lane that has work. */
void closer_wake(void);
uint64_t closer_serve(uint64_t now);

/* pinned.c. After a close that left the memory pinned, with the cause in the thread's error. */
void pinned_keep(struct mapping *mapping, enum backend_closure closure);
/* Queues the closes that are due again by `now`. Gives when the next one is. */
uint64_t pinned_retry(uint64_t now);

/* owners.c. Releases the lock meanwhile. Leaves the name untracked where that will do. */
ipccache_status_t owners_attach(struct miss *miss);
void owners_detach(struct name *name);
/* Tells the owner why the name's mapping has not gone. */
void owners_excuse(const struct name *name);
void owners_read(void);
/* STALE or UNREACHABLE if the name's owner has ended it or died; else SUCCESS. */
ipccache_status_t owners_verdict(const struct name *name);
/* Ends the links that nothing is attached through. Gives how many. The `wanted` owner's stays: a
 * retry would only make it again, and so for ever. */
size_t owners_drop_unused(uint64_t wanted);
/* Without the lock. Frees the owners that are gone and unused. */
void owners_reap(void);

/* fetch.c. Without the lock. */
ipccache_status_t fetch_open(struct miss *miss, struct backend_mapping *mapped);

/* miss.c */
ipccache_status_t miss_run(struct miss *miss, struct reader *reader, ipccache_ref_t *ref);
static inline bool miss_may_close(const struct miss *miss)
{
    return miss->may_wait && !miss->background && close_is_manual();
}
/* What to give when waiting for `what` is not allowed or has taken too long. */
ipccache_status_t miss_gave_up(const struct miss *miss, const char *what);

/* room.c. After a refused open: SUCCESS if something has been closed, so that it is worth retrying.
 */
ipccache_status_t room_make(struct miss *miss, ipccache_status_t status);

/* jobs.c */
ipccache_status_t jobs_start(struct miss *miss);
/* AGAIN while the key's job runs, its failure once, else SUCCESS. */
ipccache_status_t jobs_collect(struct miss *miss);

/* peers.c. With peers_lock, and without the lock. */
ipccache_status_t peers_apply(struct mapping *mapping);

#endif
