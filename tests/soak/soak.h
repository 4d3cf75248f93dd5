/* The soak test's parts. The test's own process only directs; its peers do the sharing. */
#ifndef SOAK_H
#define SOAK_H

#include "harness/test.h"

/* The two processes that live through the whole test. */
struct survivors {
    struct peer *owner, *holder;
    struct shared lasting; /* the owner's; the holder keeps it mapped from first to last */
};

/* churn.c. Starts and ends one of everything, and leaves the holder with only the lasting mapping.
 */
void churn_round(const struct survivors *survivors, unsigned round);

/* heap.c. What the library has allocated and not freed; no driver's or sanitizer's memory.
 * Leaves out the record of the last error, for up to `threads`: a race may make that at any time.
 */
long heap_bytes(long threads);

/* timing.c */
enum timed_call {
    TIMED_HIT,
    TIMED_OPEN,
    TIMED_FOREIGN_CLOSE,
    TIMED_STATS,
    TIMED_MISS,
    TIMED_EXPORT,
    TIMED_CALLS
};
extern const char *const timed_call_names[TIMED_CALLS];
struct timing {
    long ns[TIMED_CALLS]; /* of the calling thread's CPU time, at best */
};
struct timing timing_take(const struct survivors *survivors);

#endif
