/* The table of aliases, and what an entry's aliases say about it. */
#include "import/internal.h"

#include <stdlib.h>

struct alias *alias_find(const struct key *key)
{
    struct alias *alias;
    HASH_FIND(hh, cache.aliases, key, sizeof(*key), alias);
    return alias;
}

struct alias *alias_new(const struct key *key, bool native)
{
    struct alias *alias = malloc(sizeof(*alias));
    if (!alias)
        return NULL;
    *alias = (struct alias){.key = *key,
                            .native = native,
                            .resolving = true,
                            .tag = descriptor_tag(key->hash.word),
                            .tag_at = &alias->tag};
    HASH_ADD(hh, cache.aliases, key, sizeof(*key), alias);
    if (HASH_ADDED(hh, alias))
        return alias;
    free(alias);
    return NULL;
}

bool alias_is_live(const struct alias *alias)
{
    return HASH_ADDED(hh, alias);
}

bool alias_is_current(const struct alias *alias)
{
    return alias_is_live(alias) && *alias->tag_at == alias->tag;
}

void alias_unlink(struct alias *alias)
{
    if (alias_is_live(alias))
        HASH_DELETE(hh, cache.aliases, alias);
    alias->hh.tbl = NULL;
    if (alias->at_owner.end)
        range_remove(&cache.aliases_at_owners, &alias->at_owner);
    alias->at_owner.end = 0;
    lease_recall(alias, LEASE_CLOSED);
}

void alias_free(struct alias *alias)
{
    alias_unlink(alias);
    ASSERT(!alias->leases && !alias->resolving);
    if (alias->entry)
        LL_DELETE(alias->entry->aliases, alias);
    if (alias->owner)
        owner_remove_alias(alias);
    if (alias->findable)
        presence_release();
    free(alias);
}

bool aliases_in_use(const struct entry *entry)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        for (const struct lease *lease = alias->leases; lease; lease = lease->next)
            if (lease_is_in_use(lease))
                return true;
    return false;
}

bool aliases_have_leases(const struct entry *entry)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        if (alias->leases)
            return true;
    return false;
}

enum tracking aliases_tracking(const struct entry *entry)
{
    enum tracking tracking = TRACKING_NO_LIVE_ALIAS;
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        if (alias_is_live(alias) && tracking != TRACKING_OWNER)
            tracking = alias->owner ? TRACKING_OWNER : TRACKING_NONE;
    return tracking;
}

bool aliases_are_exported(const struct entry *entry)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        if (alias->owner && !alias->owner->gone && *alias->tag_at == alias->tag)
            return true;
    return false;
}

uint32_t aliases_last_use(struct entry *entry)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        for (const struct lease *lease = alias->leases; lease; lease = lease->next)
            lease_note_use(lease, &entry->last_use);
    return entry->last_use;
}
