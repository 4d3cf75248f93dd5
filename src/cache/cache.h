/* The holder's side: what the layers above call when a hit (hit.h) is not enough. */
#ifndef IPCCACHE_CACHE_H
#define IPCCACHE_CACHE_H

#include "link/descriptor.h"
#include "link/dir.h"
#include "link/wire.h"

/* Who opens a mapping, which decides whether it is kept idle and how soon it is closed. A mapping
 * that several have opened is treated as that of the earliest here. */
enum cache_caller {
    CALLER_API,
    CALLER_RUNTIME, /* preloaded: an MPI runtime whose own cache this one replaces */
    CALLER_PROGRAM, /* preloaded: any other code, which expects its close to unmap */
};

/* A descriptor or a native handle, and where to map it. */
struct cache_request {
    const struct backend *backend;
    struct backend_place place;
    uint32_t selector; /* as the hit will compute it */
    ipccache_kind_t kind;
    enum cache_caller caller;
    bool native;
    struct hash128 key; /* the descriptor's, or descriptor_handle_key() */
    unsigned char handle[BACKEND_HANDLE_MAX];
    size_t handle_size;
    struct backend_traits traits;

    /* From a descriptor. For a native handle the cache looks for the locator, and the rest is 0. */
    struct locator locator;
    bool tracked; /* the owner keeps a tag for it */
    uint32_t dir_mark;
    size_t size;
    unsigned char uuid[BACKEND_UUID_SIZE];
};

void cache_init(void);
void cache_after_fork(void);
/* From now on no hit asks a driver for the current context. False if the lock is stuck. */
bool cache_begin_exit(void);

/* Fills in the request's back end, place and selector. */
ipccache_status_t cache_aim(struct cache_request *request, const struct backend *backend,
                            int device);
/* Gives a ref to the whole mapping, opening it if need be. For a native handle only ref->ptr
 * counts. Unless may_wait, it gives AGAIN instead of waiting. */
ipccache_status_t cache_acquire(const struct cache_request *request, bool may_wait,
                                ipccache_ref_t *ref);
/* may_close: this is the program's own call, in which a pool pointer is closed, and with
 * IPCCACHE_ENABLE=n any mapping. */
ipccache_status_t cache_release(const ipccache_ref_t *ref, bool may_close);
ipccache_status_t cache_not_held(const ipccache_ref_t *ref);
/* False if no open gave that address. */
bool cache_close(const void *ptr);
/* The same after the thread has waited for the mapping's device, as the vendor's close does. Closes
 * the mapping here unless it is kept, and with it those of its context that were postponed. */
void cache_close_after_wait(const void *ptr);

/* A ref that holds nothing, for the process's own memory. */
void cache_own_ref(ipccache_ref_t *ref, void *ptr, size_t size);

/* What a held ref is of. Valid until it is released; all NULL for the process's own memory. */
struct cache_target {
    const struct backend *backend;
    const struct backend_place *place;
    const struct backend_mapping *mapping;
};
ipccache_status_t cache_target(const ipccache_ref_t *ref, struct cache_target *target);

/* Queues every idle mapping for closing; those in use follow at their last release. */
void cache_evict_all(void);
/* The same, but closes them in this thread, and waits for what other threads are closing. */
void cache_trim(void);
/* The same for the mapping that holds ptr, if there is one. */
void cache_trim_at(const void *ptr);
/* The same for the mappings of a context, or with NULL of a device. Gives how many are in use. */
size_t cache_trim_context(const void *context, int device);
/* Closes in this thread what is queued. */
void cache_close_queued(void);
/* The device memory that the cache may give back with no call from the program: freed memory that
 * is queued for closing, idle untracked ones, and helper contexts. */
uint64_t cache_returning_bytes(void);
/* An allocation is waiting for that memory: starts giving all of it back. */
void cache_relieve_shortage(void);
void cache_settings_changed(void);

ipccache_status_t cache_peer(const struct backend *backend, int device, int peer, bool enable);

/* For the service thread: when a link has an event, and each time round for the next deadline. */
void cache_read_owners(void);
uint64_t cache_serve(uint64_t now);

/* Fill in the holder's fields. */
void cache_stats(ipccache_stats_t *stats);
void cache_report(struct wire_report *report);

#endif
