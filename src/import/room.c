/* When an open is refused: close what may be in its way, the likeliest first, so that it can be
 * tried again. Each call takes one step, and finds the next from the state of the cache alone. */
#include "base/settings.h"
#include "import/internal.h"

#include <errno.h>
#include <inttypes.h>

/* What the owner has ended may not have reached us as a message yet. */
static void end_stale_names(void)
{
    owners_read();
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next) {
        for (struct name *name = mapping->names; name;) {
            if (!name->live || name_is_current(name)) {
                name = name->next;
                continue;
            }
            name_end(name);
            name = mapping->names;
        }
    }
}

/* The idle mappings of one owner, with those that could be anyone's; `before` limits their age. */
static size_t evict_matching(const uint64_t *owner, const uint32_t *before)
{
    size_t evicted = 0;
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next) {
        if (!mapping->resident || mapping->awaited || mapping_in_use(mapping) ||
            (owner && *owner && mapping->owner_id && mapping->owner_id != *owner) ||
            (before && is_earlier(*before, mapping->born)))
            continue;
        evicted += mapping_doom(mapping);
    }
    cache.stats.evictions += evicted;
    return evicted;
}

static struct refused *find_refused(const struct key *identity)
{
    for (struct refused *refused = cache.refused; refused < cache.refused + REFUSED_KEPT; refused++)
        if (memcmp(&refused->key, identity, sizeof(*identity)) == 0)
            return refused;
    return NULL;
}

static size_t evict_for(const struct miss *miss)
{
    /* A handle that failed with all idle mappings closed is either bad, or was kept out by the ones
     * then in use. Only those are worth closing for it, so a bad one cannot empty the cache again.
     * But if the driver has not allowed more mappings since, newer ones may have taken their room.
     */
    const struct refused *refused =
        miss->refusal == BACKEND_REFUSED_FULL ? NULL : find_refused(&miss->identity);
    bool suspect = refused && cache.stats.mappings > refused->mappings;
    if (miss->refusal == BACKEND_REFUSED_OWNER)
        return evict_matching(&miss->request.locator.owner, suspect ? &refused->clock : NULL);
    if (suspect)
        return evict_matching(NULL, &refused->clock);
    return evict_some((size_t)1 << (miss->evictions < 30 ? miss->evictions : 30));
}

static ipccache_status_t give_up(const struct miss *miss, ipccache_status_t status)
{
    if (!find_refused(&miss->identity))
        cache.refused[cache.next_refused++ % REFUSED_KEPT] =
            (struct refused){miss->identity, evict_tick(), cache.stats.mappings};
    if (miss->refusal == BACKEND_REFUSED_OWNER)
        return status;
    bool unclear = miss->refusal == BACKEND_REFUSED_UNCLEAR;
    const struct refused *refused = find_refused(&miss->identity);
    if (unclear && (cache.stats.mappings == 0 || cache.stats.mappings > refused->mappings))
        return status;
    const struct error *error = error_last();
    return error_driver(IPCCACHE_ERR_NO_RESOURCES, error->code,
                        "%s. Every idle mapping has been closed, and the limit was met with "
                        "%" PRIu64 " mappings (%" PRIu64 " bytes) in use; release some%s",
                        error->text, cache.stats.mappings, cache.stats.mapped_bytes,
                        unclear ? ", unless the handle itself is bad" : "");
}

/* Whether closing it might cure the miss's refusal. */
static bool may_be_in_the_way(const struct mapping *mapping, const void *arg)
{
    const struct miss *miss = arg;
    uint64_t owner = miss->request.locator.owner;
    return miss->refusal != BACKEND_REFUSED_OWNER || !owner || !mapping->owner_id ||
           mapping->owner_id == owner;
}

/* A close that has been tried before promises no room. */
static bool is_room_coming(const struct miss *miss)
{
    for (const struct mapping *mapping = cache.pending; mapping; mapping = mapping->pending_next)
        if (!mapping->pinned_by && may_be_in_the_way(mapping, miss))
            return true;
    return false;
}

/* A preloaded caller cannot be told to try again later. Without us it would have closed those
 * mappings itself, and waited for the GPU for as long as that took. */
static bool wait_for_room(struct miss *miss)
{
    if (miss->request.caller == CALLER_API || miss->refusal != BACKEND_REFUSED_OWNER)
        return miss->may_wait &&
               close_wait(may_be_in_the_way, miss, miss->deadline, miss_may_close(miss));
    bool closed = close_wait(may_be_in_the_way, miss, CLOCK_NEVER, miss_may_close(miss));
    miss->deadline = clock_after(settings_get(SETTING_TIMEOUT));
    return closed;
}

ipccache_status_t room_make(struct miss *miss, ipccache_status_t status)
{
    /* So few mappings are kept for a preloaded program that they reach no limit of the driver's.
     * The handle is bad, then, and closing them would only make the program wait for the GPU. */
    if (miss->request.caller == CALLER_PROGRAM && miss->refusal == BACKEND_REFUSED_UNCLEAR &&
        settings_get(SETTING_KEEP) != SETTING_INF)
        return status;
    /* Something that has been closed since the open began may have been what was in its way. */
    bool changed = cache.closes != miss->closes_before;
    /* Looking at every name is for overlaps; a full driver is served as well by any eviction. */
    if (!changed && !is_room_coming(miss) && miss->refusal != BACKEND_REFUSED_FULL &&
        miss->evictions == 0)
        end_stale_names();
    if (!changed && !is_room_coming(miss)) {
        changed =
            error_last()->code == EMFILE && owners_drop_unused(miss->request.locator.owner) > 0;
        if (!changed && evict_for(miss) == 0)
            return give_up(miss, status);
        miss->evictions += !changed;
    }
    if (clock_now() > miss->deadline && miss->retries > 0)
        return miss_gave_up(miss, "the driver to find room");
    miss->retries++;
    closer_hurry_all();
    if (changed || wait_for_room(miss))
        return IPCCACHE_SUCCESS;
    return miss_gave_up(miss, "the close of mappings that are in the way, which waits for the GPU");
}
