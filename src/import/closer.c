/* The threads that close in the background, and when a helper context is worth its memory.
 *
 * The API promises that freed memory comes back, so its mappings are closed at once. A preloaded
 * program was promised no harm instead: its mappings are postponed while the helper context would
 * cost more than they do, or would leave the device nearly full, unless somebody waits for them. */
#include "base/log.h"
#include "base/process.h"
#include "import/internal.h"

/* How long a closing thread, and its helper context, waits for more work. */
#define LINGER (3 * CLOCK_SECOND)
#define ROOM_RETRY CLOCK_SECOND
#define THREAD_RETRY (100 * CLOCK_MS)
/* A close that takes longer than this is waiting for the GPU. */
#define PROMPT_CLOSE CLOCK_MS

void closer_init(void)
{
    for (int i = 0; i < LANES; i++)
        clock_init_condition(&cache.lanes[i].work);
}

static struct lane *lane_of(const struct mapping *mapping)
{
    return &cache.lanes[mapping->mapped.kind->closing == CLOSE_DEVICE_THREAD
                            ? mapping->key.place->where.device + 1
                            : 0];
}

static bool needs_helper(const struct mapping *mapping)
{
    const struct place *place = mapping->key.place;
    return mapping->mapped.kind->closing == CLOSE_DEVICE_THREAD && mapping->mapped.kind->helper &&
           !place->lost;
}

/* When the postponed mappings are worth a helper. That is at once if they pin as many bytes as it
 * takes. Else it is when their bytes times their wait equal its bytes times LINGER. */
static uint64_t postponed_due(const struct lane *lane)
{
    if (!lane->postponed)
        return CLOCK_NEVER;
    uint64_t cost = lane->postponed->key.place->backend->native_kind->helper->bytes;
    uint64_t due = lane->postponed_bytes >= cost
                       ? 0
                       : lane->postponed_since + LINGER * cost / (lane->postponed_bytes + 1);
    return due > lane->retry_due ? due : lane->retry_due;
}

/* The mapping that the lane's thread should close next, if any. */
static struct mapping *lane_pick(const struct lane *lane)
{
    if (close_is_manual() || process_exiting)
        return NULL;
    struct mapping *mapping = lane->queue;
    while (mapping && mapping->pins > 0)
        mapping = mapping->lane_next;
    if (mapping || !lane->postponed || (!lane->has_helper && clock_now() < postponed_due(lane)))
        return mapping;
    for (mapping = lane->postponed; mapping && mapping->pins > 0;)
        mapping = mapping->lane_next;
    return mapping;
}

/* ---- The lane's thread. Each step releases the lock meanwhile ---- */

static void lane_create_helper(struct lane *lane, struct place *place)
{
    if (!gate_enter())
        return;
    cache_unlock();
    enum backend_helper outcome = place->backend->native_kind->helper->create(&place->where);
    gate_leave();
    cache_lock();
    lane->has_helper = outcome == BACKEND_HELPER_MADE;
    if (outcome == BACKEND_HELPER_NO_ROOM)
        lane->retry_due = clock_after(ROOM_RETRY);
    if (outcome == BACKEND_HELPER_NEEDLESS && !place->lost)
        place_lose(place);
}

static void lane_destroy_helper(struct lane *lane)
{
    if (gate_enter()) {
        lane->busy_since = clock_now();
        cache_unlock();
        backend_chosen()->native_kind->helper->destroy((int)(lane - cache.lanes) - 1);
        gate_leave();
        cache_lock();
        lane->busy_since = 0;
    }
    lane->has_helper = false;
}

static void lane_close(struct lane *lane, struct mapping *mapping)
{
    if (needs_helper(mapping) && !lane->has_helper) {
        struct place *place = mapping->key.place;
        lane_create_helper(lane, place);
        /* With no room for one, only what cannot wait is closed; the queue may have changed. */
        mapping = lane_pick(lane);
        if (!mapping || mapping->key.place != place || (mapping->postponed && !lane->has_helper))
            return;
    }
    lane->busy_since = clock_now();
    (void)close_now(mapping, true);
    lane->busy_since = 0;
}

static void *lane_run(void *arg)
{
    gate_allow_halt();
    struct lane *lane = arg;
    cache_lock();
    for (uint64_t deadline = clock_after(LINGER);;) {
        struct mapping *mapping = lane_pick(lane);
        bool lingered = clock_now() >= deadline;
        if (mapping) {
            lane_close(lane, mapping);
            deadline = clock_after(LINGER);
        } else if (lane->has_helper && (lingered || lane->shortage)) {
            lane_destroy_helper(lane);
        } else {
            lane->shortage = false;
            if (lingered)
                break;
            (void)clock_wait(&lane->work, &cache.lock, deadline);
        }
    }
    lane->running = false;
    cache_unlock();
    return NULL;
}

