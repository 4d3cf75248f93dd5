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
    /* Drivers carve small allocations out of aligned slabs, and a slab comes back only as a whole.
     */
    SLAB_BITS = 21,
    /* Allocations asked about in one round; the rest take their turns in later rounds. A query
     * costs up to half a microsecond once the driver's tables have left the CPU's caches. */
    URGENT_PER_ROUND = 16384,
    SMALL_PER_ROUND = 1024,
    QUIET_PER_ROUND = 256,
};

/* Which records a pass asks about. */
enum pass {
    PASS_URGENT, /* attached: each large one, and of the small ones at least one in each slab */
    PASS_SMALL,  /* attached and small */
    PASS_QUIET,  /* not attached, so that their free leaves nothing pinned */
    PASS_ALL,    /* also the revoked ones, which may have been freed since */
};

struct question {
    struct probe probe;
    struct record *record; /* pinned if it has chunks */
    const struct backend *backend;
    enum record_health health;
};

/* What a pass has found. */
enum {
    FOUND_SMALL_FREED = 1 << 0,
    FOUND_UNKNOWN = 1 << 1,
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
    block->small &= ~(UINT64_C(1) << at);
    block->small |= (uint64_t)(memory->size >> SLAB_BITS == 0) << at;
    block->probes[at] = (struct probe){memory->base, memory->count == 1 ? memory->parts->id : 0};
}

static uint64_t choose(const struct record_block *block, enum pass pass)
{
    const uint64_t *polled = block->polled;
    uint64_t small = polled[RECORD_WATCHED] & block->small;
    if (pass == PASS_SMALL)
        return small;
    if (pass == PASS_QUIET)
        return polled[RECORD_QUIET];
    if (pass == PASS_ALL)
        return polled[RECORD_QUIET] | polled[RECORD_WATCHED] | polled[RECORD_ENDING] |
               polled[RECORD_DRAINING];
    uint64_t chosen = polled[RECORD_WATCHED] & ~small;
    for (uintptr_t last_slab = 0; small; small &= small - 1) {
        uintptr_t slab = (uintptr_t)block->probes[__builtin_ctzll(small)].base >> SLAB_BITS;
        chosen |= slab != last_slab ? small & -small : 0;
        last_slab = slab;
    }
    return chosen;
}

/* Gives how many allocations they are about. */
static size_t gather(struct record_block *block, uint64_t wanted, struct question **next)
{
    size_t allocations = 0;
    for (; wanted; wanted &= wanted - 1) {
        int at = __builtin_ctzll(wanted);
        struct record *record = &block->records[at];
        *(*next)++ =
            (struct question){block->probes[at], record, record->memory.backend, HEALTH_INTACT};
        if (!block->probes[at].id)
            record->pins++;
        allocations += block->probes[at].id ? 1 : record->memory.count;
    }
    return allocations;
}

/* Releases the lock meanwhile. Gives what it has found. */
static unsigned ask(struct question *first, const struct question *end)
{
    exports.in_driver++;
    pthread_mutex_unlock(&exports.lock);
    if (gate_enter()) {
        for (struct question *at = first; at < end && !process_exiting; at++)
            at->health = at->probe.id
                             ? record_health(at->backend->identify(at->probe.base), at->probe.id)
                             : record_examine(at->record);
        gate_leave();
    }
    exports_lock();
    exports.in_driver--;
    pthread_cond_broadcast(&exports.drained);
    unsigned found = 0;
    for (const struct question *at = first; at < end; at++) {
        struct record *record = at->record;
        found |= at->health == HEALTH_UNKNOWN ? FOUND_UNKNOWN : 0;
        /* One that was not pinned may by now be another export's. */
        if (at->health == HEALTH_FREED && record->polled &&
            (!at->probe.id ||
             (record->memory.base == at->probe.base && record->memory.parts->id == at->probe.id))) {
            found |= record->memory.size >> SLAB_BITS == 0 ? FOUND_SMALL_FREED : 0;
            record_end(record, true);
        }
        if (!at->probe.id)
            record_unpin(record);
    }
    if (exports.lists[RECORD_ENDING])
        holders_confirm();
    return found;
}

/* Starts at block *cursor, and leaves it where the budget ran out. Gives what ask() does. */
static unsigned poll_records(enum pass pass, size_t budget, uint32_t *cursor)
{
    uint32_t blocks = exports.slots / BLOCK_RECORDS;
    size_t spent = 0;
    unsigned found = 0;
    for (uint32_t left = blocks; left > 0 && spent < budget;) {
        struct question batch[BATCH];
        struct question *end = batch;
        for (; left > 0 && spent < budget && end - batch <= BATCH - BLOCK_RECORDS; left--) {
            struct record_block *block = exports.blocks[*cursor];
            spent += gather(block, choose(block, pass), &end);
            *cursor = (*cursor + 1) % blocks;
        }
        if (end > batch)
            found |= ask(batch, end);
    }
    return found;
}

uint64_t watch_serve(uint64_t now)
{
    exports_lock();
    bool any = !process_exiting && (exports.lists[RECORD_WATCHED] || exports.lists[RECORD_QUIET]);
    if (any && now >= exports.watch_due) {
        uint64_t start = clock_now();
        /* Where one small allocation has gone, its whole slab may have. */
        bool slab_due =
            poll_records(PASS_URGENT, URGENT_PER_ROUND, &exports.next_urgent) & FOUND_SMALL_FREED;
        (void)poll_records(PASS_SMALL, slab_due ? SIZE_MAX : SMALL_PER_ROUND, &exports.next_small);
        (void)poll_records(PASS_QUIET, QUIET_PER_ROUND, &exports.next_quiet);
        uint64_t period = clock_earlier((clock_now() - start) * CPU_SHARE, LONGEST_PERIOD);
        exports.watch_due = start + (period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
    }
    uint64_t due = any ? exports.watch_due : CLOCK_NEVER;
    exports_unlock();
    return due;
}

bool export_find_freed(void)
{
    exports_lock();
    uint32_t first = 0;
    unsigned found = poll_records(PASS_ALL, SIZE_MAX, &first);
    holders_confirm();
    exports_unlock();
    return !(found & FOUND_UNKNOWN);
}
