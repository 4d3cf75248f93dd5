/* Every change of an entry's state, and the invariants that hold after each. */
#include "base/log.h"
#include "import/internal.h"

#include <stdlib.h>

#define FIRST_RETRY_PAUSE (10 * CLOCK_MS)
#define LONGEST_RETRY_PAUSE (60 * CLOCK_SECOND)

#define TO(state) (1U << ENTRY_##state)
static const unsigned transitions[] = {
    [ENTRY_OPENING] = TO(READY) | TO(PINNED) | TO(FREED),
    [ENTRY_READY] = TO(OPEN) | TO(POSTPONED) | TO(QUEUED),
    [ENTRY_OPEN] = TO(POSTPONED) | TO(QUEUED),
    [ENTRY_POSTPONED] = TO(READY) | TO(QUEUED) | TO(CLOSING),
    [ENTRY_QUEUED] = TO(READY) | TO(CLOSING),
    [ENTRY_CLOSING] = TO(PINNED) | TO(FREED),
    [ENTRY_PINNED] = TO(POSTPONED) | TO(QUEUED),
};

static void entry_check(const struct entry *entry)
{
    bool open = entry->state == ENTRY_OPEN;
    bool in_queue = entry->state == ENTRY_POSTPONED || entry->state == ENTRY_QUEUED;
    ASSERT(open || !aliases_have_leases(entry));
    ASSERT(open || (entry->retention == RETAIN_NOT && !entry->aged_prev));
    ASSERT(entry->aged_prev || !entry->fresh_prev);
    ASSERT(open || entry->state == ENTRY_PINNED || in_queue == (entry->prev != NULL));
    ASSERT(entry->state != ENTRY_CLOSING ||
           (entry->holds == 0 && aliases_tracking(entry) == TRACKING_NO_LIVE_ALIAS));
    ASSERT(entry->pinned_by ? entry->state > ENTRY_OPEN && !HASH_ADDED(hh, entry)
                            : entry->state != ENTRY_PINNED);
    ASSERT(entry->context->users > 0);
}

/* ---- What goes with each state ---- */

static void entry_set_retention(struct entry *entry, enum retention retention)
{
    struct device *device = entry->context->device;
    device->kept_bytes -= entry->retention == RETAIN_BRIEFLY ? entry->mapping.size : 0;
    entry->retention = retention;
    device->kept_bytes += entry->retention == RETAIN_BRIEFLY ? entry->mapping.size : 0;
}

static void entry_set_timed(struct entry *entry, bool timed)
{
    if (timed && !entry->prev) {
        if (!cache.timed)
            poller_wake();
        entry->seen_at = entry->idle_since = 0;
        DL_PREPEND(cache.timed, entry);
    } else if (!timed && entry->prev) {
        DL_DELETE(cache.timed, entry);
        entry->prev = NULL;
    }
}

static void entry_move(struct entry *entry, enum entry_state state)
{
    ASSERT(transitions[entry->state] >> state & 1);
    bool was_pending = entry_is_pending(entry);
    if (entry->state == ENTRY_OPEN) {
        evict_remove(entry);
        entry_set_timed(entry, false);
        entry_set_retention(entry, RETAIN_NOT);
    } else if (entry->state == ENTRY_POSTPONED || entry->state == ENTRY_QUEUED) {
        closer_remove(entry);
    } else if (entry->state == ENTRY_PINNED) {
        DL_DELETE(cache.retries, entry);
    }
    entry->prev = NULL;

    entry->state = state;
    if (entry_is_pending(entry) && !was_pending) {
        entry->sequence = ++cache.last_sequence;
        DL_APPEND2(cache.pending, entry, pending_prev, pending_next);
    } else if (was_pending && !entry_is_pending(entry)) {
        DL_DELETE2(cache.pending, entry, pending_prev, pending_next);
        pthread_cond_broadcast(&cache.changed);
    }
    if (state == ENTRY_OPEN)
        evict_add(entry);
    else if (state == ENTRY_POSTPONED || state == ENTRY_QUEUED)
        closer_add(entry);
    entry_check(entry);
}