/* ---- The other threads ---- */

/* False if it has work, and its thread cannot be started. */
static bool lane_wake(struct lane *lane)
{
    if (!lane_pick(lane))
        return true;
    if (lane->running) {
        pthread_cond_signal(&lane->work);
        return true;
    }
    struct error before = *error_last();
    lane->running = process_thread("ipccache-close", lane_run, lane) == IPCCACHE_SUCCESS;
    if (lane->running)
        return true;
    log_warn_once("%s; mappings wait to be closed until it starts", error_last()->text);
    error_restore(&before);
    if (!cache.lanes_wanted)
        poller_ring();
    cache.lanes_wanted = true;
    return false;
}

static void wake_lanes(void)
{
    bool started = true;
    for (int i = 0; i < LANES; i++)
        if (cache.lanes[i].queue || cache.lanes[i].postponed)
            started &= lane_wake(&cache.lanes[i]);
    cache.lanes_wanted = !started;
}

void closer_wake(void)
{
    wake_lanes();
    if (cache.postponed)
        poller_ring();
}

uint64_t closer_serve(uint64_t now)
{
    if ((!cache.lanes_wanted && !cache.postponed) || close_is_manual() || process_exiting)
        return CLOCK_NEVER;
    wake_lanes();
    uint64_t due = cache.lanes_wanted ? now : CLOCK_NEVER;
    for (int i = 0; i < LANES; i++)
        due = clock_earlier(due, postponed_due(&cache.lanes[i]));
    return due > now ? due : now + THREAD_RETRY;
}

static bool may_postpone(const struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next)
        if (name->urgent)
            return false;
    return mapping->caller != CALLER_API && needs_helper(mapping);
}

void closer_add(struct mapping *mapping)
{
    struct lane *lane = lane_of(mapping);
    mapping->postponed = may_postpone(mapping);
    if (mapping->postponed) {
        if (!lane->postponed)
            lane->postponed_since = clock_now();
        DL_APPEND2(lane->postponed, mapping, lane_prev, lane_next);
        lane->postponed_bytes += mapping->mapped.size;
        cache.postponed++;
    } else {
        DL_APPEND2(lane->queue, mapping, lane_prev, lane_next);
    }
    if (cache.closing_in_caller)
        return;
    (void)lane_wake(lane);
    if (mapping->postponed)
        poller_ring(); /* the lane is due sooner now */
}

static void lane_unpostpone(struct lane *lane, struct mapping *mapping)
{
    DL_DELETE2(lane->postponed, mapping, lane_prev, lane_next);
    lane->postponed_bytes -= mapping->mapped.size;
    cache.postponed--;
    mapping->postponed = false;
}

void closer_remove(struct mapping *mapping)
{
    struct lane *lane = lane_of(mapping);
    if (mapping->postponed)
        lane_unpostpone(lane, mapping);
    else
        DL_DELETE2(lane->queue, mapping, lane_prev, lane_next);
}

static void lane_hurry(struct lane *lane, struct mapping *mapping)
{
    lane_unpostpone(lane, mapping);
    DL_APPEND2(lane->queue, mapping, lane_prev, lane_next);
    (void)lane_wake(lane);
}

void closer_hurry(struct mapping *mapping)
{
    if (mapping->postponed)
        lane_hurry(lane_of(mapping), mapping);
}

void closer_hurry_all(void)
{
    for (struct lane *lane = cache.lanes; lane < cache.lanes + LANES; lane++)
        while (lane->postponed)
            lane_hurry(lane, lane->postponed);
}

bool closer_is_late(const struct mapping *mapping)
{
    const struct lane *lane = lane_of(mapping);
    return close_is_manual() || process_exiting || (needs_helper(mapping) && !lane->has_helper) ||
           (lane->busy_since && clock_now() - lane->busy_since > PROMPT_CLOSE);
}

void closer_close_postponed(const struct place *place)
{
    struct lane *lane = &cache.lanes[place->where.device + 1];
    uint64_t ticket = cache.last_ticket;
    for (struct mapping *mapping = lane->postponed; mapping && mapping->ticket <= ticket;)
        mapping = mapping->key.place == place && close_now(mapping, false) ? lane->postponed
                                                                           : mapping->lane_next;
}

uint64_t closer_helper_bytes(void)
{
    uint64_t bytes = 0;
    for (int i = 0; i < LANES; i++)
        bytes += cache.lanes[i].has_helper ? backend_chosen()->native_kind->helper->bytes : 0;
    return bytes;
}

void closer_yield_helpers(void)
{
    for (struct lane *lane = cache.lanes; lane < cache.lanes + LANES; lane++) {
        lane->shortage = lane->running;
        pthread_cond_signal(&lane->work);
    }
}
