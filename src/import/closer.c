/* The threads that close in the background, and when a helper context is worth its memory.
 *
 * The API promises that freed memory comes back, so its entries are closed at once. A preloaded
 * program was promised no harm instead: its entries are postponed while the helper context would
 * cost more than they do, or would leave the device nearly full, unless somebody waits for them. */
#include "base/fork.h"
#include "base/log.h"
#include "import/internal.h"

/* How long a closing thread, and its helper context, waits for more work. */
#define LINGER (3 * CLOCK_SECOND)
#define HELPER_RETRY CLOCK_SECOND
/* Making a context holds up other processes' frees, so a run of those is given this long to end. */
#define FREES_END (50 * CLOCK_MS)
/* A close that takes longer than this is waiting for the GPU. */
#define PROMPT_CLOSE CLOCK_MS
/* Opens that follow each other this closely are a burst, which may hold up closes for so long. */
#define BURST_GAP (CLOCK_MS / 2)
#define LONGEST_YIELD (25 * CLOCK_MS)

static bool thread_failed; /* a queue has work, and its thread could not be started */
FORK_ZEROES(thread_failed);

static struct close_queue *queue_of(const struct entry *entry)
{
    return entry->mapping.kind->closing == CLOSE_DEVICE_THREAD ? &entry->context->device->queue
                                                               : &cache.queues;
}

static bool closer_needs_helper(const struct entry *entry)
{
    return entry->mapping.kind->helper && !entry->context->lost;
}

/* When the postponed entries are worth a helper: after FREES_END if they pin as much memory as it
 * would take, and else after LINGER * helper bytes / postponed bytes, when the costs are equal. */
static uint64_t queue_postponed_due(const struct close_queue *queue)
{
    if (!queue->postponed)
        return CLOCK_NEVER;
    uint64_t cost = queue->postponed->mapping.kind->helper->bytes;
    uint64_t wait =
        queue->postponed_bytes >= cost ? FREES_END : LINGER * cost / (queue->postponed_bytes + 1);
    uint64_t due = queue->postponed_since + wait;
    return due > queue->helper_retry ? due : queue->helper_retry;
}

static struct entry *queue_skip_held(struct entry *entry)
{
    while (entry && entry->holds > 0)
        entry = entry->next;
    return entry;
}

/* The entry that the queue's thread should close next, if any. */
static struct entry *queue_pick(const struct close_queue *queue)
{
    if (closing_is_manual() || process_exiting)
        return NULL;
    struct entry *entry = queue_skip_held(queue->queued);
    if (!entry && queue->postponed && (queue->helper || clock_now() >= queue_postponed_due(queue)))
        entry = queue_skip_held(queue->postponed);
    return entry;
}

/* ---- The queue's thread. Each step releases the lock meanwhile ---- */

static void queue_destroy_helper(struct close_queue *queue)
{
    queue->busy_since = clock_now();
    cache_unlock();
    GATED_VOID(queue->helper->destroy(queue->device));
    cache_lock();
    queue->busy_since = 0;
    queue->helper = NULL;
}

/* Gives the entry to close, which may be another by now, or NULL. */
static struct entry *queue_create_helper(struct close_queue *queue, const struct entry *wanted)
{
    const struct helper_context *helper = wanted->mapping.kind->helper;
    struct context *context = wanted->context;
    context->users++;
    cache_unlock();
    enum backend_helper outcome = GATED_OR(helper->create(&context->ctx), BACKEND_HELPER_NO_ROOM);
    unsigned char uuid[BACKEND_UUID_SIZE] = {0};
    if (outcome == BACKEND_HELPER_MADE)
        (void)GATED(context->device->backend->device_uuid(queue->device, uuid));
    cache_lock();
    memcpy(queue->uuid, uuid, sizeof(uuid));
    context->users--;
    if (outcome == BACKEND_HELPER_MADE)
        queue->helper = helper;
    else if (outcome == BACKEND_HELPER_NO_ROOM)
        queue->helper_retry = clock_after(HELPER_RETRY);
    else if (!context->lost)
        entries_lose_context(context);
    /* With no room for a helper, only what cannot wait is closed. */
    struct entry *entry = queue_pick(queue);
    return entry && entry->context == context && (queue->helper || entry->state == ENTRY_QUEUED)
               ? entry
               : NULL;
}

static void queue_close(struct close_queue *queue, struct entry *entry)
{
    if (closer_needs_helper(entry) && !queue->helper)
        entry = queue_create_helper(queue, entry);
    if (!entry)
        return;
    queue->busy_since = clock_now();
    (void)entry_close(entry, true);
    queue->busy_since = 0;
}

