/* The holder's connections to owners, and the aliases that are attached through each. */
#include "import/internal.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <stdlib.h>

int owner_connect(uint64_t id, struct owner **connected)
{
    HASH_FIND(hh, cache.owners, &id, sizeof(id), *connected);
    if (*connected)
        return 0;
    struct owner *owner = calloc(1, sizeof(*owner));
    if (!owner)
        return ENOMEM;
    owner->id = id;
    int fd = dir_connect(id);
    int failure = errno;
    if (fd < 0)
        goto free_owner;
    failure = channel_open(&owner->channel, fd, POLLER_HOLDER);
    if (!failure)
        failure = page_open(&owner->view, id);
    if (failure)
        goto close_channel;
    HASH_ADD(hh, cache.owners, id, sizeof(id), owner);
    if (HASH_ADDED(hh, owner)) {
        *connected = owner;
        return 0;
    }
    failure = ENOMEM;
    page_close(&owner->view);
close_channel:
    channel_close(&owner->channel);
free_owner:
    free(owner);
    if (failure == ECONNREFUSED)
        sweep_soon(id);
    return failure;
}

/* The service thread frees it, after the back ends have forgotten it. */
void owner_discard(struct owner *owner)
{
    ASSERT(!owner->aliases);
    HASH_DELETE(hh, cache.owners, owner);
    channel_close(&owner->channel);
    page_close(&owner->view);
    LL_PREPEND2(cache.unused_owners, owner, next_unused);
    poller_wake();
}

size_t owners_drop_unused(uint64_t wanted)
{
    size_t count = 0;
    struct owner *owner;
    struct owner *next;
    HASH_ITER (hh, cache.owners, owner, next) {
        if (owner->aliases || owner->channel.queue || owner->id == wanted)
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
                                 .serial = alias->serial,
                                 .sender = process_id(),
                                 .tag = alias->tag};
}

bool owner_add_alias(struct owner *owner, struct alias *alias)
{
    alias->serial = ++cache.last_serial;
    HASH_ADD(serial_hh, cache.aliases_by_serial, serial, sizeof(alias->serial), alias);
    if (!HASH_ADDED(serial_hh, alias))
        return false;
    alias->owner = owner;
    DL_APPEND2(owner->aliases, alias, owner_prev, owner_next);
    return true;
}

void owner_remove_alias(struct alias *alias)
{
    struct owner *owner = alias->owner;
    struct wire_message message = owner_message(alias, WIRE_DETACH);
    channel_post(&owner->channel, &message);
    HASH_DELETE(serial_hh, cache.aliases_by_serial, alias);
    DL_DELETE2(owner->aliases, alias, owner_prev, owner_next);
    if (owner->gone && !owner->aliases)
        owner_discard(owner);
}
