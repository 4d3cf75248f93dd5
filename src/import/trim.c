/* Giving memory back on request. */
#include "import/internal.h"

static bool trim_any(const struct entry *entry, const void *arg)
{
    (void)entry;
    (void)arg;
    return true;
}

/* The first chosen entry from `entry` on, among those that were pending at `sequence`. */
static struct entry *trim_next(struct entry *entry, uint64_t sequence, entry_filter *chosen,
                               const void *arg)
{
    for (; entry && entry->sequence <= sequence; entry = entry->pending_next)
        if (chosen(entry, arg))
            return entry;
    return NULL;
}

bool trim_await(entry_filter *chosen, const void *arg, uint64_t deadline, bool help)
{
    uint64_t last = cache.last_sequence;
    for (struct entry *entry; (entry = trim_next(cache.pending, last, chosen, arg)) != NULL;) {
        while (help && entry && !entry_close(entry, false))
            entry = trim_next(entry->pending_next, last, chosen, arg);
        bool closed_one = help && entry;
        if (!closed_one && (process_exiting || !clock_wait(&cache.changed, &cache.lock, deadline)))
            return false;
    }
    return true;
}

void import_close_queued(void)
{
    cache_lock();
    (void)trim_await(trim_any, NULL, 0, true);
    cache_unlock();
}

static void trim_prepare(entry_filter *chosen, const void *arg)
{
    for (const struct entry *entry = cache.entries; entry; entry = entry->all_next)
        if (chosen(entry, arg))
            for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
                leases_prepare_unbias(alias);
}

/* Gives how many of the chosen entries are in use. */
static size_t trim_evict(entry_filter *chosen, const void *arg)
{
    trim_prepare(chosen, arg);
    size_t in_use = 0;
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next)
        if (chosen(entry, arg) && !entry_evict(entry))
            in_use += entry->state <= ENTRY_OPEN;
    return in_use;
}

/* Closes in this thread what has been queued under closing_in_caller. Releases the lock. */
static void trim_close_here(entry_filter *chosen, const void *arg)
{
    cache.closing_in_caller = false;
    (void)trim_await(chosen, arg, CLOCK_NEVER, true);
    cache_unlock();
}

void import_trim(void)
{
    cache_lock();
    cache.closing_in_caller = true;
    (void)trim_evict(trim_any, NULL);
    (void)entries_retry(CLOCK_NEVER);
    trim_close_here(trim_any, NULL);
}

static bool trim_has_address(const struct entry *entry, const void *ptr)
{
    return (uintptr_t)ptr - (uintptr_t)entry->mapping.base < entry->mapping.size;
}

void import_trim_at(const void *ptr)
{
    cache_lock();
    cache.closing_in_caller = true;
    for (struct entry *entry = NULL; (entry = entry_at(ptr, entry)) != NULL;)
        (void)entry_evict(entry);
    trim_close_here(trim_has_address, ptr);
}

struct trim_context {
    const struct backend *backend;
    const void *handle;
    int device;
};

static bool trim_is_in_context(const struct entry *entry, const void *arg)
{
    const struct trim_context *wanted = arg;
    const struct backend_context *ctx = &entry->context->ctx;
    return entry->mapping.kind->backend == wanted->backend &&
           (wanted->handle ? ctx->handle == wanted->handle : ctx->device == wanted->device);
}

size_t import_trim_context(const struct backend *backend, const void *context, int device)
{
    struct trim_context wanted = {backend, context, device};
    cache_lock();
    cache.closing_in_caller = true;
    size_t in_use = trim_evict(trim_is_in_context, &wanted);
    trim_close_here(trim_is_in_context, &wanted);
    return in_use;
}

static bool trim_is_of_owner(const struct entry *entry, const void *arg)
{
    uint64_t owner = *(const uint64_t *)arg;
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        if (alias->owner_name == owner)
            return true;
    return entry->owner_id == owner || entry->owner_name == owner;
}

void import_evict_owner(uint64_t owner)
{
    cache_lock();
    trim_prepare(trim_is_of_owner, &owner);
    for (struct entry *entry = cache.entries; entry; entry = entry->all_next) {
        if (trim_is_of_owner(entry, &owner)) {
            (void)entry_evict(entry);
            entry_hurry(entry);
        }
    }
    cache_unlock();
    cache_forget_owner(owner);
}

ipccache_status_t import_await_owner(uint64_t owner, uint64_t deadline)
{
    cache_lock();
    bool closed = trim_await(trim_is_of_owner, &owner, deadline, closing_is_manual());
    cache_unlock();
    if (closed)
        return IPCCACHE_SUCCESS;
    return process_exiting ? gate_closed_error()
                           : error_set(IPCCACHE_ERR_TIMEOUT,
                                       "that owner's mappings are still being closed, which waits "
                                       "for the GPU; the closes go on in the background");
}

/* Has the closing threads give back all that they were putting off, and releases the lock. */
static void trim_in_background(void)
{
    closer_hurry_all();
    for (struct close_queue *queue = &cache.queues; queue; queue = queue->next) {
        queue->shortage = queue->running;
        pthread_cond_signal(&queue->work);
    }
    cache_unlock();
}

void import_evict_all(void)
{
    cache_lock();
    (void)trim_evict(trim_any, NULL);
    (void)entries_retry(CLOCK_NEVER);
    trim_in_background();
}

/* Nobody would tell us if the memory under such an entry had been freed. */
static bool trim_is_idle_untracked(const struct entry *entry, const void *arg)
{
    (void)arg;
    return entry->state == ENTRY_OPEN && aliases_tracking(entry) == TRACKING_NONE &&
           !aliases_in_use(entry);
}

void import_relieve_shortage(void)
{
    cache_lock();
    (void)trim_evict(trim_is_idle_untracked, NULL);
    trim_in_background();
}

uint64_t import_returning_bytes(void)
{
    uint64_t bytes = 0;
    struct range *tally = NULL;
    cache_lock();
    for (const struct close_queue *queue = &cache.queues; queue; queue = queue->next)
        bytes += queue->helper ? queue->helper->bytes : 0;
    for (struct entry *entry = cache.pending; entry; entry = entry->pending_next)
        if (entry->mapping.kind->on_device && !entry->pinned_by && !aliases_are_exported(entry))
            bytes += bytes_count_in(&tally, &entry->counted, &entry->mapping);
    for (struct entry *entry = cache.timed; entry; entry = entry->next)
        if (entry->mapping.kind->on_device && trim_is_idle_untracked(entry, NULL))
            bytes += bytes_count_in(&tally, &entry->counted, &entry->mapping);
    cache_unlock();
    return bytes;
}
