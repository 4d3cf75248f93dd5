/* Which mappings stay after an unmodified program has closed them.
 *
 * Such a program expects its close to unmap, and an idle mapping can only be closed after the GPU
 * work that was queued since. So one is kept only where that is likely to pay, and harms little if
 * it does not: the program has come back for it once already, its owner will tell of its free, and
 * all that is kept fits in a small share of the device's free memory. */
#include "base/parse.h"
#include "base/process.h"
#include "base/settings.h"
#include "cache/internal.h"

#include <stdlib.h>

enum {
    MOST_RECENT = 1 << 14
};

/* A mapping that was closed as the program asked. */
struct recent {
    struct key key;
    uint64_t closed_at;
    struct recent *prev, *next;
    UT_hash_handle hh;
};

static void recent_free(struct recent *recent)
{
    HASH_DELETE(hh, cache.recent, recent);
    DL_DELETE(cache.recent_by_age, recent);
    free(recent);
}

static void recent_forget_before(uint64_t time)
{
    struct recent *recent;
    struct recent *next;
    DL_FOREACH_SAFE (cache.recent_by_age, recent, next) {
        if (recent->closed_at >= time && HASH_COUNT(cache.recent) <= MOST_RECENT)
            break;
        recent_free(recent);
    }
}

/* If there is no memory for it, the next open is merely taken for a first one. */
static void recent_add(const struct key *key)
{
    struct recent *recent;
    HASH_FIND(hh, cache.recent, key, sizeof(*key), recent);
    if (recent)
        recent_free(recent);
    recent = malloc(sizeof(*recent));
    if (!recent)
        return;
    *recent = (struct recent){.key = *key, .closed_at = clock_now()};
    HASH_ADD(hh, cache.recent, key, sizeof(*key), recent);
    if (HASH_ADDED(hh, recent))
        DL_APPEND(cache.recent_by_age, recent);
    else
        free(recent);
}

void keep_forget_recent(void)
{
    recent_forget_before(CLOCK_NEVER);
}

uint64_t keep_allowance(const struct miss *miss)
{
    /* A handle that returns later than this would have gained nothing by being kept. */
    uint64_t now = clock_now();
    recent_forget_before(now - clock_earlier(settings_get(SETTING_IDLE_TIMEOUT), now));
    struct key key = {miss->request.key, miss->place};
    struct recent *recent;
    HASH_FIND(hh, cache.recent, &key, sizeof(key), recent);
    uint64_t share = settings_get(SETTING_KEEP);
    const struct backend *backend = miss->place->backend;
    if (!recent || share == 0 || share == SETTING_INF || !backend->free_bytes ||
        !process_enter_driver())
        return 0;
    cache_unlock();
    size_t free_bytes;
    bool known = backend->free_bytes(&miss->place->where, &free_bytes);
    process_leave_driver();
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
    enum cache_caller caller = miss->request.caller;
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

void cache_close_after_wait(const void *ptr)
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
