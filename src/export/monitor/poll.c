/* The monitor of last resort: it asks the driver for the ids of the exported allocations. It reads
 * the blocks' probes and not the exports, so that a round costs little more than the driver does.
 * A query may wait behind a free, and so for the GPU, which is why it has a thread of its own. */
#include "base/fork.h"
#include "base/process.h"
#include "export/internal.h"

/* The period stretches with the cost of a round, to keep to 1 part in CPU_SHARE of a core; but no
 * further than leaves a holder time to act within the promised 100 ms. */
#define SHORTEST_PERIOD (20 * CLOCK_MS)
#define LONGEST_PERIOD (90 * CLOCK_MS)

enum {
    CPU_SHARE = 300,
    BATCH = 24,
    /* Drivers carve small allocations out of aligned slabs, and free a slab only as a whole. */
    SLAB_BITS = 21,
    /* Allocations asked about in one round; the rest take their turns in later rounds. A query
     * costs up to 2 microseconds once the driver's tables have left the CPU's caches. */
    URGENT_PER_ROUND = 16384,
    SMALL_PER_ROUND = 256,
    HOOKED_PER_ROUND = 128,
    QUIET_PER_ROUND = 256,
};

/* Which exports a pass asks about. */
enum pass {
    PASS_HOOKED, /* attached, and a hook should see their free; the next two leave these out */
    PASS_URGENT, /* attached: each large one, and of the small ones at least one in each slab */
    PASS_SMALL,  /* attached and small */
    PASS_QUIET,  /* not attached, so that their free leaves nothing pinned */
    PASS_ALL,    /* also the revoked ones, which may have been freed since */
};

/* What a pass has found. */
enum {
    FOUND_FREED = 1 << 0,
    FOUND_SMALL_FREED = 1 << 1,
    FOUND_UNKNOWN = 1 << 2,
};

struct query {
    struct monitor_probe probe;
    uint32_t slot;
    enum backend_liveness liveness;
};

struct batch {
    struct query queries[BATCH];
    size_t count;
    size_t spent; /* of the pass's budget */
    unsigned found;
};

/* Guarded by exports.lock. */
static struct {
    size_t live; /* polled exports that have not ended */
    uint64_t due;
    uint64_t cost; /* of the last round; only two slow ones in a row stretch the period */
    uint32_t next_block[PASS_ALL];
    bool (*read_attachments)(void);
    bool has_thread;
    pthread_cond_t wake; /* `live` is no longer 0 */
} polling;
FORK_ZEROES(polling);

bool monitor_poll_without_pause;

static struct monitor_block *poll_block_of(const struct export *export)
{
    return &exports.blocks[export->slot / MONITOR_BLOCK_SIZE]->monitor;
}

static uint64_t poll_bit_of(const struct export *export)
{
    return UINT64_C(1) << export->slot % MONITOR_BLOCK_SIZE;
}

static bool poll_is_on(const struct export *export)
{
    return poll_block_of(export)->polled & poll_bit_of(export);
}

static void poll_set_bits(const struct export *export, bool polled)
{
    struct monitor_block *block = poll_block_of(export);
    uint64_t bit = poll_bit_of(export);
    bool live = polled && export->state == EXPORT_LIVE;
    polling.live += (size_t)live - ((block->live & bit) != 0);
    block->polled = (block->polled & ~bit) | (polled ? bit : 0);
    block->live = (block->live & ~bit) | (live ? bit : 0);
    block->attached = (block->attached & ~bit) | (export->attachments ? bit : 0);
    block->small = (block->small & ~bit) | (export->memory.size >> SLAB_BITS ? 0 : bit);
}

void monitor_start(const struct export *export)
{
    if (export->kind->monitor != MONITOR_POLL || export->share.free_is_reported ||
        export_is_registered(export))
        return;
    struct monitor_block *block = poll_block_of(export);
    uint64_t bit = poll_bit_of(export);
    block->hooked = (block->hooked & ~bit) | (monitor_is_hooked(export) ? bit : 0);
    block->probes[export->slot % MONITOR_BLOCK_SIZE] =
        (struct monitor_probe){export->kind, export->memory.base, export->memory.size, export->id,
                               export->memory.parts->device};
    poll_set_bits(export, true);
    if (polling.live == 1 && polling.has_thread)
        pthread_cond_signal(&polling.wake);
    else if (polling.live == 1)
        poller_wake();
}

