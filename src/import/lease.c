/* A lease's life outside the hit: granted, recalled, released for the last time, retired.
 *
 * After lease_recall() a name has leases only while it is in use: an idle one is retired there, and
 * a busy one by whoever leaves its count at 0. A retired lease's word is LEASE_CLOSED alone. */
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"

static bool is_idle(int64_t word)
{
    return word >= 0 && word < LEASE_ONE;
}

static bool needs_retiring(int64_t word)
{
    return is_idle(word) && (word & LEASE_WATCHED);
}

/* The acquire order puts every earlier use of the memory before the close that may follow. */
static bool swap(struct lease *lease, int64_t *word, int64_t wanted)
{
    return atomic_compare_exchange_strong_explicit(&lease->word, word, wanted, memory_order_acq_rel,
                                                   memory_order_relaxed);
}

static bool retire(struct lease *lease, int64_t *word)
{
    if (!swap(lease, word, LEASE_CLOSED))
        return false;
    lease->ticket += UINT64_C(1) << 32;
    struct mapping *mapping = lease->name->mapping;
    uint32_t last_use = atomic_load_explicit(&lease->last_use, memory_order_relaxed);
    if (is_earlier(mapping->last_use, last_use))
        mapping->last_use = last_use;
    DL_DELETE(lease->name->leases, lease);
    LL_PREPEND(lease->reader->retired, lease);
    return true;
}

ipccache_status_t lease_grant(struct reader *reader, struct name *name,
                              const struct import_request *request, ipccache_ref_t *ref)
{
    struct lease *lease = reader_new_lease(reader);
    if (!lease)
        return error_no_memory();
    const struct mapping *mapping = name->mapping;
    uint64_t hash;
    if (name->native) {
        struct hash128 whole = hit_handle_hash(request->backend, request->handle);
        lease->key[0] = hash = whole.word[0];
        lease->rest_of_hash = whole.word[1];
    } else {
        hash = hit_export_hash(request->locator.owner, request->locator.slot);
        lease->key[0] = name->key.hash.word[0];
        lease->size = mapping->mapped.size;
    }
    lease->key[1] = lease->key[0] ^ name->tag;
    lease->tag_at = name->tag_at;
    lease->base = mapping->mapped.base;
    lease->selector = request->selector;
    lease->last_use = hit_globals.clock;
    lease->native = name->native;
    lease->name = name;
    DL_APPEND(name->leases, lease);
    reader_index(reader, lease, hash);
    lease->word = mapping->doomed || name->transient ? LEASE_ONE | LEASE_WATCHED : LEASE_ONE;

    ref->ptr = mapping->mapped.base;
    ref->size = mapping->mapped.size;
    hit_ref_fill(ref, lease);
    return IPCCACHE_SUCCESS;
}

void lease_recall(struct name *name, int64_t flags)
{
    struct lease *lease;
    struct lease *next;
    DL_FOREACH_SAFE (name->leases, lease, next) {
        int64_t word = lease->word;
        while (is_idle(word) ? !retire(lease, &word)
                             : !swap(lease, &word, word | flags | LEASE_WATCHED))
            continue;
    }
}

void lease_cancel(struct name *name)
{
    while (name->leases) {
        int64_t word = name->leases->word;
        (void)retire(name->leases, &word);
    }
}

/* Meanwhile it may have been used again, retired by another, or even given out anew. */
static void retire_if_due(struct lease *lease, bool may_close)
{
    int64_t word = lease->word;
    if (!needs_retiring(word) || !retire(lease, &word)) {
        evict_enforce(); /* whoever retired it may have left its mapping idle, and over a limit */
        return;
    }
    struct mapping *mapping = lease->name->mapping;
    bool here = may_close && (mapping->mapped.kind->closing == CLOSE_IN_RELEASE ||
                              !settings_get(SETTING_ENABLE));
    bool before = cache.closing_in_caller;
    cache.closing_in_caller |= here;
    mapping_settle(mapping);
    evict_enforce();
    cache.closing_in_caller = before;
    if (here)
        close_released(mapping);
}

