/* The free watch. No vendor tells of a free, so the owner asks for its allocations' ids. It reads
 * the blocks' probes and not their records, so that a round costs little more than the driver does.
 */
#include "base/process.h"
#include "export/internal.h"

/* The period stretches with the cost of a round, to keep to 1 part in CPU_SHARE of a core; but no
 * further than leaves a holder time to act within the promised 100 ms. */
#define SHORTEST_PERIOD (20 * CLOCK_MS)
#define LONGEST_PERIOD (90 * CLOCK_MS)

enum {
    CPU_SHARE = 300,
    BATCH = 4 * BLOCK_RECORDS,
    /* Allocations asked about in one round; the rest take their turns in later rounds. A free that
     * no holder maps pins nothing, so those are in less of a hurry. */
    WATCHED_PER_ROUND = 16384,
    QUIET_PER_ROUND = 1024,
};

struct question {
    struct probe probe;
    struct record *record; /* pinned if it has chunks */
    bool intact;
};

void watch_update(struct record *record)
{
    struct record_block *block = exports.blocks[record->slot / BLOCK_RECORDS];
    unsigned at = record->slot % BLOCK_RECORDS;
    for (int state = 0; state < RECORD_STATES; state++)
        block->polled[state] &= ~(UINT64_C(1) << at);
    if (!record->polled)
        return;
    const struct export_memory *memory = &record->memory;
    block->polled[record->state] |= UINT64_C(1) << at;
    block->probes[at] = (struct probe){memory->base, memory->count == 1 ? memory->parts->id : 0};
}

/* Gives how many allocations they are about. */
static size_t gather(struct record_block *block, unsigned states, struct question **next)
{
    uint64_t wanted = 0;
    for (int state = 0; state < RECORD_STATES; state++)
        wanted |= states >> state & 1 ? block->polled[state] : 0;
    size_t allocations = 0;
    for (; wanted; wanted &= wanted - 1) {
        int at = __builtin_ctzll(wanted);
        struct record *record = &block->records[at];
        *(*next)++ = (struct question){block->probes[at], record, true};
        if (!block->probes[at].id)
            record->pins++;
        allocations += block->probes[at].id ? 1 : record->memory.count;
    }
    return allocations;
}

/* Releases the lock meanwhile. */
static void ask(struct question *first, const struct question *end)
{
    pthread_mutex_unlock(&exports.lock);
    if (process_enter_driver()) {
        const struct backend *gpu = backend_chosen();
        for (struct question *at = first; at < end; at++)
            at->intact = at->probe.id ? gpu->identify(at->probe.base) == at->probe.id
                                      : record_is_intact(at->record);
        process_leave_driver();
    }
    exports_lock();
    for (const struct question *at = first; at < end; at++) {
        struct record *record = at->record;
        /* One that was not pinned may by now be another export's. */
        if (!at->intact && record->polled &&
            (!at->probe.id ||
             (record->memory.base == at->probe.base && record->memory.parts->id == at->probe.id)))
            record_end(record, true);
        if (!at->probe.id)
            record_unpin(record);
    }
    if (exports.lists[RECORD_ENDING])
        holders_confirm();
}

/* `states` has a bit for each. Starts at block *cursor, and leaves it where the budget ran out. */
static void poll_records(unsigned states, size_t budget, uint32_t *cursor)
{
    uint32_t blocks = exports.slots / BLOCK_RECORDS;
    size_t spent = 0;
    for (uint32_t left = blocks; left > 0 && spent < budget;) {
        struct question batch[BATCH];
        struct question *end = batch;
        for (; left > 0 && spent < budget && end - batch <= BATCH - BLOCK_RECORDS; left--) {
            spent += gather(exports.blocks[*cursor], states, &end);
            *cursor = (*cursor + 1) % blocks;
        }
        if (end > batch)
            ask(batch, end);
    }
}

uint64_t watch_serve(uint64_t now)
{
    exports_lock();
    bool any = !process_exiting && (exports.lists[RECORD_WATCHED] || exports.lists[RECORD_QUIET]);
    if (any && now >= exports.watch_due) {
        uint64_t start = clock_now();
        poll_records(1U << RECORD_WATCHED, WATCHED_PER_ROUND, &exports.next_watched);
        poll_records(1U << RECORD_QUIET, QUIET_PER_ROUND, &exports.next_quiet);
        uint64_t period = clock_earlier((clock_now() - start) * CPU_SHARE, LONGEST_PERIOD);
        exports.watch_due = start + (period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
    }
    uint64_t due = any ? exports.watch_due : CLOCK_NEVER;
    exports_unlock();
    return due;
}

/* Of revoked exports too, which may have been freed since. */
void export_find_freed(void)
{
    exports_lock();
    uint32_t first = 0;
    poll_records(~0U, SIZE_MAX, &first);
    holders_confirm();
    exports_unlock();
}