/* A revoked export is still polled, so that a reclaim waits for it once it has been freed. */
void monitor_update(const struct export *export)
{
    poll_set_bits(export, poll_is_on(export) && !export->freed && export->state != EXPORT_DEAD &&
                              !export_is_registered(export));
}

/* *last_slab is that of the last small one that the pass has chosen. */
static uint64_t poll_choose(const struct monitor_block *block, enum pass pass, uintptr_t *last_slab)
{
    uint64_t attached = block->live & block->attached;
    uint64_t unhooked = attached & ~block->hooked;
    uint64_t small = unhooked & block->small;
    if (pass == PASS_HOOKED)
        return attached & block->hooked;
    if (pass == PASS_SMALL)
        return small;
    if (pass == PASS_QUIET)
        return block->live & ~attached;
    if (pass == PASS_ALL)
        return block->polled;
    uint64_t chosen = unhooked & ~small;
    for (; small; small &= small - 1) {
        uintptr_t slab = (uintptr_t)block->probes[__builtin_ctzll(small)].base >> SLAB_BITS;
        chosen |= slab != *last_slab ? small & -small : 0;
        *last_slab = slab;
    }
    return chosen;
}

static void poll_ask_driver(struct query *first, const struct query *end)
{
    for (struct query *at = first; at < end && !process_exiting; at++) {
        const struct monitor_probe *probe = &at->probe;
        const struct backend_kind *kind = probe->kind;
        at->liveness = backend_compare_ids(kind->poll ? kind->poll(probe->base, probe->device)
                                                      : kind->backend->identify(probe->base),
                                           probe->id);
    }
}

/* The slot may have become another export's while the driver was being asked. */
static bool poll_still_covers(const struct export *export, const struct monitor_probe *probe)
{
    for (size_t i = 0; poll_is_on(export) && i < export->memory.count; i++)
        if (export->memory.parts[i].base == probe->base && export->memory.parts[i].id == probe->id)
            return true;
    return false;
}

/* Asks the driver, with the lock released, and empties the batch. */
static void poll_flush(struct batch *batch)
{
    struct query *first = batch->queries;
    const struct query *end = first + batch->count;
    uintptr_t low = UINTPTR_MAX;
    uintptr_t high = 0;
    for (const struct query *at = first; at < end; at++) {
        uintptr_t base = (uintptr_t)at->probe.base;
        low = base < low ? base : low;
        high = base + at->probe.size > high ? base + at->probe.size : high;
    }
    struct driver_call call;
    exports_begin_driver_call(&call, low, high);
    GATED_VOID(poll_ask_driver(first, end));
    exports_end_driver_call(&call);
    for (const struct query *at = first; at < end; at++) {
        struct export *export = export_at(at->slot);
        batch->found |= at->liveness == BACKEND_UNKNOWN ? FOUND_UNKNOWN : 0;
        if (at->liveness == BACKEND_FREED && poll_still_covers(export, &at->probe)) {
            batch->found |= FOUND_FREED;
            batch->found |= export->memory.size >> SLAB_BITS == 0 ? FOUND_SMALL_FREED : 0;
            export_end(export, true);
        }
    }
    batch->count = 0;
}

/* A chunk may lie under a region and under other exports too, and is not asked about for those. */
static void poll_add(struct batch *batch, const struct monitor_probe *probe, uint32_t slot)
{
    batch->spent++;
    if (probe->kind->chunked && export_registered_at(probe->base))
        return;
    batch->queries[batch->count++] = (struct query){*probe, slot, BACKEND_ALLOCATED};
    if (batch->count == BATCH)
        poll_flush(batch);
}

/* The exports that a pass may ask about at all. It changes whenever the lock is released. */
static uint64_t poll_eligible(const struct monitor_block *block, enum pass pass)
{
    return pass == PASS_ALL ? block->polled : block->live;
}

