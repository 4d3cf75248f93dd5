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
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the context was reset during the call");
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

/* *owner is NULL if nobody of that identity is in our directory. */
static ipccache_status_t attach_find_owner(struct miss *miss, uint64_t id, struct owner **owner)
{
    for (bool reopened = false;;) {
        int failure = owner_connect(id, owner);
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
        ipccache_status_t status = attach_wait(miss, -1);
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
        atomic_thread_fence(memory_order_seq_cst);
        cache_lock();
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
    const _Atomic uint64_t *tag_at = page_tag(owner->page, locator->slot);
    if (!tag_at || *tag_at != locator->tag)
        return attach_stale_error();
    if (!owner_add_alias(owner, alias))
        return error_no_memory();
    alias->slot = locator->slot;
    alias->tag = locator->tag;
    alias->tag_at = tag_at;
    return attach_send(miss);
}

/* For memory that cannot do without its owner, who was looked for in the directory with `mark`. */
static ipccache_status_t attach_explain_failure(struct miss *miss, uint32_t mark)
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
        return attach_alias(miss);
    uint64_t id = miss->request.traits.owner;
    struct owner *owner = NULL;
    if (id == process_id() || (id && owner_connect(id, &owner) == 0))
        return attach_stale_error();
    /* A handle that does not name its owner looks the same once its export has ended. */
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "this memory needs a link to its owner, which %sis gone, on another node, or "
                     "in a container or job that does not share this process's IPCCACHE_DIR",
                     miss->request.native && !id ? "has freed or revoked it, or " : "");
}

/* Finds what ipc_handle_get left for a native handle. */
static ipccache_status_t attach_locate(struct import_request *request)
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

ipccache_status_t attach_alias(struct miss *miss)
{
    struct import_request *request = &miss->request;
    uint32_t mark = dir_mark();
    bool linked = settings_get(SETTING_TRACK) && mark != 0;
    ipccache_status_t status =
        linked && request->native ? attach_locate(request) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (linked && request->tracked) {
        struct owner *owner;
        status = attach_find_owner(miss, request->locator.owner, &owner);
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (owner)
            return attach_to(miss, owner);
        if (request->dir_mark == dir_mark())
            return attach_gone_error();
    }
    return request->traits.self_contained ? IPCCACHE_SUCCESS : attach_explain_failure(miss, mark);
}
