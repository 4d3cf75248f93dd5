/* The monitors, which tell the owner that exported memory has been freed: a vendor's callback
 * (callback.c), the preload library's hooks (hooks.c, and export_before_free()) and polling
 * (poll.c). Each function is called with exports.lock held, unless it says otherwise. */
#ifndef IPCCACHE_EXPORT_MONITOR_H
#define IPCCACHE_EXPORT_MONITOR_H

#include "backend/range.h"

enum {
    MONITOR_BLOCK_SIZE = 64
};

struct export;

/* What polling asks the driver about one export. id is 0 if it has several allocations. */
struct monitor_probe {
    const struct backend_kind *kind;
    const void *base;
    size_t size;
    uint64_t id;
    int device;
};

/* The monitors' own data about a block of exports. It starts as zeros. */
struct monitor_block {
    uint64_t polled, live, attached, small, hooked; /* a bit for each export */
    struct monitor_probe probes[MONITOR_BLOCK_SIZE];
};

/* For a test, before its first export. */
extern HIDDEN bool monitor_poll_without_pause;

/* Without the lock, after the kind's share(). Asks the vendor for a callback, if it has one. */
ipccache_status_t monitor_register(const struct backend_range *memory, struct backend_share *share);

/* These four keep the lock, and so must not call a driver. */
/* Whether a hook will see its free. */
bool monitor_is_hooked(const struct export *export);
/* No allocation so far is to count as such. */
void monitor_unhook_all(void);
/* The export has become live, or has lost its last region or its hook. */
void monitor_start(const struct export *export);
/* Its state, its attachments or its regions have changed. */
void monitor_update(const struct export *export);

/* These two may release the lock, and end what they find with export_end(). */
/* Looks at every export. False if the driver could not say of them all. */
bool monitor_look_now(void);
/* For the service thread: starts the polling thread, and does its work while it cannot be started.
 * Each round begins with read_attachments(). Gives the time at which to call it again. */
uint64_t monitor_serve(uint64_t now, bool (*read_attachments)(void));

/* Without the lock: how a vendor's callback reports a free. Calls no driver. */
void export_range_freed(const void *ptr, size_t size);

#endif
