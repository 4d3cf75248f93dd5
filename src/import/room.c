/* When an open is refused: close what may be in its way, the likeliest first, so that it can be
 * tried again. Each call takes one step, and finds the next from the state of the cache alone. */
#include "base/fork.h"
#include "import/internal.h"

#include <errno.h>
#include <inttypes.h>

enum {
    REFUSED_KEPT = 64
};

/* The last handles that the driver refused though nothing was left to close. */
static struct refused {
    struct key key;
    uint32_t tick;
    uint64_t mappings; /* that were open then */
} refusals[REFUSED_KEPT];
FORK_ZEROES(refusals);

/* An entry whose owner is not known could be anyone's, and owner 0 stands for any. */
static bool room_may_be_of(const struct entry *entry, uint64_t owner)
{
    return !owner || !entry->owner_id || entry->owner_id == owner;
}

/* Evicts the owner's idle entries; with `before`, only those that were opened by then. */
static size_t room_evict_matching(uint64_t owner, const uint32_t *before)
{
    size_t evicted = 0;
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next)
        if (entry->state == ENTRY_OPEN && entry->mapping.kind->maps &&
            room_may_be_of(entry, owner) && !(before && tick_is_earlier(*before, entry->born)) &&
            !aliases_in_use(entry))
            evicted += entry_evict(entry);
    cache.stats.evictions += evicted;
    return evicted;
}

static struct refused *room_find_refusal(const struct key *identity)
{
    for (struct refused *refused = refusals; refused < refusals + REFUSED_KEPT; refused++)
        if (memcmp(&refused->key, identity, sizeof(*identity)) == 0)
            return refused;
    return NULL;
}

static size_t room_evict(const struct miss *miss)
{
    /* A handle that failed before, with all idle entries closed, is either bad or was kept out by
     * those then in use. So only those are closed for it, and a bad handle cannot empty the cache
     * again. That holds once the driver has allowed more mappings than it did then: until then,
     * newer entries may simply have taken the room. */
    const struct refused *refused =
        miss->refusal == BACKEND_REFUSED_FULL ? NULL : room_find_refusal(&miss->identity);
    bool suspect = refused && cache.stats.mappings > refused->mappings;
    if (miss->refusal == BACKEND_REFUSED_OWNER)
        return room_evict_matching(miss->request.locator.owner, suspect ? &refused->tick : NULL);
    if (suspect)
        return room_evict_matching(0, &refused->tick);
    return evict_some((size_t)1 << (miss->evictions < 30 ? miss->evictions : 30));
}

static ipccache_status_t room_give_up(const struct miss *miss, ipccache_status_t status)
{
    static unsigned next;
    if (!room_find_refusal(&miss->identity))
        refusals[next++ % REFUSED_KEPT] =
            (struct refused){miss->identity, evict_tick(), cache.stats.mappings};
    if (miss->refusal == BACKEND_REFUSED_OWNER)
        return status;
    bool unclear = miss->refusal == BACKEND_REFUSED_UNCLEAR;
    const struct refused *refused = room_find_refusal(&miss->identity);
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
static bool room_may_be_in_the_way(const struct entry *entry, const void *arg)
{
    const struct miss *miss = arg;
    return miss->refusal != BACKEND_REFUSED_OWNER ||
           room_may_be_of(entry, miss->request.locator.owner);
}

/* A close that has been tried before promises no room. */
static bool room_is_coming(const struct miss *miss)
{
    for (const struct entry *entry = cache.pending; entry; entry = entry->pending_next)
        if (!entry->pinned_by && room_may_be_in_the_way(entry, miss))
            return true;
    return false;
}

/* A preloaded caller cannot be told to try again later. Without us it would have closed those
 * mappings itself, and waited for the GPU for as long as that took. */
static bool room_await(struct miss *miss)
{
    if (miss->request.caller == CALLER_API || miss->refusal != BACKEND_REFUSED_OWNER)
        return miss->limit.may_wait &&
               trim_await(room_may_be_in_the_way, miss, miss->limit.deadline, miss_may_close(miss));
    bool closed = trim_await(room_may_be_in_the_way, miss, CLOCK_NEVER, miss_may_close(miss));
    wait_restart(&miss->limit);
    return closed;
}

ipccache_status_t room_make(struct miss *miss, ipccache_status_t status)
{
    /* So few mappings are kept for a preloaded program that they reach no limit of the driver's.
     * The handle is bad, then, and closing them would only make the program wait for the GPU. */
    if (miss->request.caller == CALLER_PROGRAM && miss->refusal == BACKEND_REFUSED_UNCLEAR &&
        miss->request.allowance != IMPORT_KEEP_ALL)
        return status;
    /* Something that has been closed since the open began may have been what was in its way. */
    bool changed = cache.closes != miss->closes_before;
    if (!changed && !room_is_coming(miss))
        notice_read_owners(); /* what an owner has just freed goes before what is alive */
    if (!changed && !room_is_coming(miss)) {
        int code = error_last()->code; /* a connection takes an fd, and its page address space */
        changed = (code == EMFILE || code == ENOMEM) &&
                  owners_drop_unused(miss->request.locator.owner) > 0;
        if (!changed && room_evict(miss) == 0)
            return room_give_up(miss, status);
        miss->evictions += !changed;
    }
    if (clock_now() > miss->limit.deadline && miss->retries > 0)
        return wait_gave_up(&miss->limit, "the driver to find room");
    miss->retries++;
    closer_hurry_all();
    if (changed || room_await(miss))
        return IPCCACHE_SUCCESS;
    return wait_gave_up(&miss->limit,
                        "the close of mappings that are in the way, which waits for the GPU");
}
