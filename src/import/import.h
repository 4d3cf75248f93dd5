/* The holder's side: what the layers above call when a hit (hit.h) is not enough. */
#ifndef IPCCACHE_IMPORT_H
#define IPCCACHE_IMPORT_H

#include "base/wait.h"
#include "ipc/dir.h"
#include "ipc/foreign.h"
#include "ipc/listing.h"
#include "ipc/wire.h"

/* Who opens a mapping, which decides whether it is kept idle and how soon it is closed. If several
 * have opened it, the lowest of these values counts. */
enum import_caller {
    CALLER_API,
    CALLER_RUNTIME, /* preloaded: an MPI runtime whose own cache this one replaces */
    CALLER_PROGRAM, /* preloaded: any other code, which expects its close to unmap */
};

/* An allowance with which a preloaded program is treated as the API is. */
#define IMPORT_KEEP_ALL UINT64_MAX

/* A descriptor, a native handle or a foreign one, and where to map it. */
struct import_request {
    const struct backend *backend;
    struct backend_context ctx;
    uint32_t selector; /* as the hit will compute it */
    const struct backend_kind *kind;
    enum import_caller caller;
    uint64_t allowance; /* for CALLER_PROGRAM: how many bytes may stay idle on the device */
    bool native;
    bool may_idle; /* although its kind may not, since the owner has promised to tell of its end */
    const struct foreign *foreign; /* or NULL */
    struct hash128 key; /* the descriptor's, descriptor_handle_key(), or the foreign handle's */
    unsigned char handle[BACKEND_HANDLE_MAX];
    size_t handle_size, extra_size;
    struct backend_traits traits;
    uint64_t owner_name; /* what a foreign handle calls its owner; else 0 */

    /* From a descriptor. For a handle the cache looks for the locator. */
    struct locator locator;
    bool tracked; /* the owner keeps a tag for it */
    uint32_t dir_mark;
    size_t size;
    unsigned char uuid[BACKEND_UUID_SIZE];
};

/* Whether its owner is found by a link in the directory. */
static inline bool import_is_handle(const struct import_request *request)
{
    return request->native || request->foreign;
}

/* What shows its owner that we were given it. A handle's also names its link. */
static inline struct hash128 import_proof(const struct import_request *request)
{
    return request->foreign ? request->foreign->link_key : request->key;
}

void import_init(void);
/* From now on no hit asks a driver for the current context. False if the lock is stuck. */
bool import_begin_exit(void);

/* How an acquire may wait, and what it met. */
struct import_attempt {
    struct wait_limit limit; /* without may_wait, it gives AGAIN instead of waiting */
    bool fetched;            /* the owner has sent a part, now or to an earlier attempt */
};
/* Gives a ref to the whole mapping, opening it if need be; for a native handle only ref->ptr
 * counts. With ref NULL, a thread of ours opens it for a caller who will come back. */
ipccache_status_t import_acquire(const struct import_request *request,
                                 struct import_attempt *attempt, ipccache_ref_t *ref);
/* If that caller has not come back, makes it an ordinary idle mapping, or has it closed. */
void import_abandon(const struct import_request *request, bool keep);
/* False if no open gave that address. */
bool import_close(const void *ptr);
/* The same after the thread has waited for the mapping's device, as the vendor's close does. Closes
 * the mapping here unless it is kept, and with it those of its context that were postponed. If it
 * was not kept, gives true and says which handle it was. */
struct import_closed {
    struct hash128 key;
    uint64_t context_token;
};
bool import_close_after_wait(const void *ptr, struct import_closed *closed);

/* What a held ref is of. Valid until it is released; all NULL for the process's own memory. */
struct import_target {
    const struct backend *backend;
    const struct backend_context *ctx;
    const struct backend_mapping *mapping;
    int link_fd; /* the connection to its owner; -1 if it is untracked */
};
/* False if the ref is not held. */
bool import_target(const ipccache_ref_t *ref, struct import_target *target);

/* Queues every idle mapping for closing; those in use follow at their last release. */
void import_evict_all(void);
/* The same, but closes them in this thread, and waits for what other threads are closing. */
void import_trim(void);
/* The same for the mapping that holds ptr, if there is one. */
void import_trim_at(const void *ptr);
/* The same for the mappings of a context, or with NULL of a device. Gives how many are in use. */
size_t import_trim_context(const struct backend *backend, const void *context, int device);
/* Queues an owner's idle mappings for closing; those in use follow at their last release. The owner
 * is an identity, or the name in a foreign handle. */
void import_evict_owner(uint64_t owner);
/* Until those that are queued have been closed; with CLOSE=manual, by this thread. */
ipccache_status_t import_await_owner(uint64_t owner, uint64_t deadline);
/* Closes in this thread what is queued. */
void import_close_queued(void);
/* The device memory that the cache may give back with no call from the program: freed memory that
 * is queued for closing, idle untracked ones, and helper contexts. */
uint64_t import_returning_bytes(void);
/* An allocation is waiting for that memory: starts giving all of it back. */
void import_relieve_shortage(void);
void import_settings_changed(void);

/* Gives exactly these devices, a bit each, access to the mappings on `ordinal`, now and later.
 * Stops at the first failure. */
ipccache_status_t import_set_peers(const struct backend *backend, int ordinal, uint64_t peers);

/* These give the bare status of callbacks_add() and callbacks_remove(). */
ipccache_status_t import_add_owner_exit(ipccache_owner_exit_fn function, void *arg);
ipccache_status_t import_remove_owner_exit(ipccache_owner_exit_fn function, void *arg);

/* For the service thread: when a socket has an event, and each time round for the next deadline. */
void import_read_owners(void);
uint64_t import_serve(uint64_t now);

/* Fills in the holder's fields; of `report`, which may be NULL, those that the stats lack. */
void import_stats(ipccache_stats_t *stats, struct wire_report *report);
/* Adds the owners, the mappings and the helper contexts. */
void import_list(struct listing *listing);

#endif
