/* A lease's life outside the hit: granted, recalled, released for the last time, retired.
 *
 * A WATCHED lease is never idle: the count leaves 1 only under the lock, and the lease is then
 * retired. So after lease_recall() a name has leases exactly as long as it is in use. */
#include "base/settings.h"
#include "cache/internal.h"

/* Whoever reuses a retired lease keeps its generation, which no ref has been given yet. */
static uint64_t retired_word(uint64_t word)
{
    return ((word & LEASE_GENERATION) + LEASE_NEXT_GENERATION) | LEASE_CLOSED;
}

/* The acquire order puts every earlier use of the memory before the close that may follow. */
static bool swap(struct lease *lease, uint64_t *word, uint64_t wanted)
{
    return atomic_compare_exchange_strong_explicit(&lease->word, word, wanted, memory_order_acq_rel,
                                                   memory_order_relaxed);
}

static bool retire(struct lease *lease, uint64_t *word)
{
    if (!swap(lease, word, retired_word(*word)))
        return false;
    struct mapping *mapping = lease->name->mapping;
    uint32_t last_use = atomic_load_explicit(&lease->last_use, memory_order_relaxed);
    if (is_earlier(mapping->last_use, last_use))
        mapping->last_use = last_use;
    DL_DELETE(lease->name->leases, lease);
    LL_PREPEND(lease->reader->retired, lease);
    return true;
}

ipccache_status_t lease_grant(struct reader *reader, struct name *name,
                              const struct cache_request *request, ipccache_ref_t *ref)
{
    struct lease *lease = reader_new_lease(reader);
    if (!lease)
        return error_no_memory();
    const struct mapping *mapping = name->mapping;
    lease->key[0] = name->native ? hit_handle_hash(name->handle) : name->key.hash.word[0];
    lease->key[1] = lease->key[0] ^ name->tag;
    lease->selector = request->selector;
    lease->last_use = hit_globals.clock;
    lease->tag_at = name->tag_at;
    lease->base = mapping->mapped.base;
    lease->size = mapping->mapped.size;
    lease->handle = name->native ? name->handle : NULL;
    lease->name = name;
    DL_APPEND(name->leases, lease);
    reader_index(reader, lease,
                 name->native ? lease->key[0]
                              : hit_export_hash(request->locator.owner, request->locator.slot));

    uint64_t word = (lease->word & LEASE_GENERATION) | 1;
    lease->word = mapping->doomed || name->transient ? word | LEASE_WATCHED : word;
    *ref = (ipccache_ref_t){
        lease->base, lease->size, {(uintptr_t)lease, hit_ref_seal((uintptr_t)lease, word)}};
    return IPCCACHE_SUCCESS;
}

void lease_recall(struct name *name, uint64_t flags)
{
    struct lease *lease;
    struct lease *next;
    DL_FOREACH_SAFE (name->leases, lease, next) {
        uint64_t word = lease->word;
        while (word & LEASE_COUNT ? !swap(lease, &word, word | flags | LEASE_WATCHED)
                                  : !retire(lease, &word))
            continue;
    }
}

void lease_cancel(struct name *name)
{
    while (name->leases) {
        uint64_t word = name->leases->word;
        (void)retire(name->leases, &word);
    }
}

/* False if the lease has no count to give back, or with `generation` has since been retired. */
static bool drop(struct lease *lease, const uint64_t *generation, bool may_close)
{
    for (uint64_t word = lease->word;;) {
        if (!(word & LEASE_COUNT) || (generation && (word & LEASE_GENERATION) != *generation))
            return false;
        if (!(word & LEASE_WATCHED) || (word & LEASE_COUNT) > 1) {
            if (swap(lease, &word, word - 1))
                return true;
        } else if (retire(lease, &word)) {
            break;
        }
    }
    struct mapping *mapping = lease->name->mapping;
    bool here = may_close && !settings_get(SETTING_ENABLE);
    cache.closing_in_caller = here;
    mapping_settle(mapping);
    evict_enforce(); /* when not enabled, nothing else is left for it to evict */
    cache.closing_in_caller = false;
    if (here)
        (void)close_now(mapping, false);
    return true;
}

void hit_undo(struct lease *lease)
{
    cache_lock();
    (void)drop(lease, NULL, false);
    cache_unlock();
}

static ipccache_status_t not_held(const ipccache_ref_t *ref)
{
    if (hit_ref_is_sealed(ref) || (ref->opaque[0] == 0 && ref->opaque[1] == 0))
        return error_set(IPCCACHE_ERR_INVALID, "the ref is not held: it has been released "
                                               "already, or was never acquired");
    return error_set(IPCCACHE_ERR_INVALID,
                     "the ref is not held: it is damaged, or was acquired before a fork");
}

ipccache_status_t cache_release(const ipccache_ref_t *ref, bool may_close)
{
    if (hit_release(ref))
        return IPCCACHE_SUCCESS;
    if (!hit_ref_is_sealed(ref))
        return not_held(ref);
    uint64_t generation = ref->opaque[1] & LEASE_GENERATION;
    cache_lock();
    bool dropped = drop(hit_ref_lease(ref), &generation, may_close);
    cache_unlock();
    return dropped ? IPCCACHE_SUCCESS : not_held(ref);
}

/* Any lease with a count will do. While we look, other threads' hits can move the only count to a
 * lease that we have passed, unless the leases have been recalled. */
static bool drop_any(const void *ptr, bool recall)
{
    for (struct range *at = NULL;
         (at = range_next(cache.addresses, (uintptr_t)ptr, (uintptr_t)ptr + 1, at)) != NULL;) {
        struct mapping *mapping = CONTAINER_OF(at, struct mapping, address);
        struct name *name;
        LL_FOREACH (mapping->names, name) {
            if (name->native && recall)
                lease_recall(name, 0);
        }
        LL_FOREACH (mapping->names, name) {
            for (struct lease *lease = name->leases; name->native && lease; lease = lease->next)
                if (drop(lease, NULL, true))
                    return true;
        }
    }
    return false;
}

bool cache_close(const void *ptr)
{
    cache_lock();
    bool dropped = drop_any(ptr, false) || drop_any(ptr, true);
    cache_unlock();
    return dropped;
}

void cache_own_ref(ipccache_ref_t *ref, void *ptr, size_t size)
{
    *ref = (ipccache_ref_t){ptr, size, {HIT_OWN_REF, hit_ref_seal(HIT_OWN_REF, 0)}};
}

ipccache_status_t cache_target(const ipccache_ref_t *ref, struct cache_target *target)
{
    *target = (struct cache_target){0};
    if (!hit_ref_is_sealed(ref))
        return not_held(ref);
    if (ref->opaque[0] == HIT_OWN_REF)
        return IPCCACHE_SUCCESS;
    const struct lease *lease = hit_ref_lease(ref);
    uint64_t word = atomic_load_explicit(&lease->word, memory_order_acquire);
    if (!(word & LEASE_COUNT) || ((word ^ ref->opaque[1]) & LEASE_GENERATION))
        return not_held(ref);
    /* None of this changes while the count is held. */
    const struct mapping *mapping = lease->name->mapping;
    const struct place *place = mapping->key.place;
    *target = (struct cache_target){place->backend, &place->where, &mapping->mapped};
    return IPCCACHE_SUCCESS;
}
