/* An untracked owner tells nobody of a free. But when a foreign handle gives a new allocation at
 * the address of an old one, the old one has been freed. */
#include "import/internal.h"

/* One with the miss's own key is left to miss_find_or_open(), which may take it back, unless its
 * handle's bytes have passed to another allocation. */
static bool replace_was_there(const struct entry *entry, const void *arg)
{
    const struct miss *miss = arg;
    const struct range *span = &miss->alias->at_owner;
    return entry->owner_name == miss->alias->owner_name && entry->owner_start < span->end &&
           span->start < entry->owner_end &&
           ((miss->request.traits.may_repeat && entry->allocation_id != miss->alias->id) ||
            memcmp(&entry->key, &miss->identity, sizeof(entry->key)) != 0);
}

static bool replace_is_other_memory(const struct alias *alias, const struct miss *miss)
{
    if (alias->id && miss->alias->id)
        return alias->id != miss->alias->id;
    /* A driver may give one allocation two handles, and memory in use has not been freed. */
    return memcmp(&alias->entry->key.hash, &miss->identity.hash, sizeof(struct hash128)) != 0 &&
           !aliases_in_use(alias->entry);
}

static void replace_end_overlapping(const struct miss *miss)
{
    const struct alias *newer = miss->alias;
    const struct range *span = &newer->at_owner;
    for (struct range *node = NULL;
         (node = range_next(cache.aliases_at_owners, span->start, span->end, node)) != NULL;) {
        struct alias *alias = CONTAINER_OF(node, struct alias, at_owner);
        if (alias->owner_name != newer->owner_name || alias->resolving ||
            !replace_is_other_memory(alias, miss))
            continue;
        entry_end_alias(alias);
        node = NULL; /* that may have freed other aliases too */
    }
}

void replace_freed(struct miss *miss)
{
    struct alias *alias = miss->alias;
    const ipccache_foreign_t *given = &miss->request.foreign->given;
    if (!given->address || !given->owner || !foreign_is_named(given) || alias->owner ||
        !alias_is_live(alias))
        return;
    alias->at_owner = (struct range){.start = given->address,
                                     .end = given->address + (given->size ? given->size : 1)};
    range_insert(&cache.aliases_at_owners, &alias->at_owner);
    replace_end_overlapping(miss);
    /* Such an owner cannot reclaim, so it would run out of memory if our closes fell behind its
     * frees. If they take too long, the open goes on all the same. */
    if (!trim_await(replace_was_there, miss, miss->attempt.limit.deadline, miss_may_close(miss)))
        wait_restart(&miss->attempt.limit);
}
