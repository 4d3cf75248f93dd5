/* The slow path of an acquire or an open: find or make the alias, then the entry, then a lease. */
#include "base/log.h"
#include "import/internal.h"
#include "ipc/fetch.h"

static ipccache_status_t miss_wait(const struct miss *miss, const char *what)
{
    if (miss->attempt.limit.may_wait && !process_exiting &&
        clock_wait(&cache.changed, &cache.lock, miss->attempt.limit.deadline))
        return IPCCACHE_SUCCESS;
    return wait_gave_up(&miss->attempt.limit, what);
}

/* An alias of the entry by which the same owner gave these handle bytes another id; else NULL. */
static struct alias *miss_find_earlier_id(const struct entry *entry, const struct alias *wanted)
{
    struct alias *alias = wanted->id ? entry->aliases : NULL;
    while (alias && !(alias_is_live(alias) && alias->owner_name == wanted->owner_name &&
                      alias->id && alias->id != wanted->id))
        alias = alias->next;
    return alias;
}

/* Whether an entry with the same handle bytes shows the allocation that is asked for. */
static bool miss_is_same_memory(const struct entry *entry, const struct miss *miss)
{
    const struct import_request *request = &miss->request;
    const struct locator *locator = &request->locator;
    if (entry->owner_id && locator->owner)
        return entry->owner_id == locator->owner &&
               (!request->traits.may_repeat || entry->stamp == locator->stamp);
    if (entry->stale || (request->traits.may_repeat && miss_find_earlier_id(entry, miss->alias)))
        return false;
    /* Memory in use has not been freed, so its bytes have not been given out again. */
    return !request->traits.may_repeat ||
           (aliases_tracking(entry) != TRACKING_NO_LIVE_ALIAS && aliases_in_use(entry));
}

/* Whether to open a foreign handle by the part that it carries. Asking an owner that has announced
 * it is safer than taking an fd from that process, and needs no right to trace it. */
static bool miss_uses_carried_part(const struct miss *miss)
{
    const struct foreign *foreign = miss->request.foreign;
    if (!foreign || foreign->given.type == IPCCACHE_FOREIGN_LEGACY)
        return false;
    const ipccache_foreign_t *given = &foreign->given;
    const struct owner *owner = miss->alias->owner;
    return !foreign_has_fd(given->type) ||
           (given->fd >= 0 &&
            !(owner && given->fd_pid && given->fd_pid == owner->link.channel.pid));
}

/* Without the lock. */
static ipccache_status_t miss_call_driver(struct miss *miss, struct backend_mapping *mapping)
{
    const struct import_request *wanted = &miss->request;
    const struct owner *owner = miss->alias->owner;
    struct fetch fetch = {.source = {fetch_next},
                          .inventory = {fetch_list},
                          .locator = wanted->locator,
                          .proof = import_proof(wanted),
                          .link = owner ? &owner->link : NULL,
                          .many_parts = wanted->kind->chunked,
                          .limit = &miss->attempt.limit};
    struct backend_request request = {.ctx = &miss->context->ctx,
                                      .handle = wanted->handle,
                                      .handle_size = wanted->handle_size,
                                      .extra_size = wanted->extra_size,
                                      .size = wanted->size,
                                      .uuid = import_is_handle(wanted) ? NULL : wanted->uuid,
                                      .owner = wanted->locator.owner,
                                      .owner_name = wanted->owner_name,
                                      .tracked = owner != NULL,
                                      .owner_pid = owner ? owner->link.channel.pid : 0,
                                      .source = owner ? &fetch.source : NULL,
                                      .owner_features = owner ? owner->link.view.features : 0,
                                      .inventory = owner ? &fetch.inventory : NULL,
                                      .limit = &miss->attempt.limit};
    struct foreign_source carried = {{foreign_source_next}, NULL, 0};
    if (miss_uses_carried_part(miss)) {
        carried.given = &wanted->foreign->given;
        request.source = &carried.source;
    }
    if (miss->background)
        request.stage = BACKEND_STAGE_AHEAD;
    else if (miss->attempt.fetched && !miss->attempt.limit.may_wait)
        request.stage = BACKEND_STAGE_REST;
    ipccache_status_t status = GATED(wanted->kind->open(&request, mapping, &miss->refusal));
    fetch_end(&fetch);
    foreign_source_end(&carried);
    /* Its refusal cannot be remembered, so each try of a bad one would empty the cache. */
    if (carried.given && !foreign_is_named(carried.given) &&
        miss->refusal == BACKEND_REFUSED_UNCLEAR)
        miss->refusal = BACKEND_REFUSED_FINAL;
    miss->attempt.fetched |= fetch.received > 0;
    if (fetch.starved)
        miss->refusal = BACKEND_REFUSED_FULL;
    return status;
}

