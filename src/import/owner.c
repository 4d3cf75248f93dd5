/* The holder's connections to owners, and the aliases that are attached through each. */
#include "import/internal.h"

#include <errno.h>
#include <stdlib.h>

bool owner_add_name(struct owner *owner, uint64_t name)
{
    struct owner_name *known;
    DL_SEARCH_SCALAR(owner->names, known, name, name);
    if (known || !name)
        return true;
    struct owner_name *added = calloc(1, sizeof(*added));
    if (!added)
        return false;
    added->name = name;
    DL_APPEND(owner->names, added);
    return true;
}

static void owner_free_names(struct owner *owner)
{
    for (struct owner_name *name; (name = owner->names) != NULL; free(name))
        DL_DELETE(owner->names, name);
}

int owner_connect(uint64_t id, struct owner **connected)
{
    HASH_FIND(hh, cache.owners, &id, sizeof(id), *connected);
    if (*connected)
        return 0;
    struct owner *owner = calloc(1, sizeof(*owner));
    if (!owner)
        return ENOMEM;
    owner->id = id;
    int failure = owner_add_name(owner, id) ? link_open(&owner->link, id) : ENOMEM;
    if (!failure) {
        HASH_ADD(hh, cache.owners, id, sizeof(id), owner);
        if (HASH_ADDED(hh, owner)) {
            *connected = owner;
            return 0;
        }
        link_close(&owner->link);
    }
    owner_free_names(owner);
    free(owner);
    return failure ? failure : ENOMEM;
}

/* The service thread frees it, after the back ends have forgotten it. */
void owner_discard(struct owner *owner)
{
    ASSERT(!owner->aliases);
    HASH_DELETE(hh, cache.owners, owner);
    link_close(&owner->link);
    owner_free_names(owner);
    free(owner->command);
    LL_PREPEND2(cache.unused_owners, owner, next_unused);
    poller_wake();
}

size_t owners_drop_unused(uint64_t wanted)
{
    size_t count = 0;
    struct owner *owner;
    struct owner *next;
    HASH_ITER (hh, cache.owners, owner, next) {
        if (owner->aliases || owner->link.channel.queue || owner->id == wanted)
            continue;
        owner_discard(owner);
        count++;
    }
    return count;
}

struct wire_message owner_message(const struct alias *alias, enum wire_type type)
{
    return (struct wire_message){.header = wire_header(type),
                                 .slot = alias->slot,
                                 .serial = alias->serial.start,
                                 .sender = process_id(),
                                 .tag = alias->tag};
}

struct alias *owner_alias_from(const struct owner *owner, uint64_t serial)
{
    struct range *node = range_next(owner->aliases, serial, UINT64_MAX, NULL);
    return node ? CONTAINER_OF(node, struct alias, serial) : NULL;
}

void owner_remove_alias(struct alias *alias)
{
    struct owner *owner = alias->owner;
    struct wire_message message = owner_message(alias, WIRE_DETACH);
    channel_post(&owner->link.channel, &message);
    range_remove(&owner->aliases, &alias->serial);
    if (owner->gone && !owner->aliases)
        owner_discard(owner);
}