/* ---- The indexes ---- */

struct entry *entry_find(const struct key *key)
{
    struct entry *entry;
    HASH_FIND(hh, cache.entries_by_key, key, sizeof(*key), entry);
    return entry;
}

struct entry *entry_at(const void *ptr, const struct entry *after)
{
    struct range *range = range_next(cache.entries_by_address, (uintptr_t)ptr, (uintptr_t)ptr + 1,
                                     after ? &after->address : NULL);
    return range ? CONTAINER_OF(range, struct entry, address) : NULL;
}

void entry_unindex(struct entry *entry)
{
    if (HASH_ADDED(hh, entry))
        HASH_DELETE(hh, cache.entries_by_key, entry);
    entry->hh.tbl = NULL;
}

static void entry_leave_indexes(struct entry *entry)
{
    entry_unindex(entry);
    if (entry->address.end)
        range_remove(&cache.entries_by_address, &entry->address);
    entry->address.end = 0;
}

/* ---- Closing ---- */

static void entry_free(struct entry *entry)
{
    entry_move(entry, ENTRY_FREED);
    while (entry->aliases)
        alias_free(entry->aliases);
    entry_leave_indexes(entry);
    DL_DELETE2(cache.entries, entry, all_prev, all_next);
    entry->context->users--;
    free(entry);
}

/* It stays counted, and attached to its owner, who must not be told that the memory has come back.
 * The thread's error has the cause. */
static void entry_pin(struct entry *entry, enum backend_closure closure)
{
    bool is_news = entry->pinned_by != closure;
    entry->pinned_by = closure;
    entry_leave_indexes(entry);
    entry_move(entry, ENTRY_PINNED);
    if (is_news && closure != BACKEND_CLOSE_DEFERRED)
        log_warn_once("%zu bytes of another process's memory stay pinned: %s", entry->mapping.size,
                      error_last()->text);
    struct alias *alias;
    struct alias *next;
    LL_FOREACH_SAFE (entry->aliases, alias, next) {
        if (alias->owner && is_news) {
            struct wire_message message = owner_message(alias, WIRE_IN_USE);
            message.first = closure;
            channel_post(&alias->owner->link.channel, &message);
        }
        if (!alias->resolving && (!alias->owner || alias->owner->gone))
            alias_free(alias);
    }
    if (closure == BACKEND_CLOSE_LEAKED)
        return;
    entry->retry_pause = entry->retry_pause
                             ? clock_earlier(2 * entry->retry_pause, LONGEST_RETRY_PAUSE)
                             : FIRST_RETRY_PAUSE;
    entry->retry_due = clock_after(entry->retry_pause);
    cache.retries_due = clock_earlier(cache.retries_due, entry->retry_due);
    DL_APPEND(cache.retries, entry);
    poller_wake();
}

bool entry_close(struct entry *entry, bool background)
{
    if ((entry->state != ENTRY_POSTPONED && entry->state != ENTRY_QUEUED) || entry->holds > 0 ||
        process_exiting)
        return false;
    entry_end_aliases(entry);
    entry_move(entry, ENTRY_CLOSING);
    struct backend_mapping mapping = entry->mapping;
    cache_unlock();
    log_debug("closing %zu bytes at %p", mapping.size, (void *)mapping.base);
    struct error before = *error_last();
    /* If exit has begun meanwhile, the mapping is left to the kernel. */
    enum backend_closure closure = GATED_OR(
        mapping.kind->close(&entry->context->ctx, &mapping, background), BACKEND_CLOSE_DEFERRED);
    cache_lock();
    if (closure > BACKEND_LOST) {
        if (mapping.kind->chunked) { /* it may have let go of some chunks */
            cache.stats.mapped_bytes -= bytes_count_out(&cache.mapped, &entry->mapped, &mapping);
            cache.stats.mapped_bytes += bytes_count_in(&cache.mapped, &entry->mapped, &mapping);
        }
        entry->mapping = mapping;
        entry_pin(entry, closure);
        error_restore(&before);
        return true;
    }
    if (mapping.kind->maps) {
        /* Closing what a failed open left over makes no room: a retry would leave it again. */
        cache.closes += !mapping.left_over;
        cache.stats.driver_closes += closure == BACKEND_CLOSED;
        cache.stats.mappings--;
        cache.stats.mapped_bytes -= bytes_count_out(&cache.mapped, &entry->mapped, &entry->mapping);
    }
    entry_free(entry);
    return true;
}