/* The driver makes one open or close at a time, and it is the opens that a program waits for. */
static bool queue_gives_way(const struct close_queue *queue, const struct entry *entry,
                            uint64_t now)
{
    return now < queue->opened_at + BURST_GAP && !queue->shortage && closer_needs_helper(entry);
}

/* All the yields share one deadline, *until, which the caller clears when the queue is empty. */
static bool queue_yield(struct close_queue *queue, const struct entry *entry, uint64_t *until)
{
    uint64_t now = clock_now();
    if (!queue_gives_way(queue, entry, now))
        return false;
    *until = *until ? *until : now + LONGEST_YIELD;
    if (now >= *until)
        return false;
    (void)clock_wait(&queue->work, &cache.lock,
                     clock_earlier(queue->opened_at + BURST_GAP, *until));
    return true;
}

static void *queue_run(void *arg)
{
    gate_allow_halt();
    struct close_queue *queue = arg;
    cache_lock();
    for (uint64_t deadline = clock_after(LINGER), yield_until = 0;;) {
        struct entry *entry = queue_pick(queue);
        if (!entry)
            yield_until = 0;
        else if (queue_yield(queue, entry, &yield_until))
            continue;
        bool lingered = clock_now() >= deadline;
        if (entry) {
            queue_close(queue, entry);
            deadline = clock_after(LINGER);
        } else if (queue->helper && (lingered || queue->shortage)) {
            queue_destroy_helper(queue);
        } else {
            queue->shortage = false;
            if (lingered)
                break;
            (void)clock_wait(&queue->work, &cache.lock, deadline);
        }
    }
    queue->running = false;
    cache_unlock();
    return NULL;
}

/* ---- The other threads ---- */

static void queue_wake(struct close_queue *queue)
{
    if (!queue_pick(queue))
        return;
    if (queue->running) {
        pthread_cond_signal(&queue->work);
        return;
    }
    struct error before = *error_last();
    queue->running = process_thread("ipccache-close", queue_run, queue) == IPCCACHE_SUCCESS;
    if (queue->running)
        return;
    log_warn_once("%s; mappings wait to be closed until it starts", error_last()->text);
    error_restore(&before);
    if (!thread_failed)
        poller_wake();
    thread_failed = true;
}

void closer_wake(void)
{
    for (struct close_queue *queue = &cache.queues; queue; queue = queue->next) {
        queue_wake(queue);
        if (queue->postponed)
            poller_wake();
    }
}

uint64_t closer_serve(uint64_t now)
{
    uint64_t due = CLOCK_NEVER;
    if (closing_is_manual() || process_exiting)
        return due;
    for (struct close_queue *queue = &cache.queues; queue; queue = queue->next) {
        if (!thread_failed && !queue->postponed)
            continue;
        queue_wake(queue);
        due =
            clock_earlier(due, queue->queued && !queue->running ? now : queue_postponed_due(queue));
    }
    thread_failed &= due <= now;
    return due > now ? due : now + THREAD_RETRY;
}

bool closer_may_postpone(const struct entry *entry)
{
    for (const struct alias *alias = entry->aliases; alias; alias = alias->next)
        if (alias->urgent)
            return false;
    return entry->caller != CALLER_API && closer_needs_helper(entry);
}

void closer_add(struct entry *entry)
{
    struct close_queue *queue = queue_of(entry);
    if (entry->state == ENTRY_QUEUED) {
        DL_APPEND(queue->queued, entry);
    } else {
        if (!queue->postponed)
            queue->postponed_since = clock_now();
        DL_APPEND(queue->postponed, entry);
        queue->postponed_bytes += entry->mapping.size;
    }
    if (cache.closing_in_caller)
        return;
    queue_wake(queue);
    if (entry->state == ENTRY_POSTPONED)
        poller_wake(); /* the queue is due sooner now */
}

void closer_remove(struct entry *entry)
{
    struct close_queue *queue = queue_of(entry);
    if (entry->state == ENTRY_QUEUED) {
        DL_DELETE(queue->queued, entry);
    } else {
        DL_DELETE(queue->postponed, entry);
        queue->postponed_bytes -= entry->mapping.size;
    }
}

void closer_hurry_all(void)
{
    for (struct close_queue *queue = &cache.queues; queue; queue = queue->next)
        while (queue->postponed)
            entry_hurry(queue->postponed);
}

bool closer_is_late(const struct entry *entry)
{
    const struct close_queue *queue = queue_of(entry);
    uint64_t now = clock_now();
    return closing_is_manual() || process_exiting ||
           (closer_needs_helper(entry) && !queue->helper) || queue_gives_way(queue, entry, now) ||
           (queue->busy_since && now - queue->busy_since > PROMPT_CLOSE);
}
