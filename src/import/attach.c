/* Attaching an alias to its export before the open, so that the owner knows of the holder. */
#include "base/packet.h"
#include "import/internal.h"

#include <errno.h>
#include <poll.h>

static ipccache_status_t attach_stale_error(void)
{
    return error_set(IPCCACHE_ERR_STALE,
                     "the owner has freed or revoked this memory; it has to export it again");
}

static ipccache_status_t attach_gone_error(void)
{
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "the owner is gone, and it must outlive the acquires of what it exports; or "
                     "its files have just been deleted from IPCCACHE_DIR");
}

ipccache_status_t attach_check(const struct miss *miss)
{
    if (miss->alias->owner && miss->alias->owner->gone)
        return attach_gone_error();
    if (miss->context->lost)
        return context_lost_error();
    return alias_is_current(miss->alias) ? IPCCACHE_SUCCESS : attach_stale_error();
}

/* The lock is released for the pause. */
static ipccache_status_t attach_wait(struct miss *miss, int fd)
{
    miss->limit.for_owner = true;
    bool again = false;
    if (miss->limit.may_wait) {
        cache_unlock();
        again = fd < 0 ? clock_pause(miss->limit.deadline)
                       : packet_wait(fd, POLLOUT, miss->limit.deadline);
        cache_lock();
    }
    return again ? IPCCACHE_SUCCESS : wait_gave_up(&miss->limit, "the owner, whose socket is full");
}

static ipccache_status_t attach_system_error(struct miss *miss, int failure)
{
    ipccache_status_t status = error_system(failure, "cannot link to the owner");
    if (status == IPCCACHE_ERR_NO_RESOURCES)
        miss->refusal = BACKEND_REFUSED_FULL;
    return status;
}

/* *owner is NULL if nobody of that identity is in our directory. */
static ipccache_status_t attach_find_owner(struct miss *miss, uint64_t id, struct owner **owner)
{
    for (;;) {
        int failure = owner_connect(id, owner);
        if (!failure || dir_absent(failure))
            return IPCCACHE_SUCCESS;
        if (failure == EPROTO)
            return error_set(IPCCACHE_ERR_VERSION, "the owner runs an incompatible release");
        ipccache_status_t status =
            failure == EAGAIN ? attach_wait(miss, -1) : attach_system_error(miss, failure);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
}

/* The attach must be in the kernel before the tag is read. The owner clears the tag before it reads
 * its sockets, so at least one of us sees what the other did. */
static ipccache_status_t attach_send(struct miss *miss)
{
    struct alias *alias = miss->alias;
    struct owner *owner = alias->owner;
    struct wire_message message = owner_message(alias, WIRE_ATTACH);
    memcpy(message.proof, miss->request.key.word, sizeof(message.proof));
    for (;;) {
        cache_unlock();
        int failure = packet_send(owner->channel.fd, &message, sizeof(message), NULL);
        cache_lock();
        if (failure == EAGAIN && (owner->view.features & OWNER_READS_BACKLOG) &&
            channel_queue_attach(&owner->channel, &message))
            failure = 0;
        atomic_thread_fence(memory_order_seq_cst);
        if (failure == EPIPE || failure == ECONNRESET || failure == ENOTCONN)
            notice_owner_gone(owner);
        else if (failure && failure != EAGAIN)
            return error_system(failure, "cannot write to the owner");
        if (failure != EAGAIN || owner->gone)
            return attach_check(miss);
        ipccache_status_t status = attach_wait(miss, owner->channel.fd);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
}

static ipccache_status_t attach_to(struct miss *miss, struct owner *owner)
{
    struct alias *alias = miss->alias;
    const struct locator *locator = &miss->request.locator;
    /* A dying process still listens after its connections have ended, so we do not try another. */
    if (owner->gone)
        return attach_gone_error();
    const _Atomic uint64_t *tag_at;
    int failure = page_find_tag(&owner->view, locator->slot, &tag_at);
    if (failure)
        return attach_system_error(miss, failure);
    if (!tag_at || *tag_at != locator->tag)
        return attach_stale_error();
    if (!owner_add_alias(owner, alias))
        return error_no_memory();
    alias->slot = locator->slot;
    alias->tag = locator->tag;
    alias->tag_at = tag_at;
    return attach_send(miss);
}

/* Finds what ipc_handle_get left for a native handle. */
static ipccache_status_t attach_locate(struct import_request *request)
{
    cache_unlock();
    int failure = dir_link_read(dir_link_id(request->key), &request->locator);
    cache_lock();
    request->tracked = !failure;
    request->dir_mark = dir_mark();
    if (failure)
        request->locator = (struct locator){0};
    if (failure && failure != ENOENT && failure != EPROTO)
        return error_system(failure, "cannot look the handle up in IPCCACHE_DIR");
    return IPCCACHE_SUCCESS;
}

/* Also succeeds, with the alias left untracked, if the owner is not in the directory. */
static ipccache_status_t attach_try(struct miss *miss)
{
    struct import_request *request = &miss->request;
    struct owner *owner = NULL;
    ipccache_status_t status = request->native ? attach_locate(request) : IPCCACHE_SUCCESS;
    if (status == IPCCACHE_SUCCESS && request->tracked)
        status = attach_find_owner(miss, request->locator.owner, &owner);
    return owner ? attach_to(miss, owner) : status;
}

static ipccache_status_t attach_do_without(struct miss *miss, uint32_t mark)
{
    const struct import_request *request = &miss->request;
    ipccache_status_t status = presence_explain_absence(
        request->tracked ? request->dir_mark : 0, request->native ? dir_link_id(request->key) : 0,
        request->traits.self_contained);
    if (dir_mark() != mark) /* it has opened, or been replaced, since we looked */
        return attach_alias(miss);
    if (request->tracked && dir_has_mark(request->dir_mark))
        return attach_gone_error();
    miss->alias->findable = status == IPCCACHE_SUCCESS && request->traits.self_contained;
    if (miss->alias->findable)
        presence_hold();
    if (status != IPCCACHE_SUCCESS || request->traits.self_contained)
        return status;
    uint64_t id = request->traits.owner;
    struct owner *owner = NULL;
    if (id == process_id() || (id && owner_connect(id, &owner) == 0 && !owner->gone))
        return attach_stale_error();
    /* A handle that does not name its owner looks the same once its export has ended. */
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "this memory needs a link to its owner, which %sis gone, on another node, or "
                     "in a container or job that does not share this process's IPCCACHE_DIR",
                     request->native && !id ? "has freed or revoked it, or " : "");
}

ipccache_status_t attach_alias(struct miss *miss)
{
    if (!settings_get(SETTING_TRACK))
        return miss->request.traits.self_contained
                   ? IPCCACHE_SUCCESS
                   : error_set(IPCCACHE_ERR_UNSUPPORTED, "this memory needs a link to its owner, "
                                                         "which IPCCACHE_TRACK=n rules out");
    uint32_t mark = dir_mark();
    ipccache_status_t status = attach_try(miss);
    if (miss->alias->owner || (status != IPCCACHE_SUCCESS && status != IPCCACHE_ERR_ACCESS))
        return status;
    /* The directory may have been replaced, or this process may have changed its user. */
    cache_unlock();
    presence_check();
    cache_lock();
    if (status != IPCCACHE_SUCCESS && dir_mark() == mark)
        return status;
    return attach_do_without(miss, mark);
}
