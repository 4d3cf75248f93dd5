/* The owner's side: what this process has exported, and who has it mapped. */
#ifndef IPCCACHE_EXPORT_H
#define IPCCACHE_EXPORT_H

#include "ipc/descriptor.h"
#include "ipc/wire.h"

enum {
    EXPORT_MAX_PARTS = 1 << 16
};

void export_init(void);
/* Removes this process's files. False if the lock is stuck. */
bool export_begin_exit(void);
/* Makes this process findable in IPCCACHE_DIR, if it is not yet. */
ipccache_status_t export_listen(void);

/* The allocations under a range: one, or for VMM a run of chunks. Has no side effect. */
struct export_memory {
    const struct backend *backend;
    const struct backend_kind *kind; /* NULL only if there is a remedy */
    struct backend_memory *parts;    /* the caller frees them */
    size_t count;
    char *base;
    size_t size;
    const char *remedy; /* if any part cannot be shared */
};
/* size 0 stands for the allocation at ptr. This and export_range() ask only the started back ends,
 * since a probe must not run under a lock. */
ipccache_status_t export_describe(const void *ptr, size_t size, struct export_memory *memory);

/* A repeated export, with no lock and one driver query at most. False if it is not that simple.
 * With `native`, size is 1, and the handle is at its place in the descriptor. */
bool export_repeat(ipccache_desc_t *desc, const void *ptr, size_t size, bool native);
ipccache_status_t export_range(ipccache_desc_t *desc, const void *ptr, size_t size, bool native);

/* Where the range of one of this process's own descriptors is; STALE if it has ended. No lock. */
ipccache_status_t export_own_descriptor(const struct descriptor *descriptor, void **ptr);
/* The same for one of its own native handles. *base is NULL, or the result false, for another. */
ipccache_status_t export_own_open(struct hash128 handle_key, void **base);
bool export_own_close(const void *base);

/* Ends the exports that overlap the range. */
void export_end_range(const void *ptr, size_t size, bool freed);
void export_end_device(const struct backend *backend, int device);
/* Looks at once for what has been freed. False if the driver could not say of every export. */
bool export_find_freed(void);

/* The ended exports in a range; with ptr NULL, all that have been freed. */
struct export_wait {
    const void *ptr;
    size_t size;
    uint64_t
        successor; /* the id at ptr, if any; freed memory that was there before it is left out */
};
void export_wait_for_range(struct export_wait *wait, const void *ptr, size_t size);
/* Until no holder maps them. */
ipccache_status_t export_wait(const struct export_wait *wait, uint64_t deadline);
/* The program is about to free the allocation at ptr: ends its exports, and waits, no longer than
 * the deadline, for the holders that can close at once. */
void export_before_free(const void *ptr, uint64_t deadline);
/* The device memory that this process has freed, and that only idle mappings still pin. With
 * `hurry`, their holders are told that we are waiting. */
uint64_t export_returning_bytes(bool hurry);

/* For the service thread: when a socket has an event, and each time round for the next deadline.
 * `answer` is called, with no lock, for each question that is not about an export. */
void export_read_holders(void);
uint64_t export_serve(uint64_t now, void (*answer)(int fd, const struct wire_message *question));

/* Fill in the owner's fields. */
void export_stats(ipccache_stats_t *stats);
void export_report(struct wire_report *report);

#endif
