/* The owner's own structures: a record for each export, and an attachment for each holder of it.
 *
 * One lock guards all of it and every read of a holder's socket, so that no attach is ever read and
 * not yet recorded. It is never held across a driver call. Every function here is called with it
 * held, unless it says otherwise. */
#ifndef IPCCACHE_EXPORT_INTERNAL_H
#define IPCCACHE_EXPORT_INTERNAL_H

#include "base/clock.h"
#include "base/compiler.h"
#include "base/error.h"
#include "base/range_tree.h"
#include "export/export.h"
#include "ipc/channel.h"
#include "ipc/dir.h"
#include "ipc/page.h"

enum {
    DESCRIPTOR_WORDS = sizeof(struct descriptor) / sizeof(uint64_t),
    SHORT_DESCRIPTOR = offsetof(struct descriptor, handle) + IPCCACHE_HANDLE_SIZE,
    BLOCK_RECORDS = 64,
    HINT_SETS = (1 << 17) - 1, /* a prime, so that addresses at any even spacing do not collide */
    HINT_WAYS = 4,
};

/* Each record is on the list of its state. */
enum record_state {
    RECORD_SPARE,
    RECORD_NEW,
    RECORD_UNPOLLED, /* live; we are told of its free, or cannot see it */
    RECORD_QUIET,    /* live, polled, and attached by nobody */
    RECORD_WATCHED,  /* live, polled, and attached */
    RECORD_ENDING,   /* its tag is cleared, but an attach may still lie unread in a socket */
    RECORD_DRAINING, /* waiting for its holders to detach */
    RECORD_DEAD,     /* waiting for unshare() */
    RECORD_STATES
};

/* What a repeated export must know besides the descriptor. */
enum {
    RECORD_BACKEND_SHIFT = 8, /* the back end's id is above the flags */
    RECORD_ASK = 1,           /* GPU memory: only the driver knows whether it is still there */
    RECORD_EXACT = 2,         /* plain memory: it stands for one range, not for an allocation */
    RECORD_CHUNKED = 4,       /* more than one allocation */
    RECORD_NATIVE = 8,        /* its native handle has been published */
    RECORD_LONG = 16,         /* its descriptor has more than SHORT_DESCRIPTOR bytes */
};

/* Its memory is never freed, so it can be read with no lock: what is read between two equal
 * readings of `tag`, which is random and 0 unless the record is live, belongs together. */
struct record {
    alignas(CACHE_LINE) _Atomic uint64_t tag; /* a short descriptor ends with the third line */
    _Atomic uintptr_t base;
    _Atomic uint64_t id, flags;
    _Atomic uint64_t words[DESCRIPTOR_WORDS];

    uint32_t slot; /* fixed */
    enum record_state state;
    struct record *prev, *next;
    unsigned pins; /* while above 0, what follows can be read without the lock */
    struct export_memory memory;
    struct backend_share share;
    uint64_t key[2];
    uint32_t stamp;
    bool tracked;

    bool polled; /* until it is known to be freed, or is dead */
    bool freed;
    bool awaited; /* its holders have been told that we are waiting for their closes */
    struct range range;
    struct attachment *attachments;
    struct hash128 handle_key; /* with RECORD_NATIVE */
    UT_hash_handle hh;
};

/* The records last exported from the addresses that come to this set, the latest first. */
struct hint_set {
    struct record *_Atomic ways[HINT_WAYS];
};

/* What the free watch asks about a record. id is 0 for one with several chunks. */
struct probe {
    const void *base;
    uint64_t id;
};

struct record_block {
    uint64_t polled[RECORD_STATES], small; /* a bit for each record */
    struct probe probes[BLOCK_RECORDS];
    struct record records[BLOCK_RECORDS];
};

/* A connection from a holder, or from someone with a question. */
struct client {
    struct channel channel;
    uint64_t id;
    struct attachment *attachments;
    struct wire_message question;
    bool asking, being_answered, gone;
    /* A holder maps our page after it connects and before its first attach, so it has one of these.
     */
    uint32_t first_page, last_page;
    struct client *prev, *next, *asking_prev, *asking_next;
};

struct attachment {
    struct record *record;
    struct client *client;
    uint64_t serial;
    bool in_use;        /* as its holder said when the export ended */
    bool later;         /* or it said that it cannot close at once */
    uint32_t pinned_by; /* a backend_closure, if the holder's close left the memory pinned */
    struct attachment *prev, *next, *client_prev, *client_next;
};

