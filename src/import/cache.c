/* The cache as a whole: its start, its timers, and its account of itself. */
#include "base/fork.h"
#include "base/process.h"
#include "import/internal.h"

struct cache cache;
struct hit_globals hit_globals;

void import_init(void)
{
    pthread_mutex_init(&cache.lock, NULL);
    pthread_mutex_init(&cache.peers_lock, NULL);
    clock_init_condition(&cache.changed);
    closer_init();
    reader_init();
    uint64_t cookie;
    process_random(&cookie, sizeof(cookie));
    hit_globals.cookie = cookie;
    process_random(hit_globals.hash_key, sizeof(hit_globals.hash_key));
}

static void import_after_fork(void)
{
    fork_abandon(&cache, sizeof(cache));
    memset(&hit_globals, 0, sizeof(hit_globals));
    import_init();
}
FORK_CALLS(import_after_fork);

bool import_begin_exit(void)
{
    bool locked = process_lock_for_exit(&cache.lock);
    for (int i = 0; i < BACKEND_COUNT; i++)
        hit_globals.current[i] = NULL;
    if (locked) {
        pthread_cond_broadcast(&cache.changed);
        cache_unlock();
    }
    return locked;
}

void import_settings_changed(void)
{
    cache_lock();
    evict_enforce();
    closer_wake();
    cache.idle_due = 0;
    cache_unlock();
    poller_ring();
}

uint64_t import_serve(uint64_t now)
{
    cache_lock();
    uint64_t due = clock_earlier(idle_serve(now), pinned_retry(now));
    due = clock_earlier(due, closer_serve(now));
    bool reap = cache.unused_owners != NULL;
    cache_unlock();
    if (reap)
        owners_reap();
    return due;
}

static bool is_mapped(const struct mapping *mapping)
{
    return mapping->state != MAPPING_OPENING && mapping_counts(mapping);
}

static uint64_t count_hits(void)
{
    uint64_t hits = cache.stats.hits;
    for (const struct reader *reader = cache.readers; reader; reader = reader->next)
        hits += atomic_load_explicit(&reader->hits, memory_order_relaxed);
    return hits;
}

void import_stats(ipccache_stats_t *stats)
{
    cache_lock();
    *stats = cache.stats;
    stats->hits = count_hits();
    for (const struct mapping *mapping = cache.all; mapping; mapping = mapping->all_next) {
        if (!is_mapped(mapping))
            continue;
        if (mapping_in_use(mapping))
            stats->mappings_in_use++;
        else if (mapping->pinned_by)
            stats->pinned_bytes += mapping->mapped.size;
        else
            stats->idle_bytes += mapping->mapped.size;
    }
    cache_unlock();
}

static struct wire_row *row_for(struct wire_report *report, const struct mapping *mapping)
{
    const struct owner *owner = NULL;
    for (const struct name *name = mapping->names; name && !owner; name = name->next)
        owner = name->owner;
    for (;; owner = NULL) {
        for (uint32_t i = 0; i < report->row_count; i++)
            if (report->rows[i].owner == (owner ? owner->id : 0))
                return &report->rows[i];
        if (!owner || report->row_count < WIRE_MAX_ROWS - 1) /* the last is kept for the rest */
            break;
    }
    struct wire_row *row = &report->rows[report->row_count++];
    if (owner)
        *row = (struct wire_row){
            .owner = owner->id, .pid = (uint32_t)owner->channel.pid, .gone = owner->gone};
    return row;
}

void import_report(struct wire_report *report)
{
    report->returning_bytes = close_is_manual() || process_exiting ? 0 : import_returning_bytes();
    cache_lock();
    report->hits = count_hits();
    report->misses = cache.stats.misses;
    report->evictions = cache.stats.evictions;
    report->mappings = cache.stats.mappings;
    report->mapped_bytes = cache.stats.mapped_bytes;
    report->manual_close = close_is_manual();
    for (const struct mapping *mapping = cache.all; mapping; mapping = mapping->all_next) {
        if (!is_mapped(mapping))
            continue;
        bool in_use = mapping_in_use(mapping);
        uint64_t idle_bytes = in_use || mapping->pinned_by ? 0 : mapping->mapped.size;
        struct wire_row *row = row_for(report, mapping);
        row->mappings++;
        row->mappings_in_use += in_use;
        row->bytes += mapping->mapped.size;
        row->idle_bytes += idle_bytes;
        report->mappings_in_use += in_use;
        report->idle_bytes += idle_bytes;
        report->closes_pending +=
            mapping->state == MAPPING_QUEUED || mapping->state == MAPPING_CLOSING;
        if (mapping->pinned_by) {
            report->pinned_bytes += mapping->mapped.size;
            report->pinned_by = mapping->pinned_by;
        }
    }
    cache_unlock();
}
