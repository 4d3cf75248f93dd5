/* A mapping's close: queued, taken back, carried out, and waited for. */
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"

bool close_is_manual(void)
{
    return settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL;
}

bool close_now(struct mapping *mapping, bool background)
{
    if (mapping->state != MAPPING_QUEUED || mapping->pins > 0 || !gate_enter())
        return false;
    closer_remove(mapping);
    mapping->state = MAPPING_CLOSING;
    mapping_end_names(mapping);
    const struct place *place = mapping->key.place;
    struct backend_mapping mapped = mapping->mapped;
    cache_unlock();
    log_debug("closing %zu bytes at %p", mapped.size, (void *)mapped.base);
    struct error before = *error_last();
    enum backend_closure closure = mapped.kind->close(&place->where, &mapped, background);
    gate_leave();
    cache_lock();

    DL_DELETE2(cache.pending, mapping, pending_prev, pending_next);
    if (closure > BACKEND_LOST) {
        mapping->mapped = mapped;
        pinned_keep(mapping, closure);
        error_restore(&before);
        return true;
    }
    if (mapping_counts(mapping)) {
        cache.closes += !mapped.left_over; /* which a retry would only make again */
        cache.stats.driver_closes += closure == BACKEND_CLOSED;
        cache.stats.mappings--;
        cache.stats.mapped_bytes -= mapping->mapped.size;
    }
    mapping_free(mapping);
    return true;
}

static bool is_in_callback(struct mapping *mapping)
{
    const struct backend *backend = mapping->key.place->backend;
    if (!backend->in_callback || !gate_enter())
        return false;
    mapping->pins++;
    cache_unlock();
    bool inside = backend->in_callback();
    gate_leave();
    cache_lock();
    mapping->pins--;
    pthread_cond_broadcast(&cache.changed);
    return inside;
}

void close_released(struct mapping *mapping)
{
    if (mapping->state == MAPPING_QUEUED && !is_in_callback(mapping))
        (void)close_now(mapping, false);
    closer_wake(); /* for that one if it is left, and any other that was queued with it */
}

void close_queue(struct mapping *mapping)
{
    evict_forget(mapping);
    mapping->state = MAPPING_QUEUED;
    idle_track(mapping, false);
    mapping->awaited = false;
    mapping->ticket = ++cache.last_ticket;
    DL_APPEND2(cache.pending, mapping, pending_prev, pending_next);
    closer_add(mapping);
}

void close_cancel(struct mapping *mapping)
{
    closer_remove(mapping);
    DL_DELETE2(cache.pending, mapping, pending_prev, pending_next);
    mapping->state = MAPPING_OPEN;
    pthread_cond_broadcast(&cache.changed);
}

bool close_any(const struct mapping *mapping, const void *arg)
{
    (void)mapping;
    (void)arg;
    return true;
}

/* The first chosen one from `mapping` on, among those that were queued up to `ticket`. */
static struct mapping *next_pending(struct mapping *mapping, uint64_t ticket, close_filter *chosen,
                                    const void *arg)
{
    for (; mapping && mapping->ticket <= ticket; mapping = mapping->pending_next)
        if (chosen(mapping, arg))
            return mapping;
    return NULL;
}

static bool close_one(uint64_t ticket, close_filter *chosen, const void *arg)
{
    for (struct mapping *mapping = cache.pending;
         (mapping = next_pending(mapping, ticket, chosen, arg)) != NULL;
         mapping = mapping->pending_next)
        if (close_now(mapping, false))
            return true;
    return false;
}

bool close_wait(close_filter *chosen, const void *arg, uint64_t deadline, bool help)
{
    for (uint64_t ticket = cache.last_ticket; next_pending(cache.pending, ticket, chosen, arg);) {
        if (help && close_one(ticket, chosen, arg))
            continue;
        if (process_exiting || !clock_wait(&cache.changed, &cache.lock, deadline))
            return false;
    }
    return true;
}

void import_close_queued(void)
{
    cache_lock();
    for (uint64_t ticket = cache.last_ticket; close_one(ticket, close_any, NULL);)
        continue;
    cache_unlock();
}
