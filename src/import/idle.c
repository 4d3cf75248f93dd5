/* The mappings that go after IDLE_TIMEOUT: untracked ones, since nobody tells us of their free, and
 * those that keep.c has kept. A hit reads no time; the service thread looks a few times per timeout
 * for mappings whose stamp stands still. */
#include "base/settings.h"
#include "import/internal.h"

enum {
    LOOKS_PER_TIMEOUT = 8
};
#define SHORTEST_PERIOD (5 * CLOCK_MS)

void idle_track(struct mapping *mapping, bool untracked)
{
    cache.stats.mappings_untracked += (uint64_t)untracked - mapping->untracked;
    mapping->untracked = untracked;
    bool timed = untracked || (mapping->kept && mapping->state == MAPPING_OPEN);
    if (mapping->timed == timed)
        return;
    mapping->timed = timed;
    if (!timed) {
        DL_DELETE2(cache.timed, mapping, idle_prev, idle_next);
        return;
    }
    if (!cache.timed)
        poller_ring();
    mapping->idle_since = 0;
    DL_APPEND2(cache.timed, mapping, idle_prev, idle_next);
}

uint64_t idle_serve(uint64_t now)
{
    uint64_t timeout = settings_get(SETTING_IDLE_TIMEOUT);
    if (!cache.timed || timeout == SETTING_INF)
        return CLOCK_NEVER;
    if (now < cache.idle_due)
        return cache.idle_due;

    struct mapping *mapping;
    struct mapping *next;
    DL_FOREACH_SAFE2 (cache.timed, mapping, next, idle_next) {
        bool in_use = mapping->awaited || mapping_in_use(mapping);
        uint32_t last_use = mapping_last_use(mapping);
        if (in_use || !mapping->idle_since || last_use != mapping->seen_use) {
            mapping->seen_use = last_use;
            mapping->idle_since = in_use ? 0 : now;
        } else if (now - mapping->idle_since >= timeout) {
            (void)mapping_doom(mapping);
        }
    }
    (void)evict_tick(); /* so that the next use leaves a new stamp */
    uint64_t period = timeout / LOOKS_PER_TIMEOUT;
    cache.idle_due = clock_after(period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
    return cache.idle_due;
}
