/* The slow path of an acquire or an open: find or make the name, then the mapping, then a lease. */
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"

ipccache_status_t miss_gave_up(const struct miss *miss, const char *what)
{
    if (process_exiting)
        return gate_closed_error();
    if (!miss->may_wait)
        return error_set(IPCCACHE_ERR_AGAIN, "waiting for %s; call again", what);
    return error_set(IPCCACHE_ERR_TIMEOUT, "IPCCACHE_TIMEOUT ran out while waiting for %s", what);
}

static ipccache_status_t wait_for(const struct miss *miss, const char *what)
{
    if (miss->may_wait && !process_exiting &&
        clock_wait(&cache.changed, &cache.lock, miss->deadline))
        return IPCCACHE_SUCCESS;
    return miss_gave_up(miss, what);
}

/* Both kinds of handle for one allocation come to the same identity. */
static struct key identity_of(const struct miss *miss)
{
    const struct import_request *request = &miss->request;
    bool has_native = request->kind == IPCCACHE_KIND_DEVICE || request->kind == IPCCACHE_KIND_HOST;
    return (struct key){has_native && !request->native
                            ? descriptor_handle_key(request->backend, request->handle)
                            : request->key,
                        miss->place};
}

/* Whether a mapping with the same handle bytes shows the allocation that is asked for. */
static bool is_same_memory(const struct mapping *mapping, const struct import_request *request)
{
    const struct locator *locator = &request->locator;
    if (mapping->owner_id && locator->owner)
        return mapping->owner_id == locator->owner &&
               (!request->traits.may_repeat || mapping->stamp == locator->stamp);
    /* Memory in use has not been freed, so its bytes have not been given out again. */
    return request->traits.may_repeat ? mapping_has_live_name(mapping) && mapping_in_use(mapping)
                                      : !mapping->orphaned;
}

static void adopt(struct mapping *mapping, struct miss *miss)
{
    if (miss->request.locator.owner) {
        mapping->owner_id = miss->request.locator.owner;
        mapping->stamp = miss->request.locator.stamp;
    }
    mapping_add_name(mapping, miss->name);
}

static void keep_left_over(struct mapping *mapping, const struct backend_mapping *mapped,
                           struct miss *miss)
{
    mapping->mapped = *mapped;
    cache.stats.mappings++;
    cache.stats.mapped_bytes += mapped->size;
    adopt(mapping, miss);
    pinned_keep(mapping, BACKEND_CLOSE_DEFERRED);
}

static ipccache_status_t open_new(struct miss *miss)
{
    struct mapping *mapping = mapping_new(&miss->identity, miss->request.kind);
    if (!mapping)
        return error_no_memory();
    mapping->caller = miss->request.caller;
    struct backend_mapping mapped = {.kind = miss->request.backend->kinds[miss->request.kind]};
    mapping->mapped = mapped;
    cache_unlock();
    ipccache_status_t status = fetch_open(miss, &mapped);
    if (status != IPCCACHE_SUCCESS) {
        cache_lock();
        if (mapped.left_over)
            keep_left_over(mapping, &mapped, miss);
        else
            mapping_free(mapping);
        return status;
    }
    log_debug("opened %zu bytes at %p", mapped.size, (void *)mapped.base);

    /* Under the peers' lock until it is OPEN, so that no change of peers passes it by. */
    pthread_mutex_lock(&cache.peers_lock);
    mapping->mapped = mapped;
    status = peers_apply(mapping);
    cache_lock();
    pthread_mutex_unlock(&cache.peers_lock);
    mapping->state = MAPPING_OPEN;
    mapping->unfit = status != IPCCACHE_SUCCESS;
    if (mapping_counts(mapping)) {
        cache.stats.driver_opens++;
        cache.stats.mappings++;
        cache.stats.mapped_bytes += mapped.size;
    }
    adopt(mapping, miss);
    return status;
}

