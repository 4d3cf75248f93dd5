/* The holder's figures, for ipccache_stats and `ipccache ps`. */
#include "import/internal.h"

/* Returns with the lock held. An entry is in use if its `census` is at least the result.
 * There is a lease for each thread and entry, and nearly all are idle. Since their memory is never
 * freed, they are read in the order of their addresses, and with no lock. */
static uint64_t report_take_census(void)
{
    static _Atomic uint64_t latest;
    uint64_t census = ++latest;
    cache_lock();
    const struct lease_block *block = cache.lease_blocks;
    cache_unlock();
    for (; block; block = block->next) {
        const struct lease *lease = block->leases;
        while (lease < block->leases + BLOCK_LEASES && !lease_is_in_use(lease))
            lease++;
        if (lease == block->leases + BLOCK_LEASES)
            continue;
        cache_lock();
        for (; lease < block->leases + BLOCK_LEASES; lease++)
            if (lease->alias && lease_is_in_use(lease))
                lease->alias->entry->census = latest;
        cache_unlock();
    }
    cache_lock();
    return census;
}

/* NULL if the entry is untracked. */
static const struct owner *report_owner_of(const struct entry *entry)
{
    const struct alias *alias = entry->aliases;
    while (alias && !alias->owner)
        alias = alias->next;
    return alias ? alias->owner : NULL;
}

static struct wire_row *report_row_for(struct wire_report *report, const struct entry *entry)
{
    const struct owner *owner = report_owner_of(entry);
    return owner ? wire_row_for(report, owner->id, owner->link.channel.pid, owner->gone)
                 : wire_row_for(report, 0, 0, false);
}

/* Each chunk counts for the first entry that has it, and is idle if no `busy` one has it. */
static void report_add_chunks(ipccache_stats_t *stats, struct wire_report *report,
                              struct range *busy)
{
    uintptr_t counted = 0;
    for (struct range *at = NULL; (at = range_next(cache.mapped, counted, UINTPTR_MAX, at));) {
        uintptr_t start = at->start > counted ? at->start : counted;
        uint64_t idle_bytes = range_uncovered(busy, start, at->end);
        stats->idle_bytes += idle_bytes;
        counted = at->end;
        if (!report)
            continue;
        struct wire_row *row = report_row_for(report, CONTAINER_OF(at, struct entry, mapped));
        row->bytes += at->end - start;
        row->idle_bytes += idle_bytes;
    }
}

void import_stats(ipccache_stats_t *stats, struct wire_report *report)
{
    uint64_t census = report_take_census();
    *stats = cache.stats;
    for (const struct thread_cache *thread = cache.threads; thread; thread = thread->next)
        stats->hits += atomic_load_explicit(&thread->hits, memory_order_relaxed);
    for (const struct entry *entry = cache.timed; entry; entry = entry->next)
        stats->mappings_untracked += aliases_tracking(entry) == TRACKING_NONE;
    /* The pinned ones go into the tally first, so that what each adds is pinned. */
    struct range *busy = NULL;
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next)
        if (entry->pinned_by && entry->mapping.kind->maps)
            stats->pinned_bytes += bytes_count_in(&busy, &entry->counted, &entry->mapping);
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next) {
        if (entry->state == ENTRY_OPENING || !entry->mapping.kind->maps)
            continue;
        bool in_use = entry->state == ENTRY_OPEN && entry->census >= census;
        stats->mappings_in_use += in_use;
        if (in_use)
            (void)bytes_count_in(&busy, &entry->counted, &entry->mapping);
        uint64_t bytes = entry->mapping.kind->chunked ? 0 : entry->mapping.size;
        uint64_t idle_bytes = in_use || entry->pinned_by ? 0 : bytes;
        stats->idle_bytes += idle_bytes;
        if (!report)
            continue;
        struct wire_row *row = report_row_for(report, entry);
        row->mappings++;
        row->mappings_in_use += in_use;
        row->bytes += bytes;
        row->idle_bytes += idle_bytes;
        report->closes_pending += entry_is_pending(entry);
        report->pinned_by = entry->pinned_by ? entry->pinned_by : report->pinned_by;
    }
    report_add_chunks(stats, report, busy);
    cache_unlock();
}

/* ---- The listing ---- */

static void report_list_mapping(struct listing *listing, const struct entry *entry, bool in_use)
{
    const struct backend_mapping *mapping = &entry->mapping;
    const struct backend_kind *kind = mapping->kind;
    const struct owner *owner = report_owner_of(entry);
    bool ended = owner ? !aliases_are_exported(entry) : entry->stale;
    bool borrowed = !kind->on_device && kind->monitor == MONITOR_NONE;
    struct listing_piece piece = {
        .role = PIECE_MAPPED,
        .backend = (uint8_t)kind->backend->id,
        .flags =
            (uint16_t)(PIECE_FIRST | (kind->chunked ? PIECE_CHUNK : 0) | (ended ? PIECE_ENDED : 0) |
                       (in_use ? PIECE_IN_USE : 0) | (entry->pinned_by ? PIECE_PINNED : 0) |
                       (borrowed ? PIECE_BORROWED : 0)),
        .owner = owner ? owner->id : 0,
        .id = owner && !kind->chunked && !borrowed ? entry->stamp : 0,
        .bytes = mapping->size};
    memcpy(piece.uuid, entry->uuid, sizeof(piece.uuid));
    /* A close that is under way changes the chunks with no lock. */
    if (!kind->next_chunk || entry->state == ENTRY_CLOSING) {
        listing_add_piece(listing, piece);
        return;
    }
    struct backend_chunk chunk;
    for (size_t next = 0; !listing->failed && kind->next_chunk(mapping, &next, &chunk);) {
        piece.id = owner ? chunk.id : 0;
        piece.bytes = chunk.size;
        listing_add_piece(listing, piece);
        piece.flags &= (uint16_t)~PIECE_FIRST;
    }
}

static void report_list_helper(struct listing *listing, const struct device *device)
{
    struct listing_piece piece = {.role = PIECE_HELPER,
                                  .backend = (uint8_t)device->backend->id,
                                  .bytes = device->queue.helper->bytes};
    memcpy(piece.uuid, device->queue.uuid, sizeof(piece.uuid));
    listing_add_piece(listing, piece);
}

void import_list(struct listing *listing)
{
    uint64_t census = report_take_census();
    for (const struct owner *owner = cache.owners; owner; owner = owner->hh.next)
        if (owner->aliases)
            listing_add_process(listing, owner->id, owner->link.channel.pid, owner->gone,
                                owner->command);
    for (const struct entry *entry = cache.entries; entry; entry = entry->all_next)
        if (entry->state != ENTRY_OPENING && entry->mapping.kind->maps)
            report_list_mapping(listing, entry,
                                entry->state == ENTRY_OPEN && entry->census >= census);
    for (const struct device *device = cache.devices; device; device = device->next)
        if (device->queue.helper)
            report_list_helper(listing, device);
    cache_unlock();
}
