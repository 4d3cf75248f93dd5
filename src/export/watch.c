/* The free watch. No vendor tells of a free, so the owner asks for its allocations' ids. */
#include "base/process.h"
#include "export/internal.h"

/* The period stretches with the cost of a round, to keep to 1 part in CPU_SHARE of a core; but no
 * further than leaves a holder time to act within the promised 100 ms. */
#define SHORTEST_PERIOD (20 * CLOCK_MS)
#define LONGEST_PERIOD (85 * CLOCK_MS)

enum {
    CPU_SHARE = 200,
    BATCH = 256,
    /* Allocations asked about in one round; the rest take their turns in later rounds. A free that
     * no holder maps pins nothing, so those are in less of a hurry. */
    WATCHED_PER_ROUND = 16384,
    QUIET_PER_ROUND = 2048,
};

/* An ended export has to be asked about only if it was revoked, and may have been freed since. */
static bool is_worth_asking(const struct record *record)
{
    return !record->freed && (record->flags & RECORD_ASK) &&
           record->memory.parts->kind != IPCCACHE_KIND_POOL;
}

/* Releases the lock meanwhile. Goes on from where the last round stopped. */
static void poll_list(enum record_state state, size_t budget)
{
    for (size_t left = exports.counts[state]; left > 0 && budget > 0 && exports.lists[state];) {
        struct record *batch[BATCH];
        bool intact[BATCH];
        size_t count = 0;
        for (; count < BATCH && left > 0 && budget > 0; left--) {
            struct record *record = exports.lists[state];
            record_move(record, state);
            if (!is_worth_asking(record))
                continue;
            record->pins++;
            batch[count++] = record;
            budget -= record->memory.count < budget ? record->memory.count : budget;
        }
        pthread_mutex_unlock(&exports.lock);
        bool entered = process_enter_driver();
        for (size_t i = 0; i < count; i++)
            intact[i] = !entered || record_is_intact(batch[i]);
        if (entered)
            process_leave_driver();
        exports_lock();
        for (size_t i = 0; i < count; i++) {
            if (!intact[i])
                record_end(batch[i], true);
            record_unpin(batch[i]);
        }
        if (exports.lists[RECORD_ENDING])
            holders_confirm();
    }
}

uint64_t watch_serve(uint64_t now)
{
    exports_lock();
    bool any = !process_exiting && (exports.lists[RECORD_WATCHED] || exports.lists[RECORD_QUIET]);
    if (any && now >= exports.watch_due) {
        uint64_t start = clock_now();
        poll_list(RECORD_WATCHED, WATCHED_PER_ROUND);
        poll_list(RECORD_QUIET, QUIET_PER_ROUND);
        uint64_t period = clock_earlier((clock_now() - start) * CPU_SHARE, LONGEST_PERIOD);
        exports.watch_due = start + (period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
    }
    uint64_t due = any ? exports.watch_due : CLOCK_NEVER;
    exports_unlock();
    return due;
}

void export_find_freed(void)
{
    exports_lock();
    holders_confirm(); /* so that none moves from one list to another behind us */
    poll_list(RECORD_QUIET, SIZE_MAX);
    poll_list(RECORD_WATCHED, SIZE_MAX);
    poll_list(RECORD_DRAINING, SIZE_MAX);
    exports_unlock();
}