static void entry_queue(struct entry *entry)
{
    entry_move(entry, closer_may_postpone(entry) ? ENTRY_POSTPONED : ENTRY_QUEUED);
}

void entry_hurry(struct entry *entry)
{
    if (entry->state == ENTRY_POSTPONED)
        entry_move(entry, ENTRY_QUEUED);
}

uint64_t entries_retry(uint64_t now)
{
    if (now < cache.retries_due)
        return cache.retries_due;
    uint64_t due = CLOCK_NEVER;
    struct entry *entry;
    struct entry *next;
    DL_FOREACH_SAFE (cache.retries, entry, next) {
        if (entry->retry_due <= now)
            entry_queue(entry);
        else
            due = clock_earlier(due, entry->retry_due);
    }
    /* Entries that fall due one after another share a pass over the list. */
    uint64_t soonest = clock_after(FIRST_RETRY_PAUSE);
    cache.retries_due = due > soonest ? due : soonest;
    return cache.retries_due;
}

void entry_hold(struct entry *entry)
{
    ASSERT(entry->state >= ENTRY_READY && entry->state <= ENTRY_QUEUED);
    entry->holds++;
}

void entry_unhold(struct entry *entry)
{
    entry->holds--;
    pthread_cond_broadcast(&cache.changed);
}

/* ---- Opening ---- */

struct entry *entry_new(const struct key *key, struct context *context,
                        const struct import_request *request)
{
    struct entry *entry = malloc(sizeof(*entry));
    if (!entry)
        return NULL;
    *entry = (struct entry){
        .key = *key, .context = context, .caller = request->caller, .mapping.kind = request->kind};
    memcpy(entry->uuid, request->uuid, sizeof(entry->uuid));
    HASH_ADD(hh, cache.entries_by_key, key, sizeof(*key), entry);
    if (!HASH_ADDED(hh, entry)) {
        free(entry);
        return NULL;
    }
    context->users++;
    DL_APPEND2(cache.entries, entry, all_prev, all_next);
    return entry;
}

void entry_opened(struct entry *entry, const struct backend_mapping *mapping)
{
    if (!mapping) {
        entry_free(entry);
        return;
    }
    entry->mapping = *mapping;
    if (mapping->kind->maps) {
        cache.stats.driver_opens += !mapping->left_over;
        cache.stats.mappings++;
        cache.stats.mapped_bytes += bytes_count_in(&cache.mapped, &entry->mapped, mapping);
    }
    if (mapping->left_over) {
        entry_pin(entry, BACKEND_CLOSE_DEFERRED);
        return;
    }
    if (mapping->kind->maps) {
        entry->address.start = (uintptr_t)mapping->base;
        entry->address.end = entry->address.start + mapping->size;
        range_insert(&cache.entries_by_address, &entry->address);
    }
    entry_move(entry, ENTRY_READY);
}

void entry_add_alias(struct entry *entry, struct alias *alias, const struct locator *locator)
{
    if (locator->owner) {
        entry->owner_id = locator->owner;
        entry->stamp = locator->stamp;
    }
    if (alias->owner_name) {
        entry->owner_name = alias->owner_name;
        entry->allocation_id = alias->id;
        entry->owner_start = alias->at_owner.start;
        entry->owner_end = alias->at_owner.end;
    }
    alias->entry = entry;
    LL_PREPEND(entry->aliases, alias);
}

