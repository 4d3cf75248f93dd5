/* A lease's life outside the hit: granted, recalled and retired.
 *
 * After lease_recall() an alias has leases only while it is in use: an idle one is retired there,
 * and a busy one by whoever leaves its count at 0. A retired lease's word is LEASE_CLOSED alone. */
#include "import/internal.h"

/* The acquire order puts every earlier use of the memory before the close that may follow. */
bool lease_swap(struct lease *lease, int64_t *word, int64_t wanted)
{
    return atomic_compare_exchange_strong_explicit(&lease->word, word, wanted, memory_order_acq_rel,
                                                   memory_order_relaxed);
}

void lease_note_use(const struct lease *lease, uint32_t *last_use)
{
    uint32_t tick = atomic_load_explicit(&lease->last_use, memory_order_relaxed);
    if (tick_is_earlier(*last_use, tick))
        *last_use = tick;
}

bool lease_retire(struct lease *lease, int64_t *word)
{
    if (!lease_swap(lease, word, LEASE_CLOSED))
        return false;
    lease->generation++;
    lease_note_use(lease, &lease->alias->entry->last_use);
    DL_DELETE(lease->alias->leases, lease);
    lease->alias = NULL;
    LL_PREPEND(lease->thread->retired, lease);
    return true;
}

void lease_recall(struct alias *alias, int64_t flags)
{
    struct lease *lease;
    struct lease *next;
    leases_prepare_unbias(alias);
    DL_FOREACH_SAFE (alias->leases, lease, next) {
        int64_t word = lease_unbias(lease);
        while (lease_word_is_idle(word) ? !lease_retire(lease, &word)
                                        : !lease_swap(lease, &word, word | flags | LEASE_WATCHED))
            continue;
    }
}

size_t hit_mapping_size(const struct lease *lease)
{
    return lease->alias->entry->mapping.size;
}

/* The thread's lease for the alias, with no count added yet; NULL if there is no memory. */
static struct lease *lease_get(struct thread_cache *thread, struct alias *alias,
                               const struct import_request *request)
{
    struct hash128 key = alias->key.hash;
    if (request->foreign)
        key = hit_foreign_hash(request->backend, &request->foreign->given);
    else if (request->native)
        key = hit_handle_hash(request->backend, request->handle);
    uint32_t hash = import_is_handle(request)
                        ? (uint32_t)key.word[0]
                        : hit_export_hash(request->locator.owner, request->locator.slot);
    struct lease *lease = chain_first(&thread->by_key, hash);
    while (lease && (lease->key[0] != key.word[0] || lease->selector != request->selector))
        lease = lease->by_key.next;
    /* A new thread gets here with a good lease in the cache that it has just taken over. */
    if (lease && lease->alias == alias && !(lease->word & LEASE_CLOSED))
        return lease;
    if (lease)
        chain_remove(&thread->by_key, lease);

    lease = thread_cache_new_lease(thread);
    if (!lease)
        return NULL;
    lease->key[0] = key.word[0];
    lease->key[1] = key.word[0] ^ alias->tag;
    if (import_is_handle(request))
        lease->rest_of_hash = key.word[1];
    else
        lease->size = alias->entry->mapping.size;
    lease->tag_at = alias->tag_at;
    lease->base = alias->entry->mapping.base;
    lease->selector = request->selector;
    lease->alias = alias;
    lease->own_count = cache.biasing ? 0 : LEASE_COUNT_MOVED;
    lease->word = cache.biasing ? lease_word_biased_to(thread) : 0;
    DL_APPEND(alias->leases, lease);
    chain_add(&thread->by_key, lease, hash);
    if (alias->native)
        chain_add(&thread->by_address, lease, hit_address_hash(lease->base));
    return lease;
}

ipccache_status_t lease_grant(struct thread_cache *thread, struct alias *alias,
                              const struct import_request *request, ipccache_ref_t *ref)
{
    const struct entry *entry = alias->entry;
    ASSERT(entry->state == ENTRY_OPEN && alias_is_live(alias));
    struct lease *lease = lease_get(thread, alias, request);
    if (!lease)
        return error_no_memory();
    lease->last_use = hit_globals.clock;
    bool watched = entry->retention == RETAIN_NOT || alias->transient;
    if (!watched && lease_is_biased_to(lease, thread) && lease->own_count < LEASE_MOST_OWN) {
        lease->own_count++;
    } else {
        (void)lease_unbias(lease);
        lease->word += LEASE_ONE;
        lease->word |= watched ? LEASE_WATCHED : 0;
    }
    ref->ptr = entry->mapping.base;
    ref->size = entry->mapping.size;
    hit_ref_fill(ref, lease);
    return IPCCACHE_SUCCESS;
}
