/* Which mapping goes when the cache is full: the newest that has not been used again, unless the
 * one that comes in was here before; then one that has not been used since that one last was.
 *
 * The first rule keeps most of a loop that is larger than the cache, and a hot set through a scan.
 * The second lets a new working set in. Hits only stamp their own lease, so both lists are put in
 * order lazily, as their ends are looked at. */
#include "base/settings.h"
#include "import/internal.h"

#include <stdlib.h>

/* When an evicted mapping was last used. Each key has a set of cells, and takes the oldest: two
 * keys with one cell between them would wipe each other out, and neither would ever be let in. */
struct ghost {
    uint32_t check, last_use;
};

enum {
    GHOSTS_PER_MAPPING = 8,
    GHOSTS_PER_SET = 8,
    FEWEST_GHOSTS = 4096
};

uint32_t evict_tick(void)
{
    uint32_t now = atomic_load_explicit(&hit_globals.clock, memory_order_relaxed) + 1;
    atomic_store_explicit(&hit_globals.clock, now, memory_order_relaxed);
    return now;
}

/* The mapping's own cell, if that has *check; else the one that it would take. */
static struct ghost *ghost_of(const struct mapping *mapping, uint32_t *check)
{
    uint64_t hash = hash64(&mapping->key, sizeof(mapping->key), 0);
    *check = (uint32_t)(hash >> 32) | 1;
    if (!cache.ghosts)
        return NULL;
    struct ghost *set = &cache.ghosts[hash % (cache.ghost_count / GHOSTS_PER_SET) * GHOSTS_PER_SET];
    struct ghost *taken = set;
    for (struct ghost *ghost = set; ghost < set + GHOSTS_PER_SET; ghost++) {
        if (ghost->check == *check || !ghost->check) /* a set fills from its start */
            return ghost;
        if (is_earlier(ghost->last_use, taken->last_use))
            taken = ghost;
    }
    return taken;
}

static void leave_ghost(struct mapping *mapping)
{
    size_t wanted = FEWEST_GHOSTS + cache.resident_count * GHOSTS_PER_MAPPING;
    struct ghost *ghosts = wanted > 2 * cache.ghost_count ? calloc(wanted, sizeof(*ghosts)) : NULL;
    if (ghosts) {
        free(cache.ghosts);
        cache.ghosts = ghosts;
        cache.ghost_count = wanted;
    }
    uint32_t check;
    struct ghost *ghost = ghost_of(mapping, &check);
    if (ghost)
        *ghost = (struct ghost){check, mapping_last_use(mapping)};
}

static void promote(struct mapping *mapping)
{
    if (mapping->fresh)
        DL_DELETE2(cache.fresh, mapping, fresh_prev, fresh_next);
    mapping->fresh = false;
}

static void unlist(struct mapping *mapping)
{
    promote(mapping);
    if (mapping->listed)
        DL_DELETE2(cache.aged, mapping, aged_prev, aged_next);
    mapping->listed = false;
}

static void place_last(struct mapping *mapping)
{
    mapping->placed = hit_globals.clock;
    DL_APPEND2(cache.aged, mapping, aged_prev, aged_next);
}

void evict_list(struct mapping *mapping)
{
    if (mapping->listed || !mapping->resident)
        return;
    mapping->listed = mapping->fresh = true;
    place_last(mapping);
    DL_PREPEND2(cache.fresh, mapping, fresh_prev, fresh_next);
}

void evict_forget(struct mapping *mapping)
{
    unlist(mapping);
    if (mapping->resident) {
        cache.resident_count--;
        cache.resident_bytes -= mapping->mapped.size;
    }
    mapping->resident = false;
}

/* Roughly the least recently used; with `before`, only one that has not been used since then. */
static struct mapping *oldest(const uint32_t *before)
{
    for (struct mapping *mapping; (mapping = cache.aged) != NULL;) {
        uint32_t last_use = mapping_last_use(mapping);
        if (before && is_earlier(last_use, *before))
            return mapping;
        /* A use half a turn of the clock ago looks like a later one, however often it is moved. */
        if (mapping->placed == hit_globals.clock || !is_earlier(mapping->placed, last_use))
            return before ? NULL : mapping;
        DL_DELETE2(cache.aged, mapping, aged_prev, aged_next);
        place_last(mapping);
    }
    return NULL;
}

static struct mapping *victim(void)
{
    while (cache.fresh && is_earlier(cache.fresh->born, mapping_last_use(cache.fresh)))
        promote(cache.fresh);
    return cache.fresh ? cache.fresh : oldest(NULL);
}

/* One that is in use stays off the lists, so that it is looked at once and not at every miss. Its
 * last release puts it back, and it goes then only if the cache is still too full. */
static bool evict(struct mapping *mapping)
{
    unlist(mapping);
    bool idle = true;
    struct name *name;
    LL_FOREACH (mapping->names, name) {
        lease_recall(name, 0);
        idle &= !name->leases;
    }
    if (!idle)
        return false;
    if (settings_get(SETTING_ENABLE)) {
        leave_ghost(mapping);
        cache.stats.evictions++;
    }
    return mapping_doom(mapping);
}

static bool is_too_full(void)
{
    return !settings_get(SETTING_ENABLE) ||
           cache.resident_count > settings_get(SETTING_MAX_MAPPINGS) ||
           cache.resident_bytes > settings_get(SETTING_MAX_BYTES);
}

void evict_enforce(void)
{
    for (struct mapping *mapping; is_too_full() && (mapping = victim()) != NULL;)
        (void)evict(mapping);
}

size_t evict_some(size_t count)
{
    size_t evicted = 0;
    for (struct mapping *mapping; evicted < count && (mapping = victim()) != NULL;)
        evicted += evict(mapping);
    return evicted;
}

void evict_admit(struct mapping *mapping)
{
    if (!mapping_counts(mapping))
        return;
    mapping->resident = true;
    cache.resident_count++;
    cache.resident_bytes += mapping->mapped.size;

    uint32_t check;
    const struct ghost *ghost = ghost_of(mapping, &check);
    bool displaced = false;
    if (ghost && ghost->check == check) {
        uint32_t before = ghost->last_use;
        for (struct mapping *older; is_too_full() && (older = oldest(&before)) != NULL;)
            displaced |= evict(older);
    }
    evict_enforce();
    mapping->last_use = evict_tick();
    /* As if it had been used again, which it has. */
    mapping->born = displaced ? mapping->last_use - 1 : mapping->last_use;
}
