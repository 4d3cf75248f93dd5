/* Which mappings stay after an unmodified program has closed them.
 *
 * Such a program expects its close to unmap, and an idle mapping can only be closed after the GPU
 * work that was queued since. So one is kept only where that is likely to pay, and harms little if
 * it does not: the program has come back for it once already, its owner will tell of its free, and
 * all that is kept fits in a small share of the device's free memory. */
#include "base/parse.h"
#include "base/settings.h"
#include "import/internal.h"

#include <stdlib.h>

enum {
    RECENT_SETS = 2048,
    RECENT_WAYS = 8
};

/* A mapping that was closed as the program asked. If it is forgotten early, the handle's next open
 * is merely taken for a first one. */
struct recent {
    uint64_t hash, closed_at;
};

/* The cell that has this hash; else the oldest of its set. */
static struct recent *recent_cell(uint64_t hash)
{
    struct recent *set = &cache.recent[hash % RECENT_SETS * RECENT_WAYS];
    struct recent *oldest = set;
    for (struct recent *cell = set; cell < set + RECENT_WAYS; cell++) {
        if (cell->hash == hash)
            return cell;
        if (cell->closed_at < oldest->closed_at)
            oldest = cell;
    }
    return oldest;
}

static void recent_add(const struct key *key)
{
    if (!cache.recent)
        cache.recent = calloc((size_t)RECENT_SETS * RECENT_WAYS, sizeof(*cache.recent));
    uint64_t hash = hash64(key, sizeof(*key), 0);
    if (cache.recent)
        *recent_cell(hash) = (struct recent){hash, clock_now()};
}

/* A handle that returns later than IDLE_TIMEOUT would have gained nothing by being kept. */
static bool is_recent(const struct key *key)
{
    uint64_t hash = hash64(key, sizeof(*key), 0);
    const struct recent *cell = cache.recent ? recent_cell(hash) : NULL;
    return cell && cell->hash == hash &&
           clock_now() - cell->closed_at <= settings_get(SETTING_IDLE_TIMEOUT);
}

void keep_forget_recent(void)
{
    free(cache.recent);
    cache.recent = NULL;
}

uint64_t keep_allowance(const struct miss *miss)
{
    bool recent = is_recent(&(struct key){miss->request.key, miss->place});
    uint64_t share = settings_get(SETTING_KEEP);
    const struct backend *backend = miss->place->backend;
    if (!recent || share == 0 || share == SETTING_INF || !backend->free_bytes || !gate_enter())
        return 0;
    cache_unlock();
    size_t free_bytes;
    bool known = backend->free_bytes(&miss->place->where, &free_bytes);
    gate_leave();
    cache_lock();
    return known ? free_bytes / PARSE_WHOLE * share : 0;
}

void keep_forget(struct mapping *mapping)
{
    if (mapping->kept)
        cache.kept_bytes[mapping->key.place->where.device] -= mapping->mapped.size;
    mapping->kept = false;
}

bool keep_decide(const struct miss *miss, const struct name *name)
{
    struct mapping *mapping = name->mapping;
    enum import_caller caller = miss->request.caller;
    if (caller == CALLER_PROGRAM &&
        (settings_get(SETTING_KEEP) == SETTING_INF || mapping->mapped.idling == BACKEND_IDLE_FREE))
        caller = CALLER_API;
    if (caller < mapping->caller)
        mapping->caller = caller;
    if (mapping->caller != CALLER_PROGRAM || mapping->doomed || !name->owner)
        keep_forget(mapping);
    if (mapping->caller != CALLER_PROGRAM || mapping->kept)
        return true;

    uint64_t *kept_bytes = &cache.kept_bytes[mapping->key.place->where.device];
    mapping->kept = name->owner && mapping->mapped.idling == BACKEND_IDLE_PINS &&
                    *kept_bytes + mapping->mapped.size <= miss->allowance;
    *kept_bytes += mapping->kept ? mapping->mapped.size : 0;
    return mapping->kept;
}

void import_close_after_wait(const void *ptr)
{
    cache_lock();
    cache.closing_in_caller = true;
    struct mapping *mapping = lease_close(ptr, false);
    cache.closing_in_caller = false;
    if (mapping && cache.pending) {
        const struct place *place = mapping->key.place;
        if (mapping->state == MAPPING_QUEUED &&
            (mapping->caller == CALLER_PROGRAM || !settings_get(SETTING_ENABLE))) {
            recent_add(&mapping->key);
            (void)close_now(mapping, false);
        }
        closer_close_postponed(place);
    }
    if (cache.pending)
        closer_wake();
    cache_unlock();
}
