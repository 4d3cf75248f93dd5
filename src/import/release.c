/* The slow paths of a release and a close. */
#include "import/internal.h"

static bool release_is_in_callback(struct entry *entry)
{
    const struct backend *backend = entry->context->device->backend;
    if (!backend->in_callback)
        return false;
    entry_hold(entry);
    cache_unlock();
    bool inside = GATED_OR(backend->in_callback(), false);
    cache_lock();
    entry_unhold(entry);
    return inside;
}

/* Retires a watched lease whose count has reached 0. Since then it may have been used again,
 * retired by another thread, or even given out anew. May free its entry. */
static void release_last(struct lease *lease, bool may_close)
{
    int64_t word = lease->word;
    struct entry *entry = lease->alias ? lease->alias->entry : NULL;
    if (!entry || !lease_word_is_due(word) || !lease_retire(lease, &word)) {
        evict_enforce(); /* whoever retired it may have left its entry idle, and over a limit */
        return;
    }
    bool here = may_close &&
                (entry->mapping.kind->closing == CLOSE_IN_RELEASE || !settings_get(SETTING_ENABLE));
    bool before = cache.closing_in_caller;
    cache.closing_in_caller |= here;
    entry_settle(entry);
    evict_enforce();
    cache.closing_in_caller = before;
    if (!here)
        return;
    if (entry_is_pending(entry) && !release_is_in_callback(entry))
        (void)entry_close(entry, false);
    closer_wake(); /* for that entry if it is left, and any other that was queued with it */
}

bool hit_finish_drop(struct lease *lease, int64_t word, bool may_close)
{
    bool held = word >= LEASE_ONE;
    word = held ? word - LEASE_ONE : atomic_fetch_add(&lease->word, LEASE_ONE) + LEASE_ONE;
    if (lease_word_is_due(word)) {
        struct process_call call = process_begin_call();
        cache_lock();
        release_last(lease, may_close);
        cache_unlock();
        process_end_call(call);
    }
    return held;
}

/* For a lease that is not biased. */
static bool release_count(struct lease *lease, bool may_close)
{
    return hit_finish_drop(lease, atomic_fetch_sub(&lease->word, LEASE_ONE), may_close);
}

bool hit_unbias_and_drop(struct lease *lease, bool stored, bool may_close)
{
    bool missed = lease_missed_count(lease);
    return (stored && !missed) || release_count(lease, may_close);
}

void hit_undo(struct lease *lease)
{
    if (lease && !lease_missed_count(lease) && !release_count(lease, false) &&
        lease->by_address.added) {
        /* Another thread's close has taken the count that we added for a moment, in place of a real
         * open's. So we take that one. */
        struct process_call call = process_begin_call();
        (void)import_close(lease->base);
        process_end_call(call);
    }
}

/* Takes a count from any thread's lease on a native handle of the entry. */
static bool release_one_open(const struct entry *entry, bool may_close)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next) {
        for (struct lease *lease = alias->leases; alias->native && lease; lease = lease->next) {
            int64_t word = lease_is_in_use(lease) ? lease_unbias(lease) : 0;
            while (word >= LEASE_ONE) {
                if (lease_swap(lease, &word, word - LEASE_ONE)) {
                    release_last(lease, may_close);
                    return true;
                }
            }
        }
    }
    return false;
}

/* Takes back one open of ptr, and gives its entry, which with may_close may have been freed. */
static struct entry *release_address(const void *ptr, bool may_close)
{
    struct entry *entry = NULL;
    while ((entry = entry_at(ptr, entry)) != NULL)
        if (entry->mapping.base == ptr && release_one_open(entry, may_close))
            return entry;
    /* While we looked, other threads' opens and closes may have moved the only count to a lease
     * that we had passed. So close the leases to new uses, and look again. */
    while ((entry = entry_at(ptr, entry)) != NULL) {
        if (entry->mapping.base != ptr)
            continue;
        for (struct alias *alias = entry->aliases; alias; alias = alias->next)
            if (alias->native)
                lease_recall(alias, LEASE_CLOSED);
        entry_settle(entry);
        if (release_one_open(entry, may_close))
            break;
    }
    return entry;
}

bool import_close(const void *ptr)
{
    cache_lock();
    bool found = release_address(ptr, true) != NULL;
    cache_unlock();
    return found;
}

static void release_close_postponed(struct context *context)
{
    const struct close_queue *queue = &context->device->queue;
    uint64_t last = cache.last_sequence;
    for (struct entry *entry = queue->postponed; entry && entry->sequence <= last;)
        entry =
            entry->context == context && entry_close(entry, false) ? queue->postponed : entry->next;
}

bool import_close_after_wait(const void *ptr, struct import_closed *closed)
{
    cache_lock();
    cache.closing_in_caller = true;
    struct entry *entry = release_address(ptr, false);
    cache.closing_in_caller = false;
    bool due = entry && entry_is_pending(entry) &&
               (entry->caller == CALLER_PROGRAM || !settings_get(SETTING_ENABLE));
    if (entry) {
        struct context *context = entry->context;
        *closed = (struct import_closed){entry->key.hash, context->ctx.token};
        context->users++;
        if (due)
            (void)entry_close(entry, false);
        release_close_postponed(context);
        context->users--;
    }
    closer_wake();
    cache_unlock();
    return due;
}

bool import_target(const ipccache_ref_t *ref, struct import_target *target)
{
    *target = (struct import_target){0};
    if (!hit_ref_is_sealed(ref))
        return false;
    if (ref->opaque[0] == HIT_OWN_REF)
        return true;
    const struct lease *lease = hit_ref_lease(ref);
    if (!lease || !lease_is_in_use(lease))
        return false;
    /* None of this changes while the count is held. */
    const struct entry *entry = lease->alias->entry;
    const struct owner *owner = lease->alias->owner;
    *target = (struct import_target){entry->context->device->backend, &entry->context->ctx,
                                     &entry->mapping, owner ? owner->link.channel.fd : -1};
    return true;
}