static void poll_add_chunks(struct batch *batch, struct export *export, enum pass pass)
{
    export_pin(export);
    for (size_t i = 0; i < export->memory.count &&
                       (poll_eligible(poll_block_of(export), pass) & poll_bit_of(export));
         i++) {
        const struct backend_memory *part = &export->memory.parts[i];
        poll_add(
            batch,
            &(struct monitor_probe){export->kind, part->base, part->size, part->id, part->device},
            export->slot);
    }
    export_unpin(export);
}

/* Starts at block *cursor, and leaves it where the budget ran out. Gives what it has found. */
static unsigned poll_pass(enum pass pass, size_t budget, uint32_t *cursor)
{
    struct batch batch = {0};
    uint32_t blocks = exports.block_count;
    uintptr_t last_slab = 0;
    for (uint32_t left = blocks; left > 0 && batch.spent < budget; left--) {
        uint32_t first_slot = *cursor * MONITOR_BLOCK_SIZE;
        struct export_block *block = exports.blocks[*cursor];
        *cursor = (*cursor + 1) % blocks;
        for (uint64_t wanted = poll_choose(&block->monitor, pass, &last_slab); wanted;
             wanted &= (wanted - 1) & poll_eligible(&block->monitor, pass)) {
            uint32_t at = (uint32_t)__builtin_ctzll(wanted);
            if (block->monitor.probes[at].id)
                poll_add(&batch, &block->monitor.probes[at], first_slot + at);
            else
                poll_add_chunks(&batch, &block->exports[at], pass);
        }
    }
    if (batch.count > 0)
        poll_flush(&batch);
    return batch.found;
}

/* Makes a round if one is due. Gives the time of the next. */
static uint64_t poll_round(void)
{
    if (process_exiting || polling.live == 0)
        return CLOCK_NEVER;
    uint64_t start = clock_now();
    if (start < polling.due && !monitor_poll_without_pause)
        return polling.due;
    (void)polling.read_attachments();
    uint32_t *next = polling.next_block;
    /* Where one free has passed the hooks by, others may have. */
    unsigned found = poll_pass(PASS_HOOKED, HOOKED_PER_ROUND, &next[PASS_HOOKED]);
    if (found & FOUND_FREED)
        monitor_unhook_all();
    /* Where one small allocation has gone, its whole slab may have. */
    found |= poll_pass(PASS_URGENT, URGENT_PER_ROUND, &next[PASS_URGENT]);
    bool slab_due = found & FOUND_SMALL_FREED;
    (void)poll_pass(PASS_SMALL, slab_due ? SIZE_MAX : SMALL_PER_ROUND, &next[PASS_SMALL]);
    (void)poll_pass(PASS_QUIET, QUIET_PER_ROUND, &next[PASS_QUIET]);
    uint64_t cost = clock_now() - start;
    uint64_t period = clock_earlier(clock_earlier(cost, polling.cost) * CPU_SHARE, LONGEST_PERIOD);
    polling.cost = cost;
    polling.due = start + (period > SHORTEST_PERIOD ? period : SHORTEST_PERIOD);
    if (exports.ending || exports.dead)
        poller_wake(); /* the service thread finishes what has been ended */
    return polling.due;
}

static void *poll_run(void *unused)
{
    gate_allow_halt();
    exports_lock();
    while (!process_exiting) {
        uint64_t due = poll_round();
        if (due == CLOCK_NEVER || !monitor_poll_without_pause)
            (void)clock_wait(&polling.wake, &exports.lock, due);
    }
    pthread_mutex_unlock(&exports.lock);
    return unused;
}

uint64_t monitor_serve(uint64_t now, bool (*read_attachments)(void))
{
    polling.read_attachments = read_attachments;
    if (polling.has_thread || polling.live == 0 || process_exiting)
        return CLOCK_NEVER;
    if (now < polling.due)
        return polling.due;
    clock_init_condition(&polling.wake);
    polling.has_thread = process_thread("ipccache-poll", poll_run, NULL) == IPCCACHE_SUCCESS;
    return polling.has_thread ? CLOCK_NEVER : poll_round();
}

bool monitor_look_now(void)
{
    uint32_t first = 0;
    return !(poll_pass(PASS_ALL, SIZE_MAX, &first) & FOUND_UNKNOWN);
}
