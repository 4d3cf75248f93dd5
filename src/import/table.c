/* Names and mappings: their indexes, and the rule for when a mapping has to go. */
#include "import/internal.h"

#include <stdlib.h>

struct name *name_find(const struct key *key)
{
    struct name *name;
    HASH_FIND(hh, cache.names, key, sizeof(*key), name);
    return name;
}

struct name *name_new(const struct key *key)
{
    struct name *name = calloc(1, sizeof(*name));
    if (!name)
        return NULL;
    name->key = *key;
    name->tag = descriptor_tag(key->hash.word);
    name->tag_at = &name->tag;
    name->live = name->resolving = true;
    HASH_ADD(hh, cache.names, key, sizeof(*key), name);
    if (HASH_ADDED(hh, name))
        return name;
    free(name);
    return NULL;
}

bool name_is_current(const struct name *name)
{
    return name->live && *name->tag_at == name->tag;
}

void name_unlist(struct name *name)
{
    if (name->live)
        HASH_DELETE(hh, cache.names, name);
    name->live = false;
    lease_recall(name, LEASE_CLOSED);
}

void name_end(struct name *name)
{
    name_unlist(name);
    if (!name->mapping)
        return;
    /* Untracked names of the same memory would never hear of it. */
    struct name *other;
    LL_FOREACH (name->mapping->names, other) {
        if (!other->owner)
            name_unlist(other);
    }
    mapping_settle(name->mapping);
}

void name_free(struct name *name)
{
    name_unlist(name);
    if (name->mapping)
        LL_DELETE(name->mapping->names, name);
    if (name->owner)
        owners_detach(name);
    free(name);
}

struct mapping *mapping_find(const struct key *key)
{
    struct mapping *mapping;
    HASH_FIND(hh, cache.mappings_by_key, key, sizeof(*key), mapping);
    return mapping;
}

struct mapping *mapping_new(const struct key *key, ipccache_kind_t kind)
{
    struct mapping *mapping = calloc(1, sizeof(*mapping));
    if (!mapping)
        return NULL;
    mapping->key = *key;
    mapping->kind = kind;
    HASH_ADD(hh, cache.mappings_by_key, key, sizeof(*key), mapping);
    if (!HASH_ADDED(hh, mapping)) {
        free(mapping);
        return NULL;
    }
    mapping->indexed = true;
    DL_APPEND2(cache.all, mapping, all_prev, all_next);
    return mapping;
}

void mapping_add_name(struct mapping *mapping, struct name *name)
{
    name->mapping = mapping;
    LL_PREPEND(mapping->names, name);
    if (!name->native || mapping->addressed)
        return;
    mapping->addressed = true;
    mapping->address.start = (uintptr_t)mapping->mapped.base;
    mapping->address.end = mapping->address.start + 1; /* close takes only that address */
    range_insert(&cache.addresses, &mapping->address);
}

void mapping_end_names(struct mapping *mapping)
{
    struct name *name;
    LL_FOREACH (mapping->names, name)
        name_unlist(name);
    mapping_settle(mapping);
}

bool mapping_in_use(const struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next)
        for (const struct lease *lease = name->leases; lease; lease = lease->next)
            if (atomic_load_explicit(&lease->word, memory_order_relaxed) >= LEASE_ONE)
                return true;
    return false;
}

bool mapping_has_live_name(const struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next)
        if (name->live)
            return true;
    return false;
}

uint32_t mapping_last_use(struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next) {
        for (const struct lease *lease = name->leases; lease; lease = lease->next) {
            uint32_t last_use = atomic_load_explicit(&lease->last_use, memory_order_relaxed);
            if (is_earlier(mapping->last_use, last_use))
                mapping->last_use = last_use;
        }
    }
    return mapping->last_use;
}

static bool has_leases(const struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next)
        if (name->leases)
            return true;
    return false;
}

bool mapping_doom(struct mapping *mapping)
{
    if (mapping->state != MAPPING_OPEN)
        return false;
    mapping->doomed = true;
    mapping->awaited = false;
    struct name *name;
    LL_FOREACH (mapping->names, name)
        lease_recall(name, 0);
    mapping_settle(mapping);
    return mapping->state == MAPPING_QUEUED;
}

/* Ends the transient names that nobody uses, and frees the ended names that need not wait for the
 * close. Gives whether a live name is tracked. */
static bool prune_names(struct mapping *mapping)
{
    bool tracked = false;
    bool vouched = false;
    struct name *name;
    struct name *next;
    LL_FOREACH (mapping->names, name) {
        if (name->transient && !name->leases && !name->resolving)
            name_unlist(name);
        tracked |= name->live && name->owner;
        vouched |= name->owner && name_is_current(name);
    }
    /* An ended attachment may go early when a current one tells the owner as much. Otherwise a
     * small allocation that is made again and again would pile up names, and no reclaim would
     * finish. A live one may be of freed memory, for which no revoke waits. */
    LL_FOREACH_SAFE (mapping->names, name, next) {
        if (!name->live && !name->leases && !name->resolving && (vouched || !name->owner))
            name_free(name);
    }
    return tracked;
}

void mapping_settle(struct mapping *mapping)
{
    if (mapping->state != MAPPING_OPEN)
        return;
    bool tracked = prune_names(mapping);
    bool live = mapping_has_live_name(mapping);
    bool held = has_leases(mapping);
    if (!held && (!live || mapping->doomed)) {
        close_queue(mapping);
        return;
    }
    idle_track(mapping, live && !tracked);
    if (!held && !mapping->awaited)
        evict_list(mapping);
}

void mapping_unindex(struct mapping *mapping)
{
    if (mapping->indexed)
        HASH_DELETE(hh, cache.mappings_by_key, mapping);
    mapping->indexed = false;
}

void mapping_unaddress(struct mapping *mapping)
{
    if (mapping->addressed)
        range_remove(&cache.addresses, &mapping->address);
    mapping->addressed = false;
}

void mapping_free(struct mapping *mapping)
{
    struct name *name;
    struct name *next;
    LL_FOREACH_SAFE (mapping->names, name, next)
        name_free(name);
    mapping_unindex(mapping);
    mapping_unaddress(mapping);
    keep_forget(mapping);
    DL_DELETE2(cache.all, mapping, all_prev, all_next);
    free(mapping);
    pthread_cond_broadcast(&cache.changed);
}
