/* A record's life: made, live, ended, drained of its holders, and recycled. */
#include "base/fork.h"
#include "export/internal.h"

#include <stdlib.h>

struct exports exports;

void export_init(void)
{
    pthread_mutex_init(&exports.making, NULL);
    pthread_mutex_init(&exports.lock, NULL);
    clock_init_condition(&exports.drained);
}

static void export_after_fork(void)
{
    /* The table of blocks is large, and untouched in a process that exports nothing. */
    fork_abandon(&exports, exports.hints ? sizeof(exports) : offsetof(struct exports, blocks));
    export_init();
}
FORK_CALLS(export_after_fork);

struct record *record_at(uint32_t slot)
{
    if (slot >= PAGE_SLOTS)
        return NULL;
    struct record_block *block =
        atomic_load_explicit(&exports.blocks[slot / BLOCK_RECORDS], memory_order_acquire);
    return block ? &block->records[slot % BLOCK_RECORDS] : NULL;
}

static void enter(struct record *record, enum record_state state)
{
    record->state = state;
    /* The newest spare is used first, which keeps the liveness page small. */
    if (state == RECORD_SPARE)
        DL_PREPEND(exports.lists[state], record);
    else
        DL_APPEND(exports.lists[state], record);
    exports.counts[state]++;
}

void record_move(struct record *record, enum record_state state)
{
    DL_DELETE(exports.lists[record->state], record);
    exports.counts[record->state]--;
    enter(record, state);
    record->polled &= state != RECORD_DEAD;
    watch_update(record);
}

ipccache_status_t record_new(struct record **record)
{
    if (!exports.lists[RECORD_SPARE]) {
        if (exports.slots == PAGE_SLOTS)
            return error_set(IPCCACHE_ERR_NO_RESOURCES,
                             "the limit of %d exports in a process is reached; free or revoke some",
                             PAGE_SLOTS);
        if (!exports.hints) /* untouched pages cost nothing */
            exports.hints = calloc(HINT_SETS, sizeof(*exports.hints));
        struct record_block *block =
            exports.hints ? aligned_alloc(alignof(struct record_block), sizeof(*block)) : NULL;
        if (!block)
            return error_no_memory();
        memset(block, 0, sizeof(*block));
        for (uint32_t i = BLOCK_RECORDS; i-- > 0;) {
            block->records[i].slot = exports.slots + i;
            enter(&block->records[i], RECORD_SPARE);
        }
        exports.blocks[exports.slots / BLOCK_RECORDS] = block;
        exports.slots += BLOCK_RECORDS;
    }
    *record = exports.lists[RECORD_SPARE];
    record_move(*record, RECORD_NEW);
    memset(&(*record)->pins, 0, sizeof(**record) - offsetof(struct record, pins));
    return IPCCACHE_SUCCESS;
}

struct record *record_overlapping(const void *ptr, size_t size, struct record *after)
{
    struct range *range = range_next(exports.ranges, (uintptr_t)ptr, (uintptr_t)ptr + size,
                                     after ? &after->range : NULL);
    return range ? CONTAINER_OF(range, struct record, range) : NULL;
}

void record_end(struct record *record, bool freed)
{
    record->freed |= freed;
    record->polled &= !freed;
    watch_update(record);
    if (!record_is_live(record))
        return;
    record->tag = 0;
    presence_remove(record);
    if (record->flags & RECORD_NATIVE)
        HASH_DELETE(hh, exports.by_handle, record);
    record_move(record, RECORD_ENDING);
    holders_tell(record);
}

void record_settle(struct record *record)
{
    if (record->state == RECORD_QUIET && record->attachments)
        record_move(record, RECORD_WATCHED);
    else if (record->state == RECORD_WATCHED && !record->attachments)
        record_move(record, RECORD_QUIET);
    if (record->state == RECORD_DRAINING && !record->attachments && record->pins == 0) {
        range_remove(&exports.ranges, &record->range);
        record_move(record, RECORD_DEAD);
    }
}

void record_unpin(struct record *record)
{
    record->pins--;
    record_settle(record);
}

enum record_health record_examine(const struct record *record)
{
    const struct export_memory *memory = &record->memory;
    if (memory->count > 2 && memory->kind->identify_chunks &&
        memory->kind->identify_chunks(memory->parts, memory->count))
        return HEALTH_INTACT;
    enum record_health health = HEALTH_INTACT;
    for (size_t i = 0; i < memory->count && health == HEALTH_INTACT; i++)
        health =
            record_health(memory->backend->identify(memory->parts[i].base), memory->parts[i].id);
    return health;
}

void record_unshare(const struct export_memory *memory, struct backend_share *share)
{
    if (memory->kind->unshare && gate_enter()) {
        struct error before = *error_last();
        memory->kind->unshare(memory->parts, share);
        error_restore(&before);
        gate_leave();
    }
    free(memory->parts);
}

void exports_unlock(void)
{
    for (struct record *record; (record = exports.lists[RECORD_DEAD]) != NULL;) {
        struct export_memory memory = record->memory;
        struct backend_share share = record->share;
        record_move(record, RECORD_SPARE);
        exports.in_driver++;
        pthread_mutex_unlock(&exports.lock);
        record_unshare(&memory, &share);
        exports_lock();
        exports.in_driver--;
        pthread_cond_broadcast(&exports.drained);
    }
    pthread_mutex_unlock(&exports.lock);
}

void export_stats(ipccache_stats_t *stats)
{
    exports_lock();
    stats->exports = exports_live();
    exports_unlock();
}

void export_report(struct wire_report *report)
{
    exports_lock();
    for (int state = RECORD_UNPOLLED; state <= RECORD_DRAINING; state++) {
        for (const struct record *record = exports.lists[state]; record; record = record->next) {
            if (record_is_live(record)) {
                report->exports++;
                report->exported_bytes += record->memory.size;
            } else if (record->attachments) {
                report->ended_exports++;
                report->ended_bytes += record->memory.size;
            }
        }
    }
    exports_unlock();
}
