/* The queues of mappings to close, and the threads that empty them. */
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "cache/internal.h"

#include <stdio.h>

/* How long a closing thread, and what the back end keeps for it, waits for more work. */
#define LINGER (3 * CLOCK_SECOND)

void close_init(void)
{
    for (int i = 0; i < LANES; i++)
        clock_init_condition(&cache.lanes[i].work);
}

bool close_is_manual(void)
{
    return settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL;
}

static struct lane *lane_of(const struct mapping *mapping)
{
    return &cache.lanes[mapping->mapped.close_waits ? mapping->key.place->where.device + 1 : 0];
}

static void leave_lane(struct mapping *mapping)
{
    DL_DELETE2(lane_of(mapping)->queue, mapping, lane_prev, lane_next);
}

bool close_now(struct mapping *mapping, bool background)
{
    if (mapping->state != MAPPING_QUEUED || mapping->pins > 0 || !process_enter_driver())
        return false;
    leave_lane(mapping);
    mapping->state = MAPPING_CLOSING;
    mapping_end_names(mapping);
    const struct place *place = mapping->key.place;
    struct backend_mapping mapped = mapping->mapped;
    cache_unlock();
    log_debug("closing %zu bytes at %p", mapped.size, (void *)mapped.base);
    struct error before = *error_last();
    enum backend_closure closure =
        place->backend->close(&place->where, mapping->kind, &mapped, background);
    process_leave_driver();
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

static bool close_next(struct lane *lane)
{
    if (close_is_manual())
        return false;
    for (struct mapping *mapping = lane->queue; mapping; mapping = mapping->lane_next)
        if (close_now(mapping, true))
            return true;
    return false;
}

static void let_backend_rest(int device)
{
    const struct backend *gpu = backend_chosen();
    if (device < 0 || !gpu || !gpu->closer_done || !process_enter_driver())
        return;
    cache_unlock();
    gpu->closer_done(device);
    process_leave_driver();
    cache_lock();
}

static void *run_lane(void *arg)
{
    process_allow_halt();
    struct lane *lane = arg;
    cache_lock();
    do {
        for (uint64_t deadline = clock_after(LINGER);;) {
            if (close_next(lane))
                deadline = clock_after(LINGER);
            else if (!clock_wait(&lane->work, &cache.lock, deadline))
                break;
        }
        let_backend_rest((int)(lane - cache.lanes) - 1);
    } while (close_next(lane));
    lane->running = false;
    cache_unlock();
    return NULL;
}

static void rouse(struct lane *lane)
{
    if (!lane->queue || close_is_manual() || process_exiting)
        return;
    if (lane->running) {
        pthread_cond_signal(&lane->work);
        return;
    }
    struct error before = *error_last();
    lane->running = process_thread("ipccache-close", run_lane, lane) == IPCCACHE_SUCCESS;
    if (lane->running)
        return;
    log_warn_once("%s; mappings wait to be closed until it starts", error_last()->text);
    error_restore(&before);
    if (!cache.lanes_wanted)
        poller_ring();
    cache.lanes_wanted = true;
}

void close_rouse(void)
{
    bool wanted = false;
    for (int i = 0; i < LANES; i++) {
        rouse(&cache.lanes[i]);
        wanted |= cache.lanes[i].queue && !cache.lanes[i].running;
    }
    cache.lanes_wanted = wanted && !close_is_manual() && !process_exiting;
}

static bool is_in_callback(struct mapping *mapping)
{
    const struct backend *backend = mapping->key.place->backend;
    if (!backend->in_callback || !process_enter_driver())
        return false;
    mapping->pins++;
    cache_unlock();
    bool inside = backend->in_callback();
    process_leave_driver();
    cache_lock();
    mapping->pins--;
    pthread_cond_broadcast(&cache.changed);
    return inside;
}

void close_released(struct mapping *mapping)
{
    if (mapping->state == MAPPING_QUEUED && !is_in_callback(mapping))
        (void)close_now(mapping, false);
    close_rouse(); /* for that one if it is left, and any other that was queued with it */
}

void close_queue(struct mapping *mapping)
{
    evict_forget(mapping);
    idle_track(mapping, false);
    mapping->state = MAPPING_QUEUED;
    mapping->awaited = false;
    mapping->ticket = ++cache.last_ticket;
    DL_APPEND2(cache.pending, mapping, pending_prev, pending_next);
    DL_APPEND2(lane_of(mapping)->queue, mapping, lane_prev, lane_next);
    if (!cache.closing_in_caller)
        rouse(lane_of(mapping));
}

void close_cancel(struct mapping *mapping)
{
    leave_lane(mapping);
    DL_DELETE2(cache.pending, mapping, pending_prev, pending_next);
    mapping->state = MAPPING_OPEN;
    pthread_cond_broadcast(&cache.changed);
}

static bool close_one(uint64_t ticket)
{
    for (struct mapping *mapping = cache.pending; mapping && mapping->ticket <= ticket;
         mapping = mapping->pending_next)
        if (close_now(mapping, false))
            return true;
    return false;
}

bool close_wait(uint64_t deadline, bool help)
{
    uint64_t ticket = cache.last_ticket;
    while (cache.pending && cache.pending->ticket <= ticket) {
        if (help && close_one(ticket))
            continue;
        if (process_exiting || !clock_wait(&cache.changed, &cache.lock, deadline))
            return false;
    }
    return true;
}

static void doom_all(void)
{
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next)
        (void)mapping_doom(mapping);
    (void)pinned_retry(CLOCK_NEVER);
}

void cache_evict_all(void)
{
    cache_lock();
    doom_all();
    cache_unlock();
}

void cache_trim(void)
{
    cache_lock();
    cache.closing_in_caller = true;
    doom_all();
    cache.closing_in_caller = false;
    (void)close_wait(CLOCK_NEVER, true);
    cache_unlock();
}

void cache_trim_at(const void *ptr)
{
    cache_lock();
    cache.closing_in_caller = true;
    bool any = false;
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next) {
        if (mapping->state == MAPPING_OPENING ||
            (uintptr_t)ptr - (uintptr_t)mapping->mapped.base >= mapping->mapped.size)
            continue;
        (void)mapping_doom(mapping);
        any = true;
    }
    cache.closing_in_caller = false;
    if (any)
        (void)close_wait(CLOCK_NEVER, true);
    cache_unlock();
}

void cache_close_queued(void)
{
    cache_lock();
    for (uint64_t ticket = cache.last_ticket; close_one(ticket);)
        continue;
    cache_unlock();
}
