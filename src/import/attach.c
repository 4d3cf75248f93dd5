/* Attaching an alias to its export before the open, so that the owner knows of the holder. */
#include "base/packet.h"
#include "import/internal.h"

#include <errno.h>

enum {
    OWNERS_SEARCHED = 16 /* for a handle's hint; more would cost as much as reading its link */
};

ipccache_status_t attach_check(const struct miss *miss)
{
    if (miss->alias->owner && miss->alias->owner->gone)
        return link_gone_error();
    if (miss->context->lost)
        return context_lost_error();
    return alias_is_current(miss->alias) ? IPCCACHE_SUCCESS : link_stale_error();
}

static ipccache_status_t attach_wait(struct miss *miss, const struct link *link)
{
    cache_unlock();
    ipccache_status_t status = link_await_room(link, &miss->attempt.limit);
    cache_lock();
    return status;
}

static ipccache_status_t attach_failed(struct miss *miss, int failure)
{
    ipccache_status_t status = link_error(failure);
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
        ipccache_status_t status =
            failure == EAGAIN ? attach_wait(miss, NULL) : attach_failed(miss, failure);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
}

/* A send fails once the owner has died, so the ring stands in for it only while the owner is seen
 * to live. Other memory than the self-contained wakes the owner anyway, to fetch its parts. */
static bool attach_by_ring(const struct miss *miss, struct wire_message *message)
{
    struct link *link = &miss->alias->owner->link;
    if (!miss->request.traits.self_contained)
        return false;
    message->first |= WIRE_WANTS_RING;
    if (!page_owner_is_alive(&link->view) || !ring_put(&link->ring, message))
        return false;
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

/* The attach must be in the ring or the kernel before the tag is read. The owner clears the tag
 * before it reads those, so at least one of us sees what the other did. */
static ipccache_status_t attach_send(struct miss *miss)
{
    struct alias *alias = miss->alias;
    struct owner *owner = alias->owner;
    struct wire_message message = owner_message(alias, WIRE_ATTACH);
    struct hash128 proof = import_proof(&miss->request);
    memcpy(message.proof, proof.word, sizeof(message.proof));
    message.first = WIRE_INTRODUCE;
    if (attach_by_ring(miss, &message))
        return attach_check(miss);
    for (;;) {
        cache_unlock();
        int failure = packet_send(owner->link.channel.fd, &message, sizeof(message), NULL);
        cache_lock();
        if (failure == EAGAIN && (owner->link.view.features & OWNER_READS_BACKLOG) &&
            channel_queue_attach(&owner->link.channel, &message))
            failure = 0;
        atomic_thread_fence(memory_order_seq_cst);
        if (failure == EPIPE || failure == ECONNRESET || failure == ENOTCONN)
            notice_owner_gone(owner);
        else if (failure && failure != EAGAIN)
            return error_system(failure, "cannot write to the owner");
        if (failure != EAGAIN || owner->gone)
            return attach_check(miss);
        ipccache_status_t status = attach_wait(miss, &owner->link);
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
        return link_gone_error();
    const _Atomic uint64_t *tag_at;
    int failure = page_find_tag(&owner->link.view, locator->slot, &tag_at);
    if (failure)
        return attach_failed(miss, failure);
    if (!tag_at || *tag_at != locator->tag)
        return link_stale_error();
    if (!owner_add_name(owner, alias->owner_name))
        return error_no_memory();
    alias->owner = owner;
    alias->serial = (struct range){.start = ++cache.last_serial};
    alias->serial.end = alias->serial.start + 1;
    range_insert(&owner->aliases, &alias->serial);
    alias->slot = locator->slot;
    alias->tag = locator->tag;
    alias->tag_at = tag_at;
    return attach_send(miss);
}

/* Looks in the pages of the owners that we are linked to. Where handle bytes may pass from one
 * owner to another, only the link says who gave them out last. */
static bool attach_find_hint(struct import_request *request, uint64_t link_id)
{
    if (!request->native || request->traits.may_repeat)
        return false;
    const struct owner *owner = cache.owners;
    for (int i = 0; owner && i < OWNERS_SEARCHED; i++, owner = owner->hh.next)
        if (!owner->gone && page_find_hint(&owner->link.view, link_id, &request->locator))
            return true;
    return false;
}

/* Finds the link that ipc_handle_get or ipccache_announce left for a handle. */
static ipccache_status_t attach_locate(struct import_request *request)
{
    uint64_t link_id = dir_link_id(import_proof(request));
    int failure = 0;
    if (!attach_find_hint(request, link_id)) {
        cache_unlock();
        failure = dir_link_read(link_id, &request->locator);
        cache_lock();
    }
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
    ipccache_status_t status =
        import_is_handle(request) ? attach_locate(request) : IPCCACHE_SUCCESS;
    if (status == IPCCACHE_SUCCESS && request->tracked)
        status = attach_find_owner(miss, request->locator.owner, &owner);
    return owner ? attach_to(miss, owner) : status;
}

static ipccache_status_t attach_do_without(struct miss *miss, uint32_t mark)
{
    const struct import_request *request = &miss->request;
    ipccache_status_t status =
        presence_explain_absence(request->tracked ? request->dir_mark : 0,
                                 import_is_handle(request) ? dir_link_id(import_proof(request)) : 0,
                                 request->traits.self_contained);
    if (dir_mark() != mark) /* it has opened, or been replaced, since we looked */
        return attach_alias(miss);
    if (request->tracked && dir_has_mark(request->dir_mark))
        return link_gone_error();
    miss->alias->findable = status == IPCCACHE_SUCCESS && request->traits.self_contained;
    if (miss->alias->findable)
        presence_hold();
    if (status != IPCCACHE_SUCCESS || request->traits.self_contained)
        return status;
    uint64_t id = request->traits.owner;
    struct owner *owner = NULL;
    if (id == process_id() || (id && owner_connect(id, &owner) == 0 && !owner->gone))
        return link_stale_error();
    return link_missing_error(import_is_handle(request) && !id);
}

ipccache_status_t attach_alias(struct miss *miss)
{
    if (!settings_get(SETTING_TRACK))
        return miss->request.traits.self_contained ? IPCCACHE_SUCCESS : link_missing_error(false);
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
