/* How much the cache may keep mapped after an unmodified program has closed it.
 *
 * Such a program expects its close to unmap, and an idle mapping can only be closed after the GPU
 * work that was queued since. So one is kept only where that is likely to pay, and harms little if
 * it does not: the program has come back for it once already, and all that is kept fits in a small
 * share of the device's free memory. */
#include "base/clock.h"
#include "base/fork.h"
#include "base/history.h"
#include "base/parse.h"
#include "base/settings.h"
#include "runtime/runtime.h"

enum {
    CLOSES_REMEMBERED = 16384
};

static struct {
    pthread_mutex_t lock;
    struct history closed; /* when each handle was closed as the program asked */
} keep;
FORK_ZEROES(keep);

void keep_close(const void *ptr)
{
    struct import_closed closed;
    if (!import_close_after_wait(ptr, &closed))
        return;
    pthread_mutex_lock(&keep.lock);
    history_put(&keep.closed, CLOSES_REMEMBERED,
                hash64(&closed.key, sizeof(closed.key), closed.context_token), clock_now());
    pthread_mutex_unlock(&keep.lock);
}

void keep_forget(void)
{
    pthread_mutex_lock(&keep.lock);
    history_clear(&keep.closed);
    pthread_mutex_unlock(&keep.lock);
}

uint64_t keep_allowance(const struct import_request *request)
{
    uint64_t share = settings_get(SETTING_KEEP);
    if (share == SETTING_INF)
        return IMPORT_KEEP_ALL;
    uint64_t hash = hash64(&request->key, sizeof(request->key), request->ctx.token);
    uint64_t closed_at;
    pthread_mutex_lock(&keep.lock);
    bool returns = history_get(&keep.closed, hash, &closed_at);
    pthread_mutex_unlock(&keep.lock);
    /* A handle that returns later than IDLE_TIMEOUT would have gained nothing by being kept. */
    if (share == 0 || !returns || clock_now() - closed_at > settings_get(SETTING_IDLE_TIMEOUT))
        return 0;
    const struct backend *backend = request->backend;
    size_t free_bytes;
    return backend->free_bytes && GATED_OR(backend->free_bytes(&request->ctx, &free_bytes), false)
               ? free_bytes / PARSE_WHOLE * share
               : 0;
}