void entry_revive(struct entry *entry)
{
    if (entry_is_pending(entry))
        entry_move(entry, ENTRY_READY);
}

void entry_admit(struct entry *entry, enum import_caller caller, enum retention retention)
{
    entry_revive(entry);
    if (entry->state != ENTRY_OPEN)
        entry_move(entry, ENTRY_OPEN);
    entry->caller = caller;
    entry_set_retention(entry, retention);
}

/* ---- Deciding that it has to go ---- */

/* Ends the transient aliases that nobody uses, and frees the ended ones. An ended tracked alias is
 * normally kept until the close, to keep its owner waiting; but a current alias does that just as
 * well. Without this, memory that is exported again and again would pile up aliases. */
static void entry_prune_aliases(struct entry *entry)
{
    bool attached = false;
    struct alias *alias;
    struct alias *next;
    LL_FOREACH (entry->aliases, alias) {
        if (alias->transient && !alias->leases && !alias->resolving)
            alias_unlink(alias);
        attached |= alias->owner && alias_is_current(alias);
    }
    LL_FOREACH_SAFE (entry->aliases, alias, next) {
        if (!alias_is_live(alias) && !alias->leases && !alias->resolving &&
            (attached || !alias->owner))
            alias_free(alias);
    }
}

void entry_settle(struct entry *entry)
{
    if (entry->state != ENTRY_READY && entry->state != ENTRY_OPEN)
        return;
    entry_prune_aliases(entry);
    enum tracking tracking = aliases_tracking(entry);
    bool open = entry->state == ENTRY_OPEN;
    bool leased = aliases_have_leases(entry);
    if (!leased &&
        (tracking == TRACKING_NO_LIVE_ALIAS || (open && entry->retention == RETAIN_NOT))) {
        entry_queue(entry);
    } else if (open) {
        entry_set_timed(entry, tracking == TRACKING_NONE || entry->retention == RETAIN_BRIEFLY);
        if (!leased)
            evict_list(entry);
    }
    entry_check(entry);
}

bool entry_evict(struct entry *entry)
{
    if (entry->state == ENTRY_READY) {
        entry_queue(entry);
        return true;
    }
    if (entry->state != ENTRY_OPEN)
        return false;
    entry_set_retention(entry, RETAIN_NOT);
    for (struct alias *alias = entry->aliases; alias; alias = alias->next)
        lease_recall(alias, 0);
    entry_settle(entry);
    return entry_is_pending(entry);
}

void entry_end_alias(struct alias *alias)
{
    alias_unlink(alias);
    if (!alias->entry)
        return;
    /* Untracked aliases of the same memory would never hear of it. */
    for (struct alias *other = alias->entry->aliases; other; other = other->next)
        if (!other->owner)
            alias_unlink(other);
    entry_settle(alias->entry);
}

void entry_end_aliases(struct entry *entry)
{
    for (struct alias *alias = entry->aliases; alias; alias = alias->next)
        alias_unlink(alias);
    entry_settle(entry);
}

void entry_mark_stale(struct entry *entry, bool forget_owner)
{
    entry->stale = true;
    entry->owner_id = forget_owner ? 0 : entry->owner_id;
}

/* The back end knows which of these mappings went with the context, and does not close those. */
void entries_lose_context(struct context *context)
{
    log_info("the context of device %d was reset; forgetting its mappings", context->ctx.device);
    context->lost = true;
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next) {
        if (entry->context != context)
            continue;
        /* Forget its opens: a new mapping may get the address, and a close then means that one. */
        for (struct alias *alias = entry->aliases; alias; alias = alias->next)
            while (alias->native && alias->leases)
                (void)lease_retire(alias->leases, &(int64_t){lease_unbias(alias->leases)});
        entry_unindex(entry);
        entry_end_aliases(entry);
        entry_hurry(entry);
    }
}