/* Gives the name a mapping. On failure it may have one all the same, which then has to go. */
static ipccache_status_t find_or_open(struct miss *miss)
{
    for (struct mapping *mapping; (mapping = mapping_find(&miss->identity)) != NULL;) {
        const char *what = "another thread's open of the same memory";
        if (mapping->state != MAPPING_OPENING) {
            bool same = !mapping->unfit && is_same_memory(mapping, &miss->request);
            if (same && mapping->state != MAPPING_CLOSING) {
                adopt(mapping, miss);
                return IPCCACHE_SUCCESS;
            }
            /* That close may be waiting for a kernel that is waiting for us. */
            if (same && !miss->request.traits.may_repeat) {
                mapping_unindex(mapping);
                break;
            }
            /* Some drivers would answer the same bytes with the old memory. */
            mapping_end_names(mapping);
            /* The vendor's own open would not have waited for the old mapping, nor failed. */
            if (miss->request.caller != CALLER_API && miss->request.traits.maps_anew) {
                mapping_unindex(mapping);
                break;
            }
            if (mapping->state == MAPPING_OPEN)
                return error_set(IPCCACHE_ERR_BUSY,
                                 "freed memory that had the same handle is still in use at %p; "
                                 "release it first",
                                 (void *)mapping->mapped.base);
            if (miss_may_close(miss) && close_now(mapping, false))
                continue;
            closer_hurry(mapping);
            what = "the close of freed memory that had the same handle";
        }
        ipccache_status_t status = wait_for(miss, what);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    return open_new(miss);
}

static ipccache_status_t attach_and_map(struct miss *miss)
{
    struct name *name = miss->name;
    ipccache_status_t status = owners_attach(miss);
    if (status != IPCCACHE_SUCCESS)
        return status;
    name->transient = name->native && !name->owner && miss->request.traits.may_repeat;
    status = find_or_open(miss);
    if (status == IPCCACHE_ERR_AGAIN)
        return status;
    /* A dead handle can open, and show whatever replaced it; or it fails for no clear reason. */
    if (status != IPCCACHE_SUCCESS && name->owner)
        owners_read();
    ipccache_status_t verdict = owners_verdict(name);
    if (verdict == IPCCACHE_SUCCESS)
        return status;
    miss->refusal = BACKEND_REFUSED_FINAL;
    return verdict;
}

/* Makes miss->name, with its mapping, or leaves nothing behind. Other misses wait for the name. */
static ipccache_status_t resolve(struct miss *miss, const struct key *key)
{
    struct name *name = miss->name = name_new(key);
    if (!name)
        return error_no_memory();
    name->native = miss->request.native;
    miss->identity = identity_of(miss);
    ipccache_status_t status = attach_and_map(miss);
    pthread_cond_broadcast(&cache.changed);
    if (status == IPCCACHE_SUCCESS)
        return status;
    name->resolving = false;
    if (name->mapping) {
        name_unlist(name);
        mapping_settle(name->mapping);
    } else {
        name_free(name);
    }
    return status;
}

/* Hands the name's mapping over: as a lease, or for a job as a mapping that waits to be collected.
 */
static ipccache_status_t use(struct miss *miss, struct name *name, struct reader *reader,
                             ipccache_ref_t *ref)
{
    struct mapping *mapping = name->mapping;
    if (mapping->state == MAPPING_QUEUED)
        close_cancel(mapping);
    if (!mapping->resident)
        evict_admit(mapping);
    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (miss->background) {
        mapping->awaited = !mapping->listed && !mapping_in_use(mapping);
        mapping->doomed &= !mapping->awaited;
    } else {
        /* The owner of a pool pointer cannot see it freed, so those are never kept idle. */
        mapping->doomed = !keep_decide(miss, name) || mapping->kind == IPCCACHE_KIND_POOL;
        mapping->awaited = false;
        status = miss->request.size <= mapping->mapped.size
                     ? lease_grant(reader, name, &miss->request, ref)
                     : error_set(IPCCACHE_ERR_INVALID,
                                 "the driver mapped %zu bytes where the descriptor promises %zu",
                                 mapping->mapped.size, miss->request.size);
        evict_list(mapping);
    }
    name->resolving = false;
    mapping_settle(mapping);
    evict_enforce();
    return status;
}

static ipccache_status_t try_once(struct miss *miss, struct reader *reader, ipccache_ref_t *ref)
{
    struct key key = {miss->request.key, miss->place};
    struct name *name;
    while ((name = name_find(&key)) != NULL && name->resolving) {
        ipccache_status_t status = wait_for(miss, "another thread's open of the same memory");
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    if (name && name_is_current(name)) {
        if (name->mapping->kind != miss->request.kind)
            return error_set(IPCCACHE_ERR_INVALID, "the descriptor is damaged: it gives another "
                                                   "kind of memory than others of the same export");
        cache.stats.hits += !name->mapping->awaited && !miss->background;
        return use(miss, name, reader, ref);
    }
    if (name)
        name_end(name);
    miss->missed = true;
    ipccache_status_t status = resolve(miss, &key);
    return status == IPCCACHE_SUCCESS ? use(miss, miss->name, reader, ref) : status;
}

ipccache_status_t miss_run(struct miss *miss, struct reader *reader, ipccache_ref_t *ref)
{
    miss->deadline = clock_after(settings_get(SETTING_TIMEOUT));
    ipccache_status_t status;
    do {
        miss->refusal = BACKEND_REFUSED_FINAL;
        miss->needs_job = false;
        miss->closes_before = cache.closes;
        status = try_once(miss, reader, ref);
    } while (status != IPCCACHE_SUCCESS && miss->refusal != BACKEND_REFUSED_FINAL &&
             (status = room_make(miss, status)) == IPCCACHE_SUCCESS);
    cache.stats.misses += miss->missed && status != IPCCACHE_ERR_AGAIN;
    return status;
}

ipccache_status_t import_acquire(const struct import_request *request, bool may_wait,
                                 ipccache_ref_t *ref)
{
    struct reader *reader;
    ipccache_status_t status = reader_get(&reader);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct miss miss = {.request = *request, .may_wait = may_wait};
    cache_lock();
    miss.place = place_get(request->backend, &request->ctx);
    if (!miss.place)
        status = error_no_memory();
    else if (!may_wait)
        status = jobs_collect(&miss);
    else if (request->caller == CALLER_PROGRAM)
        miss.allowance = keep_allowance(&miss);
    if (status == IPCCACHE_SUCCESS)
        status = miss_run(&miss, reader, ref);
    if (status == IPCCACHE_ERR_AGAIN && miss.needs_job)
        status = jobs_start(&miss);
    cache_unlock();
    return status;
}
