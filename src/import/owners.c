/* The holder's links to owners: attaching before an open, detaching after the close, and hearing
 * that an export has ended or its owner has died. */
#include "base/fd.h"
#include "base/log.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

static struct wire_message message_about(const struct name *name, enum wire_type type)
{
    return (struct wire_message){.header = wire_header(type),
                                 .slot = name->slot,
                                 .serial = name->serial,
                                 .sender = process_id(),
                                 .tag = name->tag};
}

static void discard(struct owner *owner)
{
    channel_close(&owner->channel);
    page_unmap(owner->page);
    LL_PREPEND2(cache.unused_owners, owner, next_unused);
    poller_ring();
}

void owners_reap(void)
{
    cache_lock();
    struct owner *owners = cache.unused_owners;
    cache.unused_owners = NULL;
    cache_unlock();
    const struct backend *gpu = backend_chosen();
    struct owner *owner;
    struct owner *next;
    LL_FOREACH_SAFE2 (owners, owner, next, next_unused) {
        if (gpu)
            backend_forget(gpu, owner->id, false);
        free(owner);
    }
}

size_t owners_drop_unused(uint64_t wanted)
{
    size_t count = 0;
    struct owner *owner;
    struct owner *next;
    HASH_ITER (hh, cache.owners, owner, next) {
        if (owner->names || owner->channel.queue || owner->id == wanted)
            continue;
        HASH_DELETE(hh, cache.owners, owner);
        discard(owner);
        count++;
    }
    return count;
}

void owners_detach(struct name *name)
{
    struct owner *owner = name->owner;
    struct wire_message message = message_about(name, WIRE_DETACH);
    channel_post(&owner->channel, &message);
    HASH_DELETE(serial_hh, cache.names_by_serial, name);
    DL_DELETE2(owner->names, name, owner_prev, owner_next);
    name->owner = NULL;
    name->tag_at = &name->tag;
    if (owner->gone && !owner->names)
        discard(owner);
}

void owners_excuse(const struct name *name)
{
    struct wire_message message = message_about(name, WIRE_IN_USE);
    message.first = name->mapping->pinned_by;
    channel_post(&name->owner->channel, &message);
}

static void mourn(struct owner *owner)
{
    if (owner->gone)
        return;
    log_debug("the owner in process %d is gone", owner->channel.pid);
    HASH_DELETE(hh, cache.owners, owner);
    channel_silence(&owner->channel);
    sweep_soon(owner->id);
    /* Settling a mapping frees no name of this owner once none of them is live. */
    struct name *name;
    DL_FOREACH2 (owner->names, name, owner_next)
        name_unlist(name);
    struct name *next;
    DL_FOREACH_SAFE2 (owner->names, name, next, owner_next) {
        if (name->mapping && name->mapping->state == MAPPING_PINNED && !name->resolving) {
            name_free(name);
        } else if (name->mapping) {
            name->mapping->orphaned = true;
            mapping_end_names(name->mapping);
        }
    }
    owner->gone = true;
    if (!owner->names)
        discard(owner);
}

static void hear_ended(struct owner *owner, const struct wire_message *message)
{
    struct name *name;
    HASH_FIND(serial_hh, cache.names_by_serial, &message->serial, sizeof(message->serial), name);
    if (!name || name->owner != owner)
        return;
    bool urgent = !(message->first & WIRE_UNHURRIED);
    name->urgent |= urgent;
    struct mapping *mapping = name->mapping;
    name_unlist(name);
    bool in_use = mapping && mapping_in_use(mapping);
    struct wire_message answer = message_about(name, in_use ? WIRE_IN_USE : WIRE_LATER);
    name_end(name);
    if (!mapping)
        return;
    if (urgent)
        closer_hurry(mapping);
    bool closing = mapping->state == MAPPING_QUEUED || mapping->state == MAPPING_CLOSING;
    if (in_use || (!urgent && closing && closer_is_late(mapping)))
        channel_post(&owner->channel, &answer);
}

