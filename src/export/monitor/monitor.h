/* The monitors, which tell the owner that exported memory has been freed. An export's kind says
 * which one watches it. The monitor_*() functions are called with exports.lock held. */
#ifndef IPCCACHE_EXPORT_MONITOR_H
#define IPCCACHE_EXPORT_MONITOR_H

#include "backend/backend.h"

enum {
    MONITOR_BLOCK_SIZE = 64
};

struct export;

/* What polling asks the driver about one export. id is 0 if it has several allocations. */
struct monitor_probe {
    uint64_t (*identify)(const void *ptr);
    const void *base;
    size_t size;
    uint64_t id;
};

/* The monitors' own data about a block of exports. It starts as zeros. */
struct monitor_block {
    uint64_t polled, live, attached, small; /* a bit for each export */
    struct monitor_probe probes[MONITOR_BLOCK_SIZE];
};

/* These three keep the lock, and so must not call a driver. */
/* The export has become live. */
void monitor_start(const struct export *export);
/* It has ended or its attachments have changed, and it is not known to be freed. */
void monitor_update(const struct export *export);
/* It is known to be freed, or is dead. May be called more than once. */
void monitor_stop(const struct export *export);

/* These two may release the lock, and end what they find with export_end(). */
/* Looks at every export. False if the driver could not say of them all. */
bool monitor_look_now(void);
/* For the service thread. Gives the time at which to call it again. */
uint64_t monitor_serve(uint64_t now);

/* Without the lock: how a hook or a vendor's callback reports a free. Calls no driver. */
void export_range_freed(const void *ptr, size_t size);

#endif