bool hit_finish_drop(struct lease *lease, int64_t word, bool may_close)
{
    bool held = word >= LEASE_ONE;
    word = held ? word - LEASE_ONE : atomic_fetch_add(&lease->word, LEASE_ONE) + LEASE_ONE;
    if (needs_retiring(word)) {
        struct process_call call = process_begin_call();
        cache_lock();
        retire_if_due(lease, may_close);
        cache_unlock();
        process_end_call(call);
    }
    return held;
}

void hit_undo(struct lease *lease)
{
    if (lease && !hit_drop(lease, false) && lease->native) {
        /* A close from another thread has taken our count for an open's, so we owe it one. */
        struct process_call call = process_begin_call();
        (void)import_close(lease->base);
        process_end_call(call);
    }
}

ipccache_status_t import_not_held(const ipccache_ref_t *ref)
{
    if (hit_ref_is_sealed(ref) || (ref->opaque[0] == 0 && ref->opaque[1] == 0))
        return error_set(IPCCACHE_ERR_INVALID, "the ref is not held: it has been released "
                                               "already, or was never acquired");
    return error_set(IPCCACHE_ERR_INVALID,
                     "the ref is not held: it is damaged, or was acquired before a fork");
}

ipccache_status_t import_release(const ipccache_ref_t *ref, bool may_close)
{
    return hit_release(ref, may_close) ? IPCCACHE_SUCCESS : import_not_held(ref);
}

static bool drop_one(const struct mapping *mapping, bool may_close)
{
    for (const struct name *name = mapping->names; name; name = name->next) {
        for (struct lease *lease = name->leases; name->native && lease; lease = lease->next) {
            for (int64_t word = lease->word; word >= LEASE_ONE;) {
                if (swap(lease, &word, word - LEASE_ONE)) {
                    retire_if_due(lease, may_close);
                    return true;
                }
            }
        }
    }
    return false;
}

static struct mapping *next_at(const void *ptr, const struct mapping *after)
{
    struct range *range = range_next(cache.addresses, (uintptr_t)ptr, (uintptr_t)ptr + 1,
                                     after ? &after->address : NULL);
    return range ? CONTAINER_OF(range, struct mapping, address) : NULL;
}

static struct mapping *drop_any(const void *ptr, bool may_close)
{
    struct mapping *mapping = NULL;
    while ((mapping = next_at(ptr, mapping)) != NULL && !drop_one(mapping, may_close))
        continue;
    return mapping;
}

struct mapping *lease_close(const void *ptr, bool may_close)
{
    /* Any lease with a count will do. But while we look, other threads' hits can move the only
     * count to a lease that we have passed; so before giving up, close them all to new uses. */
    struct mapping *mapping = drop_any(ptr, may_close);
    if (mapping)
        return mapping;
    while ((mapping = next_at(ptr, mapping)) != NULL) {
        for (struct name *name = mapping->names; name; name = name->next)
            if (name->native)
                lease_recall(name, LEASE_CLOSED);
        mapping_settle(mapping);
    }
    return drop_any(ptr, may_close);
}

bool import_close(const void *ptr)
{
    cache_lock();
    bool dropped = lease_close(ptr, true) != NULL;
    cache_unlock();
    return dropped;
}

void import_own_ref(ipccache_ref_t *ref, void *ptr, size_t size)
{
    *ref = (ipccache_ref_t){ptr, size, {HIT_OWN_REF, hit_ref_seal(HIT_OWN_REF)}};
}

ipccache_status_t import_target(const ipccache_ref_t *ref, struct import_target *target)
{
    *target = (struct import_target){0};
    if (!hit_ref_is_sealed(ref))
        return import_not_held(ref);
    if (ref->opaque[0] == HIT_OWN_REF)
        return IPCCACHE_SUCCESS;
    const struct lease *lease = hit_ref_lease(ref);
    if (!lease || atomic_load_explicit(&lease->word, memory_order_acquire) < LEASE_ONE)
        return import_not_held(ref);
    /* None of this changes while the count is held. */
    const struct mapping *mapping = lease->name->mapping;
    const struct place *place = mapping->key.place;
    *target = (struct import_target){place->backend, &place->where, &mapping->mapped};
    return IPCCACHE_SUCCESS;
}