static void read_owner(struct owner *owner)
{
    channel_flush(&owner->channel);
    struct wire_message message;
    for (int i = 0; i < POLLER_BATCH; i++) {
        enum channel_event event = channel_read(&owner->channel, &message);
        if (event == CHANNEL_GONE)
            mourn(owner);
        if (event != CHANNEL_MESSAGE)
            return;
        if (message.header.type == WIRE_ENDED)
            hear_ended(owner, &message);
    }
}

void owners_read(void)
{
    void *ready[POLLER_BATCH];
    int count = poller_collect(POLLER_HOLDER, ready);
    for (int i = 0; i < count; i++)
        read_owner(CONTAINER_OF(ready[i], struct owner, channel));
}

void import_read_owners(void)
{
    cache_lock();
    owners_read();
    cache_unlock();
}

static ipccache_status_t stale(void)
{
    return error_set(IPCCACHE_ERR_STALE,
                     "the owner has freed or revoked this memory; it has to export it again");
}

static ipccache_status_t gone(void)
{
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "the owner is gone, and it must outlive the acquires of what it exports; or "
                     "its files have just been deleted from IPCCACHE_DIR");
}

ipccache_status_t owners_verdict(const struct name *name)
{
    if (name->owner && name->owner->gone)
        return gone();
    if (name->key.place->lost)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the context was reset during the call");
    return name_is_current(name) ? IPCCACHE_SUCCESS : stale();
}

/* Gives 0 or an errno. */
static int link_owner(uint64_t id, struct owner **linked)
{
    HASH_FIND(hh, cache.owners, &id, sizeof(id), *linked);
    if (*linked)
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
        failure = page_map(id, &owner->page);
    if (failure)
        goto close_channel;
    HASH_ADD(hh, cache.owners, id, sizeof(id), owner);
    if (HASH_ADDED(hh, owner)) {
        *linked = owner;
        return 0;
    }
    failure = ENOMEM;
    page_unmap(owner->page);
close_channel:
    channel_close(&owner->channel);
free_owner:
    free(owner);
    if (failure == ECONNREFUSED)
        sweep_soon(id);
    return failure;
}

/* The lock is released for the pause. */
static ipccache_status_t wait_for_owner(struct miss *miss, int fd)
{
    miss->needs_job = true;
    bool again = false;
    if (miss->may_wait) {
        cache_unlock();
        again = fd < 0 ? clock_pause(miss->deadline) : packet_wait(fd, POLLOUT, miss->deadline);
        cache_lock();
    }
    return again ? IPCCACHE_SUCCESS : miss_gave_up(miss, "the owner, whose socket is full");
}

