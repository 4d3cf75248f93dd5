/* How long a call may wait for another thread or process. */
#ifndef IPCCACHE_BASE_WAIT_H
#define IPCCACHE_BASE_WAIT_H

#include "base/clock.h"

#include <ipccache.h>

struct wait_limit {
    uint64_t deadline;
    bool may_wait;  /* false in try_acquire */
    bool for_owner; /* set on meeting a wait for the owner, which a thread of ours can take over */
};

/* Sets the deadline to IPCCACHE_TIMEOUT from now. */
void wait_restart(struct wait_limit *limit);
/* The error for when waiting for `what` is not allowed, or has taken too long. */
ipccache_status_t wait_gave_up(const struct wait_limit *limit, const char *what);

#endif