struct exports {
    /* Taken before `lock`. Held while a record is made, so that an allocation gets only one. */
    pthread_mutex_t making;
    pthread_mutex_t lock;
    pthread_cond_t drained;

    struct record *lists[RECORD_STATES];
    size_t counts[RECORD_STATES];
    size_t in_driver; /* unshare() calls and batches of the free watch that are under way */
    uint32_t slots;
    struct range *ranges; /* live, ending and draining records */
    struct record *by_handle;
    atomic_bool any_native;
    struct tally *own_opens; /* apart from the records, since an open can outlast its export */

    atomic_bool listening;
    int listener;
    uint64_t accept_due; /* if not 0, accepting has failed, and is left until then */
    struct page_writer *pages;
    uint32_t first_page; /* of the connections that have yet to be accepted */
    uint64_t check_due;
    struct client *clients, *asking;
    uint64_t confirm_due;    /* if not 0, holders_confirm() has to be tried again then */
    size_t unpolled_clients; /* whose channel_open() has to be tried again */
    struct client *spare_client;
    struct attachment *spare_attachment;
    uint64_t watch_due;
    uint32_t next_urgent, next_small, next_quiet; /* blocks */
    struct hint_set *_Atomic hints;               /* repeat.c */

    struct record_block *_Atomic blocks[PAGE_SLOTS / BLOCK_RECORDS];
};

extern HIDDEN struct exports exports;

static inline void exports_lock(void)
{
    pthread_mutex_lock(&exports.lock);
}

static inline bool record_is_live(const struct record *record)
{
    return record->state >= RECORD_UNPOLLED && record->state <= RECORD_WATCHED;
}

static inline size_t exports_live(void)
{
    return exports.counts[RECORD_UNPOLLED] + exports.counts[RECORD_QUIET] +
           exports.counts[RECORD_WATCHED];
}

/* record.c */
/* Also disposes of the dead records, which takes driver calls. */
void exports_unlock(void);
/* Without the lock. NULL if there is no such slot. */
struct record *record_at(uint32_t slot);
ipccache_status_t record_new(struct record **record);
void record_move(struct record *record, enum record_state state);
/* The next live, ending or draining record that overlaps the range. */
struct record *record_overlapping(const void *ptr, size_t size, struct record *after);
/* Follow it with holders_confirm(). */
void record_end(struct record *record, bool freed);
/* After a change to its attachments or pins. */
void record_settle(struct record *record);
void record_unpin(struct record *record);
/* Without the lock. Undoes share(), and frees the parts. */
void record_unshare(const struct export_memory *memory, struct backend_share *share);

enum record_health {
    HEALTH_INTACT,
    HEALTH_FREED,
    HEALTH_UNKNOWN /* the driver cannot say, which must not pass for a free */
};

static inline enum record_health record_health(uint64_t id_now, uint64_t id)
{
    if (id_now == BACKEND_ID_UNKNOWN)
        return HEALTH_UNKNOWN;
    return id_now == id ? HEALTH_INTACT : HEALTH_FREED;
}

/* Without the lock, on a pinned record: whether its allocations are all still there. */
enum record_health record_examine(const struct record *record);

/* repeat.c */
void repeat_remember(const void *ptr, struct record *record);
/* For a live record. */
void repeat_describe(const struct record *record, ipccache_desc_t *desc, const void *ptr,
                     size_t size);

/* holders.c */
void holders_tell(struct record *record);
/* For an ended record: tells its holders, once, that we are waiting for their closes. */
void holders_hurry(struct record *record);
/* Reads all that holders have sent, so that the ending records know every holder they have. */
void holders_confirm(void);
/* False if some connections have had to be left waiting. */
bool holders_accept(void);
bool holders_may_read(uint32_t page);
uint64_t holders_serve(uint64_t now);
/* Frees the client if it has gone and is not being answered. */
void holders_release(struct client *client);
/* The record that the message names and proves its right to, ended or not; else NULL. */
struct record *holders_find(const struct wire_message *message);

/* presence.c */
/* These two succeed, with a warning, for memory that can do without being tracked. */
ipccache_status_t presence_add(struct record *record);
ipccache_status_t presence_add_link(const struct record *record);
void presence_remove(const struct record *record);
uint64_t presence_serve(uint64_t now);

/* watch.c. After a change to its state, or to `polled`. */
void watch_update(struct record *record);
/* Without the lock. */
uint64_t watch_serve(uint64_t now);

#endif