/* *owner is NULL if nobody of that identity is in our directory. */
static ipccache_status_t find_owner(struct miss *miss, uint64_t id, struct owner **owner)
{
    for (bool reopened = false;;) {
        int failure = link_owner(id, owner);
        if (!failure)
            return IPCCACHE_SUCCESS;
        if (dir_absent(failure)) {
            if (reopened || dir_open() != IPCCACHE_SUCCESS)
                return IPCCACHE_SUCCESS;
            reopened = true; /* it may have been deleted and made again */
            continue;
        }
        if (failure == EPROTO)
            return error_set(IPCCACHE_ERR_VERSION, "the owner runs an incompatible release");
        if (failure != EAGAIN) {
            ipccache_status_t status = error_system(failure, "cannot link to the owner");
            if (status == IPCCACHE_ERR_NO_RESOURCES)
                miss->refusal = BACKEND_REFUSED_FULL;
            return status;
        }
        ipccache_status_t status = wait_for_owner(miss, -1);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
}

/* The attach must be in the kernel before the tag is read. The owner clears the tag before it reads
 * its sockets, so at least one of us sees what the other did. */
static ipccache_status_t send_attach(struct miss *miss)
{
    struct name *name = miss->name;
    struct owner *owner = name->owner;
    struct wire_message message = message_about(name, WIRE_ATTACH);
    memcpy(message.proof, miss->request.key.word, sizeof(message.proof));
    for (;;) {
        cache_unlock();
        int failure = packet_send(owner->channel.fd, &message, sizeof(message), NULL);
        atomic_thread_fence(memory_order_seq_cst);
        cache_lock();
        if (failure == EPIPE || failure == ECONNRESET || failure == ENOTCONN)
            mourn(owner);
        else if (failure && failure != EAGAIN)
            return error_system(failure, "cannot write to the owner");
        if (failure != EAGAIN || owner->gone)
            return owners_verdict(name);
        ipccache_status_t status = wait_for_owner(miss, owner->channel.fd);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
}

static ipccache_status_t attach(struct miss *miss, struct owner *owner)
{
    struct name *name = miss->name;
    const struct locator *locator = &miss->request.locator;
    const _Atomic uint64_t *tag_at = page_tag(owner->page, locator->slot);
    if (!tag_at || *tag_at != locator->tag)
        return stale();
    name->serial = ++cache.last_serial;
    HASH_ADD(serial_hh, cache.names_by_serial, serial, sizeof(name->serial), name);
    if (!HASH_ADDED(serial_hh, name))
        return error_no_memory();
    name->owner = owner;
    name->slot = locator->slot;
    name->tag = locator->tag;
    name->tag_at = tag_at;
    DL_APPEND2(owner->names, name, owner_prev, owner_next);
    return send_attach(miss);
}

/* For memory that cannot do without its owner, who was looked for in the directory with `mark`. */
static ipccache_status_t explain_no_link(struct miss *miss, uint32_t mark)
{
    if (!settings_get(SETTING_TRACK))
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "this memory needs a link to its owner, which "
                                                   "IPCCACHE_TRACK=n rules out");
    ipccache_status_t status = dir_open();
    if (status != IPCCACHE_SUCCESS)
        return error_driver(status == IPCCACHE_ERR_DRIVER ? IPCCACHE_ERR_UNREACHABLE : status,
                            error_last()->code, "this memory needs a link to its owner: %s",
                            error_last()->text);
    if (dir_mark() != mark) /* it has opened only now */
        return owners_attach(miss);
    uint64_t id = miss->request.traits.owner;
    struct owner *owner = NULL;
    if (id == process_id() || (id && link_owner(id, &owner) == 0))
        return stale();
    /* A handle that does not name its owner looks the same once its export has ended. */
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "this memory needs a link to its owner, which %sis gone, on another node, or "
                     "in a container or job that does not share this process's IPCCACHE_DIR",
                     miss->request.native && !id ? "has freed or revoked it, or " : "");
}

/* Finds what ipc_handle_get left for a native handle. */
static ipccache_status_t locate(struct import_request *request)
{
    uint64_t id = dir_link_id(request->key);
    uint32_t mark = dir_mark();
    cache_unlock();
    int failure = dir_link_read(id, &request->locator);
    if (failure == ENOENT && dir_open() == IPCCACHE_SUCCESS && dir_mark() != mark)
        failure = dir_link_read(id, &request->locator);
    cache_lock();
    request->tracked = !failure;
    request->dir_mark = dir_mark();
    if (failure)
        request->locator = (struct locator){0};
    if (failure && failure != ENOENT && failure != EPROTO)
        return error_system(failure, "cannot look the handle up in IPCCACHE_DIR");
    return IPCCACHE_SUCCESS;
}

ipccache_status_t owners_attach(struct miss *miss)
{
    struct import_request *request = &miss->request;
    uint32_t mark = dir_mark();
    bool linked = settings_get(SETTING_TRACK) && mark != 0;
    ipccache_status_t status = linked && request->native ? locate(request) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (linked && request->tracked) {
        struct owner *owner;
        status = find_owner(miss, request->locator.owner, &owner);
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (owner)
            return attach(miss, owner);
        if (request->dir_mark == dir_mark())
            return gone();
    }
    return request->traits.self_contained ? IPCCACHE_SUCCESS : explain_no_link(miss, mark);
}
