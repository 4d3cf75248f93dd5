/* What owners tell the holder: that an export has ended, or by end of file that they have died. */
#include "base/log.h"
#include "import/internal.h"
#include "ipc/sweep.h"

#include <stdlib.h>

void notice_owner_gone(struct owner *owner)
{
    if (owner->gone)
        return;
    log_debug("the owner in process %d is gone", owner->link.channel.pid);
    channel_silence(&owner->link.channel);
    sweep_soon(owner->id);
    exits_report(owner);
    struct alias *alias;
    for (uint64_t next = 0; (alias = owner_alias_from(owner, next)) != NULL;) {
        next = alias->serial.end;
        leases_prepare_unbias(alias);
    }
    for (uint64_t next = 0; (alias = owner_alias_from(owner, next)) != NULL;) {
        next = alias->serial.end;
        alias_unlink(alias);
        if (alias->entry && alias->entry->state == ENTRY_PINNED && !alias->resolving) {
            alias_free(alias);
        } else if (alias->entry) {
            entry_mark_stale(alias->entry, false);
            entry_end_aliases(alias->entry);
        }
    }
    owner->gone = true;
    if (!owner->aliases)
        owner_discard(owner);
}

static void notice_export_ended(struct owner *owner, const struct wire_message *message)
{
    struct alias *alias = owner_alias_from(owner, message->serial);
    if (!alias || alias->serial.start != message->serial)
        return;
    bool urgent = !(message->first & WIRE_UNHURRIED);
    alias->urgent |= urgent;
    struct entry *entry = alias->entry;
    alias_unlink(alias);
    bool in_use = entry && aliases_in_use(entry);
    struct wire_message answer = owner_message(alias, in_use ? WIRE_IN_USE : WIRE_LATER);
    entry_end_alias(alias);
    if (!entry)
        return;
    if (urgent)
        entry_hurry(entry);
    if (in_use || (!urgent && entry_is_pending(entry) && closer_is_late(entry)))
        channel_post(&owner->link.channel, &answer);
}

/* Only `ipccache ps` wants it, so without memory the owner just has no name. */
static void notice_command(struct owner *owner, const char *text)
{
    size_t size = strlen(text) + 1;
    if (!owner->command && (owner->command = malloc(size)) != NULL)
        memcpy(owner->command, text, size);
}

static void notice_read(struct owner *owner)
{
    channel_flush(&owner->link.channel);
    static struct wire_command packet; /* too large for a stack frame; under the lock */
    for (int i = 0; i < POLLER_BATCH; i++) {
        struct packet_fds fds;
        enum channel_event event = channel_read_whole(&owner->link.channel, &packet, &fds);
        if (event == CHANNEL_MESSAGE && packet.message.header.type == WIRE_RING && fds.count == 1)
            ring_accept(&owner->link.ring, fds.fds[0]);
        packet_close_fds(&fds);
        if (event == CHANNEL_GONE)
            notice_owner_gone(owner);
        if (event != CHANNEL_MESSAGE)
            return;
        if (packet.message.header.type == WIRE_ENDED)
            notice_export_ended(owner, &packet.message);
        else if (packet.message.header.type == WIRE_COMMAND)
            notice_command(owner, packet.text);
    }
}

void notice_read_owners(void)
{
    void *ready[POLLER_BATCH];
    int count = poller_collect(POLLER_HOLDER, ready);
    for (int i = 0; i < count; i++)
        notice_read(CONTAINER_OF(ready[i], struct owner, link.channel));
}

void import_read_owners(void)
{
    cache_lock();
    notice_read_owners();
    cache_unlock();
}
