/* Which entry goes when the cache is full: the newest that has not been used again, unless the
 * one that comes in was here before; then one that has not been used since that one last was.
 *
 * The first rule keeps most of a loop that is larger than the cache, and a hot set through a scan.
 * The second lets a new working set in. A hit only writes the time into its own lease, so both
 * lists are put in order lazily, as their ends are looked at. */
#include "base/fork.h"
#include "base/history.h"
#include "import/internal.h"

enum {
    GHOSTS_PER_ENTRY = 8,
    FEWEST_GHOSTS = 4096
};

static struct {
    /* The candidates: `aged` has all, the least recently used first; `fresh` has those that have
     * not been used again, the newest first. */
    struct entry *aged, *fresh;
    uint64_t count, bytes; /* of the open entries */
    struct range *tally;
    struct history ghosts; /* when each evicted entry was last used */
} eviction;
FORK_ZEROES(eviction);

uint32_t evict_tick(void)
{
    uint32_t now = atomic_load_explicit(&hit_globals.clock, memory_order_relaxed) + 1;
    atomic_store_explicit(&hit_globals.clock, now, memory_order_relaxed);
    return now;
}

static void evict_promote(struct entry *entry)
{
    if (entry->fresh_prev)
        DL_DELETE2(eviction.fresh, entry, fresh_prev, fresh_next);
    entry->fresh_prev = NULL;
}

static void evict_unlist(struct entry *entry)
{
    evict_promote(entry);
    if (entry->aged_prev)
        DL_DELETE2(eviction.aged, entry, aged_prev, aged_next);
    entry->aged_prev = NULL;
}

static void evict_append(struct entry *entry)
{
    entry->moved = hit_globals.clock;
    DL_APPEND2(eviction.aged, entry, aged_prev, aged_next);
}

void evict_list(struct entry *entry)
{
    ASSERT(entry->state == ENTRY_OPEN);
    if (entry->aged_prev || !entry->mapping.kind->maps)
        return;
    evict_append(entry);
    DL_PREPEND2(eviction.fresh, entry, fresh_prev, fresh_next);
}

void evict_remove(struct entry *entry)
{
    if (!entry->mapping.kind->maps)
        return;
    ASSERT(eviction.count > 0 && eviction.bytes >= entry->mapping.size);
    evict_unlist(entry);
    eviction.count--;
    eviction.bytes -= bytes_count_out(&eviction.tally, &entry->resident, &entry->mapping);
}

/* Roughly the least recently used; with `before`, only one that has not been used since then. */
static struct entry *evict_oldest(const uint32_t *before)
{
    for (struct entry *entry; (entry = eviction.aged) != NULL;) {
        uint32_t last_use = aliases_last_use(entry);
        if (before && tick_is_earlier(last_use, *before))
            return entry;
        /* If it has been used since it was moved, it goes to the back; but only once a tick, since
         * a use more than half the clock's range ago always looks like a later one. */
        if (entry->moved == hit_globals.clock || !tick_is_earlier(entry->moved, last_use))
            return before ? NULL : entry;
        DL_DELETE2(eviction.aged, entry, aged_prev, aged_next);
        evict_append(entry);
    }
    return NULL;
}

static struct entry *evict_victim(void)
{
    while (eviction.fresh &&
           tick_is_earlier(eviction.fresh->born, aliases_last_use(eviction.fresh)))
        evict_promote(eviction.fresh);
    return eviction.fresh ? eviction.fresh : evict_oldest(NULL);
}

/* One that is in use stays off the lists, so that it is looked at once and not at every miss. Its
 * last release puts it back, and it goes then only if the cache is still too full. */
static bool evict_if_idle(struct entry *entry)
{
    evict_unlist(entry);
    for (struct alias *alias = entry->aliases; alias; alias = alias->next)
        lease_recall(alias, 0);
    if (aliases_have_leases(entry))
        return false;
    if (settings_get(SETTING_ENABLE)) {
        history_put(&eviction.ghosts, FEWEST_GHOSTS + eviction.count * GHOSTS_PER_ENTRY,
                    key_hash(&entry->key), aliases_last_use(entry));
        cache.stats.evictions++;
    }
    return entry_evict(entry);
}

static bool evict_is_too_full(void)
{
    return !settings_get(SETTING_ENABLE) || eviction.count > settings_get(SETTING_MAX_MAPPINGS) ||
           eviction.bytes > settings_get(SETTING_MAX_BYTES);
}

void evict_enforce(void)
{
    for (struct entry *entry; evict_is_too_full() && (entry = evict_victim()) != NULL;)
        (void)evict_if_idle(entry);
}

size_t evict_some(size_t count)
{
    size_t evicted = 0;
    for (struct entry *entry; evicted < count && (entry = evict_victim()) != NULL;)
        evicted += evict_if_idle(entry);
    return evicted;
}

void evict_add(struct entry *entry)
{
    if (!entry->mapping.kind->maps)
        return;
    eviction.count++;
    eviction.bytes += bytes_count_in(&eviction.tally, &entry->resident, &entry->mapping);

    uint64_t ghost;
    bool displaced = false;
    if (history_get(&eviction.ghosts, key_hash(&entry->key), &ghost)) {
        uint32_t before = (uint32_t)ghost;
        for (struct entry *older; evict_is_too_full() && (older = evict_oldest(&before)) != NULL;)
            displaced |= evict_if_idle(older);
    }
    evict_enforce();
    entry->last_use = evict_tick();
    /* One that has displaced another was here before, so it counts as used again. */
    entry->born = displaced ? entry->last_use - 1 : entry->last_use;
}
