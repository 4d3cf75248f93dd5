/* The allocations that lie under a range of this process's memory. */
#ifndef IPCCACHE_BACKEND_RANGE_H
#define IPCCACHE_BACKEND_RANGE_H

#include "backend/backend.h"

enum {
    BACKEND_MAX_CHUNKS = 1 << 16
};

/* One allocation or, for a chunked kind, a run of them. */
struct backend_range {
    const struct backend *backend;
    const struct backend_kind *kind; /* NULL only if there is a remedy */
    struct backend_memory *parts;
    size_t count;
    char *base;
    size_t size;
    const char *remedy; /* if any part cannot be shared */
};

enum backend_liveness {
    BACKEND_ALLOCATED,
    BACKEND_FREED,
    BACKEND_UNKNOWN /* the driver cannot say, which must not be taken for a free */
};

/* What identify()'s answer says about the allocation `id`. */
static inline enum backend_liveness backend_compare_ids(uint64_t answer, uint64_t id)
{
    if (answer == BACKEND_ID_UNKNOWN)
        return BACKEND_UNKNOWN;
    return answer == id ? BACKEND_ALLOCATED : BACKEND_FREED;
}

/* size 0 stands for the allocation at ptr. The caller frees range->parts. Has no side effect, and
 * asks only the back ends that have started, since a probe must not run under a lock. */
ipccache_status_t backend_range_find(const void *ptr, size_t size, struct backend_range *range);
/* The same without range->parts, so it allocates nothing; *first gets the first of them. It starts
 * back ends if it has to, and so is called with no lock. */
ipccache_status_t backend_range_measure(const void *ptr, size_t size, struct backend_range *range,
                                        struct backend_memory *first);
/* Asks the driver whether its allocations are all still there. */
enum backend_liveness backend_range_check(const struct backend_range *range);
/* Whether that very allocation is one of its parts. */
bool backend_range_has(const struct backend_range *range, const struct backend_memory *part);
/* Whether `now`, which has just been found and overlaps `old`, shows that `old` has been freed. */
bool backend_range_replaces(const struct backend_range *now, const struct backend_range *old);
/* Undoes the kind's share(), and frees range->parts. Keeps the thread's last error. */
void backend_range_unshare(const struct backend_range *range, struct backend_share *share);

#endif