static ipccache_status_t miss_open(struct miss *miss)
{
    struct entry *entry = entry_new(&miss->identity, miss->context, &miss->request);
    if (!entry)
        return error_no_memory();
    cache_unlock();
    struct backend_mapping mapping = {.kind = miss->request.kind};
    ipccache_status_t status = miss_call_driver(miss, &mapping);
    bool opened = status == IPCCACHE_SUCCESS;
    if (opened) {
        log_debug("opened %zu bytes at %p", mapping.size, (void *)mapping.base);
        /* Held until the entry has left ENTRY_OPENING, so that no change of peers passes it by. */
        pthread_mutex_lock(&cache.peers_lock);
        status = peers_apply_first(miss->context, &mapping, &entry->peers);
    }
    cache_lock();
    miss->context->device->queue.opened_at = clock_now();
    if (opened)
        pthread_mutex_unlock(&cache.peers_lock);
    if (opened || mapping.left_over)
        entry_add_alias(entry, miss->alias, &miss->request.locator);
    entry_opened(entry, opened || mapping.left_over ? &mapping : NULL);
    if (opened && status != IPCCACHE_SUCCESS)
        entry_mark_stale(entry, true); /* its peers have no access */
    return status;
}

/* Gives the alias an entry. On failure it may have one all the same, which then has to go. */
static ipccache_status_t miss_find_or_open(struct miss *miss)
{
    const struct import_request *request = &miss->request;
    for (struct entry *entry; (entry = entry_find(&miss->identity)) != NULL;) {
        const char *what = "another thread's open of the same memory";
        if (entry->state != ENTRY_OPENING) {
            bool same = miss_is_same_memory(entry, miss);
            if (same && entry->state != ENTRY_CLOSING) {
                /* A small allocation that is made again keeps its bytes, and ids would pile up. */
                struct alias *earlier = miss_find_earlier_id(entry, miss->alias);
                if (earlier && !earlier->resolving)
                    alias_unlink(earlier);
                entry_add_alias(entry, miss->alias, &request->locator);
                return IPCCACHE_SUCCESS;
            }
            entry_end_aliases(entry);
            /* Some drivers would answer the same bytes with the old memory, so that has to be
             * closed first. Where they would not, we do not wait: the close may be waiting for a
             * kernel that is waiting for us, and the open that we stand in for would not wait. */
            if ((same && !request->traits.may_repeat) ||
                ((request->caller != CALLER_API || request->foreign) &&
                 request->traits.maps_anew)) {
                entry_unindex(entry);
                break;
            }
            if (entry->state == ENTRY_OPEN)
                return error_set(IPCCACHE_ERR_BUSY,
                                 "freed memory that had the same handle is still in use at %p; "
                                 "release it first",
                                 (void *)entry->mapping.base);
            if (miss_may_close(miss) && entry_close(entry, false))
                continue;
            entry_hurry(entry);
            what = "the close of freed memory that had the same handle";
        }
        ipccache_status_t status = miss_wait(miss, what);
        /* Our own export may have ended meanwhile, and must not displace its successor's entry. */
        if (status == IPCCACHE_SUCCESS)
            status = attach_check(miss);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    return miss_open(miss);
}

static ipccache_status_t miss_attach_and_map(struct miss *miss)
{
    struct alias *alias = miss->alias;
    ipccache_status_t status = attach_alias(miss);
    if (status != IPCCACHE_SUCCESS)
        return status;
    alias->transient = import_is_handle(&miss->request) && !alias->id && !alias->owner &&
                       miss->request.traits.may_repeat;
    if (miss->request.foreign)
        replace_freed(miss);
    status = miss_find_or_open(miss);
    if (status == IPCCACHE_ERR_AGAIN)
        return status;
    /* If the memory was freed meanwhile, the open has mapped whatever replaced it, or has failed
     * for no clear reason. The owner knows. */
    if (status != IPCCACHE_SUCCESS && alias->owner)
        notice_read_owners();
    ipccache_status_t checked = attach_check(miss);
    if (checked == IPCCACHE_SUCCESS)
        return status;
    if (alias->entry && alias->owner && alias->owner->gone) /* it died during the open */
        entry_mark_stale(alias->entry, false);
    miss->refusal = BACKEND_REFUSED_FINAL;
    return checked;
}

/* Makes miss->alias, with its entry, or leaves nothing behind. Other misses wait for the alias. */
static ipccache_status_t miss_resolve(struct miss *miss, const struct key *key)
{
    const struct import_request *request = &miss->request;
    struct alias *alias = miss->alias = alias_new(key, request->native);
    if (!alias)
        return error_no_memory();
    alias->owner_name = request->owner_name;
    alias->id = request->foreign ? request->foreign->given.id : 0;
    /* A descriptor and the native handle of one allocation lead to the same entry. */
    miss->identity = *key;
    if (!request->native && !request->kind->no_native_handle)
        miss->identity.hash = descriptor_handle_key(request->backend, request->handle);
    ipccache_status_t status = miss_attach_and_map(miss);
    pthread_cond_broadcast(&cache.changed);
    if (status == IPCCACHE_SUCCESS)
        return status;
    alias->resolving = false;
    alias_unlink(alias);
    if (alias->entry)
        entry_settle(alias->entry);
    else
        alias_free(alias);
    return status;
}

/* An owner that registers or announces memory promises to tell its tracked holders of the end. */
static enum retention miss_retention(const struct import_request *request,
                                     const struct alias *alias, enum retention wanted)
{
    bool promised = alias->owner && (request->may_idle || request->foreign);
    return request->kind->stays_idle || promised ? wanted : RETAIN_NOT;
}

/* A preloaded program's entry stays idle only if its owner will tell of the free, and it fits in
 * the request's allowance; or if keeping it costs nothing. */
static void miss_admit(const struct import_request *request, const struct alias *alias)
{
    struct entry *entry = alias->entry;
    enum import_caller caller = request->caller < entry->caller ? request->caller : entry->caller;
    if (request->caller == CALLER_PROGRAM &&
        (request->allowance == IMPORT_KEEP_ALL || entry->mapping.idling == BACKEND_IDLE_FREE))
        caller = CALLER_API;
    bool fits = entry->retention == RETAIN_BRIEFLY ||
                entry->context->device->kept_bytes + entry->mapping.size <= request->allowance;
    enum retention retention = caller == CALLER_PROGRAM ? RETAIN_NOT : RETAIN_CACHED;
    if (caller == CALLER_PROGRAM && fits && alias->owner &&
        entry->mapping.idling == BACKEND_IDLE_PINS)
        retention = RETAIN_BRIEFLY;
    entry_admit(entry, caller, miss_retention(request, alias, retention));
}

/* Hands the alias's entry over as a lease; in the background, leaves it to be collected. */
static ipccache_status_t miss_finish(struct miss *miss, struct alias *alias,
                                     struct thread_cache *thread, ipccache_ref_t *ref)
{
    struct entry *entry = alias->entry;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (miss->background) {
        entry_revive(entry);
    } else if (entry->mapping.no_path && hit_selector_is_ordinal(miss->request.selector)) {
        status = error_set(IPCCACHE_ERR_ACCESS, "device %d has no path to this memory",
                           miss->request.ctx.device);
        if (entry->state == ENTRY_READY)
            entry_admit(entry, CALLER_API, RETAIN_NOT);
    } else {
        miss_admit(&miss->request, alias);
        status =
            miss->request.size <= entry->mapping.size
                ? lease_grant(thread, alias, &miss->request, ref)
                : error_set(IPCCACHE_ERR_INVALID,
                            "the driver mapped %zu bytes where the %s promises %zu",
                            entry->mapping.size, miss->request.foreign ? "caller" : "descriptor",
                            miss->request.size);
        evict_list(entry);
    }
    alias->resolving = false;
    entry_settle(entry);
    evict_enforce();
    return status;
}

void import_abandon(const struct import_request *request, bool keep)
{
    cache_lock();
    const struct alias *alias =
        alias_find(&(struct key){request->key, context_id(request->backend, &request->ctx)});
    if (alias && alias->entry && alias->entry->state == ENTRY_READY) {
        entry_admit(alias->entry, CALLER_API,
                    keep ? miss_retention(request, alias, RETAIN_CACHED) : RETAIN_NOT);
        entry_settle(alias->entry);
        evict_enforce();
    }
    cache_unlock();
}

static ipccache_status_t miss_try_once(struct miss *miss, struct thread_cache *thread,
                                       ipccache_ref_t *ref)
{
    struct key key = {miss->request.key, miss->context->id};
    struct alias *alias;
    while ((alias = alias_find(&key)) != NULL && alias->resolving) {
        ipccache_status_t status = miss_wait(miss, "another thread's open of the same memory");
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    if (alias && alias_is_current(alias)) {
        if (alias->entry->mapping.kind != miss->request.kind)
            return error_set(IPCCACHE_ERR_INVALID, "the descriptor is damaged: it gives another "
                                                   "kind of memory than others of the same export");
        cache.stats.hits += alias->entry->state != ENTRY_READY && !miss->background;
        return miss_finish(miss, alias, thread, ref);
    }
    if (alias)
        entry_end_alias(alias);
    miss->missed = true;
    ipccache_status_t status = miss_resolve(miss, &key);
    return status == IPCCACHE_SUCCESS ? miss_finish(miss, miss->alias, thread, ref) : status;
}

static ipccache_status_t miss_run(struct miss *miss, struct thread_cache *thread,
                                  ipccache_ref_t *ref)
{
    wait_restart(&miss->attempt.limit);
    ipccache_status_t status;
    do {
        miss->refusal = BACKEND_REFUSED_FINAL;
        miss->attempt.limit.for_owner = false;
        miss->closes_before = cache.closes;
        status = miss_try_once(miss, thread, ref);
    } while (status != IPCCACHE_SUCCESS && miss->refusal != BACKEND_REFUSED_FINAL &&
             (status = room_make(miss, status)) == IPCCACHE_SUCCESS);
    cache.stats.misses += miss->missed && status != IPCCACHE_ERR_AGAIN;
    return status;
}

ipccache_status_t import_acquire(const struct import_request *request,
                                 struct import_attempt *attempt, ipccache_ref_t *ref)
{
    struct thread_cache *thread = NULL;
    ipccache_status_t status = ref ? thread_cache_get(&thread) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct miss miss = {.request = *request, .attempt = *attempt, .background = !ref};
    cache_lock();
    status = context_get(request->backend, &request->ctx, !miss.background, &miss.context);
    if (miss.context) {
        status = miss_run(&miss, thread, ref);
        miss.context->users--;
    }
    cache_unlock();
    *attempt = miss.attempt;
    return status;
}
