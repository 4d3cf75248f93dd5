/* How much the cache may keep mapped after an unmodified program has closed it.
 *
 * Such a program expects its close to unmap, and an idle mapping can only be closed after the GPU
 * work that was queued since. So one is kept only where that is likely to pay, and harms little if
 * it does not: the program has come back for it once already, and all that is kept fits in a small
 * share of the device's free memory. */
#include "base/clock.h"
#include "base/fork.h"
#include "base/parse.h"
#include "base/settings.h"
#include "runtime/runtime.h"

enum {
    RECENT_SETS = 2048,
    RECENT_WAYS = 8
};

/* The handles that were lately closed as the program asked. There is no lock: if a race loses a
 * cell or mixes up two, one open is merely taken for a first one, or the other way round. */
static struct recent {
    _Atomic uint64_t hash, closed_at;
} recent[RECENT_SETS][RECENT_WAYS];
static _Atomic uint64_t forgotten_at;

/* The cell that has this hash; else the oldest of its set. */
static struct recent *keep_find_cell(uint64_t hash)
{
    struct recent *set = recent[hash % RECENT_SETS];
    struct recent *oldest = set;
    for (struct recent *cell = set; cell < set + RECENT_WAYS; cell++) {
        if (cell->hash == hash)
            return cell;
        if (cell->closed_at < oldest->closed_at)
            oldest = cell;
    }
    return oldest;
}

void keep_close(const void *ptr)
{
    struct import_closed closed;
    if (!import_close_after_wait(ptr, &closed))
        return;
    uint64_t hash = hash64(&closed.key, sizeof(closed.key), closed.context_token);
    struct recent *cell = keep_find_cell(hash);
    cell->hash = hash;
    cell->closed_at = clock_now();
}

void keep_forget(void)
{
    forgotten_at = clock_now();
}
FORK_CALLS(keep_forget);

uint64_t keep_allowance(const struct import_request *request)
{
    uint64_t share = settings_get(SETTING_KEEP);
    if (share == SETTING_INF)
        return IMPORT_KEEP_ALL;
    uint64_t hash = hash64(&request->key, sizeof(request->key), request->ctx.token);
    const struct recent *cell = keep_find_cell(hash);
    uint64_t closed_at = cell->hash == hash ? cell->closed_at : 0;
    /* A handle that returns later than IDLE_TIMEOUT would have gained nothing by being kept. */
    if (share == 0 || closed_at <= forgotten_at ||
        clock_now() - closed_at > settings_get(SETTING_IDLE_TIMEOUT))
        return 0;
    const struct backend *backend = request->backend;
    size_t free_bytes;
    return backend->free_bytes && GATED_OR(backend->free_bytes(&request->ctx, &free_bytes), false)
               ? free_bytes / PARSE_WHOLE * share
               : 0;
}
