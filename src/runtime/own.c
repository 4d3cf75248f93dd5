/* A process's opens of its own native handles, which map nothing and are only counted. An open can
 * outlast its export. */
#include "base/error.h"
#include "base/fork.h"
#include "base/tally.h"
#include "runtime/runtime.h"

static struct {
    pthread_mutex_t lock; /* no other is taken under it */
    struct tally *opens;
} own;
FORK_ZEROES(own);

ipccache_status_t own_open(void *base)
{
    pthread_mutex_lock(&own.lock);
    bool counted = tally_add(&own.opens, base, 0);
    pthread_mutex_unlock(&own.lock);
    return counted ? IPCCACHE_SUCCESS : error_no_memory();
}

bool own_close(const void *base)
{
    pthread_mutex_lock(&own.lock);
    bool found = tally_take(&own.opens, base, NULL) >= 0;
    pthread_mutex_unlock(&own.lock);
    return found;
}
