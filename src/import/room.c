/* When an open is refused: close what may be in its way, the likeliest first, so that it can be
 * tried again. Each call takes one step, and finds the next from the state of the cache alone. */
#include "base/fork.h"
#include "base/history.h"
#include "import/internal.h"

#include <errno.h>
#include <inttypes.h>

enum {
    REFUSED_KEPT = 256
};

/* The handles that the driver has refused though nothing was left to close: for each, the tick in
 * the low half, and in the high half how many mappings there were. */
static struct history refusals;
FORK_ZEROES(refusals);

/* An entry whose owner is not known could be anyone's, and owner 0 stands for any. */
static bool room_may_be_of(const struct entry *entry, uint64_t owner)
{
    return !owner || !entry->owner_id || entry->owner_id == owner;
}

/* Evicts the owner's idle entries. With `before`, it spares those that were opened later, unless
 * their export has ended and the message has yet to arrive. */
static size_t room_evict_matching(uint64_t owner, const uint32_t *before)
{
    size_t evicted = 0;
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next) {
        if (!entry->mapping.kind->maps || !room_may_be_of(entry, owner) || aliases_in_use(entry))
            continue;
        bool ended = aliases_tracking(entry) == TRACKING_OWNER && !aliases_are_exported(entry);
        if (ended ||
            (entry->state == ENTRY_OPEN && !(before && tick_is_earlier(*before, entry->born))))
            evicted += entry_evict(entry);
    }
    cache.stats.evictions += evicted;
    return evicted;
}

/* Whether the handle has been refused before, with fewer mappings than the driver allows now. */
static bool room_is_suspect(const struct miss *miss, uint32_t *refused_at)
{
    uint64_t refusal = 0;
    bool found = history_get(&refusals, key_hash(&miss->identity), &refusal);
    *refused_at = (uint32_t)refusal;
    return found && cache.stats.mappings > refusal >> 32;
}

static size_t room_evict(const struct miss *miss)
{
    /* A suspect handle is either bad, or was kept out by the entries that were in use then. Only
     * those are closed for it, so that a bad handle cannot empty the cache again. */
    uint32_t refused_at;
    bool suspect = miss->refusal != BACKEND_REFUSED_FULL && room_is_suspect(miss, &refused_at);
    if (miss->refusal == BACKEND_REFUSED_OWNER)
        return room_evict_matching(miss->request.locator.owner, suspect ? &refused_at : NULL);
    if (suspect)
        return room_evict_matching(0, &refused_at);
    return evict_some((size_t)1 << (miss->evictions < 30 ? miss->evictions : 30));
}

static ipccache_status_t room_give_up(const struct miss *miss, ipccache_status_t status)
{
    uint64_t hash = key_hash(&miss->identity);
    if (!history_get(&refusals, hash, &(uint64_t){0}))
        history_put(&refusals, REFUSED_KEPT, hash, cache.stats.mappings << 32 | evict_tick());
    bool unclear = miss->refusal == BACKEND_REFUSED_UNCLEAR;
    if (miss->refusal == BACKEND_REFUSED_OWNER ||
        (unclear && (cache.stats.mappings == 0 || room_is_suspect(miss, &(uint32_t){0}))))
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
        return miss->attempt.limit.may_wait &&
               trim_await(room_may_be_in_the_way, miss, miss->attempt.limit.deadline,
                          miss_may_close(miss));
    bool closed = trim_await(room_may_be_in_the_way, miss, CLOCK_NEVER, miss_may_close(miss));
    wait_restart(&miss->attempt.limit);
    miss->retry_deadline = miss->attempt.limit.deadline;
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
    /* Other threads' closes must not keep it going, and each answer of an owner restarts `limit`.
     */
    if (miss->retries++ == 0)
        miss->retry_deadline = miss->attempt.limit.deadline;
    else if (clock_now() > miss->retry_deadline || (changed && !miss->attempt.limit.may_wait))
        return wait_gave_up(&miss->attempt.limit, "the driver to find room");
    closer_hurry_all();
    if (changed || room_await(miss))
        return IPCCACHE_SUCCESS;
    return wait_gave_up(&miss->attempt.limit,
                        "the close of mappings that are in the way, which waits for the GPU");
}
