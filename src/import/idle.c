/* Evicts the entries in cache.timed after IDLE_TIMEOUT. A hit reads no time: the service thread
 * looks at each entry a few times per timeout, and sees whether its last use has changed. */
#include "import/internal.h"

enum {
    LOOKS_PER_TIMEOUT = 8,
    ENTRIES_PER_TURN = 128, /* the lock is released after so many */
};
#define SHORTEST_PERIOD (5 * CLOCK_MS)

static void idle_look_at(struct entry *entry, uint64_t now, uint64_t timeout)
{
    bool in_use = aliases_in_use(entry);
    uint32_t last_use = aliases_last_use(entry);
    entry->seen_at = now;
    DL_DELETE(cache.timed, entry);
    DL_APPEND(cache.timed, entry);
    if (in_use || !entry->idle_since || last_use != entry->seen_use) {
        entry->seen_use = last_use;
        entry->idle_since = in_use ? 0 : now;
    } else if (now - entry->idle_since >= timeout) {
        (void)entry_evict(entry);
    }
}

/* The list is in the order of seen_at. Time is cut into periods, and each entry gets one look in
 * each, so that they all share a wake-up. */
uint64_t idle_serve(uint64_t now)
{
    uint64_t timeout = settings_get(SETTING_IDLE_TIMEOUT);
    if (!cache.timed || timeout == SETTING_INF)
        return CLOCK_NEVER;
    uint64_t period = timeout / LOOKS_PER_TIMEOUT;
    period = period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD;
    uint64_t period_start = now - now % period;
    int looks = 0;
    for (; looks < ENTRIES_PER_TURN && cache.timed && cache.timed->seen_at < period_start; looks++)
        idle_look_at(cache.timed, now, timeout);
    if (looks > 0)
        (void)evict_tick(); /* so that the next use changes last_use */
    return looks == ENTRIES_PER_TURN ? now : period_start + period;
}
