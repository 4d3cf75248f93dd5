/* An untracked owner tells nobody of a free. But when a foreign handle gives a new allocation at
 * the address of an old one, the old one has been freed. */
#include "import/internal.h"

static bool replace_was_queued_since(const struct entry *entry, const void *sequence)
{
    return entry->sequence > *(const uint64_t *)sequence;
}

static void replace_end_overlapping(const struct alias *newer)
{
    const struct range *span = &newer->at_owner;
    for (struct range *node = NULL;
         (node = range_next(cache.aliases_at_owners, span->start, span->end, node)) != NULL;) {
        struct alias *alias = CONTAINER_OF(node, struct alias, at_owner);
        if (alias->owner_name != newer->owner_name || alias->id == newer->id || alias->resolving)
            continue;
        entry_end_alias(alias);
        node = NULL; /* that may have freed other aliases too */
    }
}

void replace_freed(struct miss *miss)
{
    struct alias *alias = miss->alias;
    const ipccache_foreign_t *given = &miss->request.foreign->given;
    if (!given->address || !given->owner || !given->id || alias->owner || !alias_is_live(alias))
        return;
    alias->at_owner = (struct range){.start = given->address,
                                     .end = given->address + (given->size ? given->size : 1)};
    range_insert(&cache.aliases_at_owners, &alias->at_owner);
    uint64_t before = cache.last_sequence;
    replace_end_overlapping(alias);
    /* Such an owner cannot reclaim, so it would run out of memory if our closes fell behind its
     * frees. If they take too long, the open goes on all the same. */
    if (!trim_await(replace_was_queued_since, &before, miss->attempt.limit.deadline,
                    miss_may_close(miss)))
        wait_restart(&miss->attempt.limit);
}
