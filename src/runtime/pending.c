/* Refs that are released once a stream has reached an event. The service thread polls the events: a
 * callback in the stream would stall it, and waiting would take a thread for each stream.
 *
 * A stream reaches its events in order. So each stream has a queue, and only its head is polled. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/process.h"
#include "ipc/poller.h"
#include "runtime/runtime.h"

#include <stdlib.h>

/* The pause between polls doubles while nothing changes. Polling goes on for LINGER after the last
 * release, so that a steady flow of them never has to wake the thread. */
#define SHORTEST_PAUSE CLOCK_MS
#define LONGEST_PAUSE (16 * CLOCK_MS)
#define LINGER (50 * CLOCK_MS)

enum {
    STREAMS_PER_POLL = 256, /* the service thread takes more than this many in turns */
    COLLECT_EVERY = 64,     /* with no service thread, a caller polls after adding this many */
    MERGE_SEARCH = 8        /* how many of a stream's latest releases a new one may merge with */
};

struct release {
    ipccache_ref_t ref;
    void *event;
    uint64_t count; /* of the program's releases that it stands for */
    struct release *prev, *next;
};

/* A default stream has a small number for a handle, and is another stream in each context or
 * thread. For any other stream the last three are 0. */
struct stream_key {
    const struct backend *backend;
    void *stream;
    uint64_t current_token, memory_token, thread;
};

struct stream_queue {
    struct stream_key key;
    struct release *releases; /* oldest first */
    unsigned adders; /* threads that are about to append, and so keep it from being freed */
    UT_hash_handle hh;
};

static struct {
    /* Held for a whole collection, and so across driver calls: the service thread only tries it.
     * Taken before any other lock. Only its holder frees a queue. */
    pthread_mutex_t collecting;
    pthread_mutex_t lock; /* guards the rest; no other is taken under it */
    struct stream_queue *queues;
    struct stream_queue *next_to_poll; /* NULL for the first */
    uint64_t count, added;
    bool polling; /* the service thread will poll without being woken */
    uint64_t due, pause, last_busy, added_seen;
} pending = {.collecting = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(pending);

/* ---- Polling ---- */

/* Called with the lock held, which it releases meanwhile. Gives whether the head was done. */
static bool queue_poll_head(struct stream_queue *queue)
{
    struct release *head = queue->releases;
    DL_DELETE(queue->releases, head);
    pthread_mutex_unlock(&pending.lock);
    bool done = GATED_OR(queue->key.backend->streams->event_done(head->event), false);
    if (done)
        (void)runtime_release(&head->ref, false);
    pthread_mutex_lock(&pending.lock);
    if (done) {
        pending.count -= head->count;
        free(head);
    } else {
        DL_PREPEND(queue->releases, head);
    }
    return done;
}

/* Polls up to that many streams. Called with pending.collecting held, which it releases. Gives
 * whether it has released anything. */
static bool pending_poll_and_unlock(size_t most)
{
    pthread_mutex_lock(&pending.lock);
    size_t streams = HASH_COUNT(pending.queues);
    bool released = false;
    for (size_t left = streams < most ? streams : most; left > 0 && pending.queues; left--) {
        struct stream_queue *queue = pending.next_to_poll ? pending.next_to_poll : pending.queues;
        /* Counted, or a thread that goes on adding could keep us here. */
        for (uint64_t turns = pending.count; turns > 0 && queue->releases && queue_poll_head(queue);
             turns--)
            released = true;
        pending.next_to_poll = queue->hh.next;
        if (!queue->releases && queue->adders == 0) {
            HASH_DEL(pending.queues, queue);
            free(queue);
        }
    }
    pthread_mutex_unlock(&pending.lock);
    pthread_mutex_unlock(&pending.collecting);
    return released;
}

void pending_collect(void)
{
    pthread_mutex_lock(&pending.collecting);
    (void)pending_poll_and_unlock(SIZE_MAX);
}

uint64_t pending_serve(uint64_t now)
{
    pthread_mutex_lock(&pending.lock);
    bool polling = pending.polling && !process_exiting;
    uint64_t due = pending.due;
    pthread_mutex_unlock(&pending.lock);
    if (!polling || now < due)
        return polling ? due : CLOCK_NEVER;

    bool changed = pthread_mutex_trylock(&pending.collecting) == 0 &&
                   pending_poll_and_unlock(STREAMS_PER_POLL);
    pthread_mutex_lock(&pending.lock);
    changed |= pending.added != pending.added_seen;
    pending.added_seen = pending.added;
    pending.pause = changed ? SHORTEST_PAUSE : clock_earlier(2 * pending.pause, LONGEST_PAUSE);
    if (changed || pending.queues)
        pending.last_busy = now;
    pending.polling = now - pending.last_busy < LINGER;
    pending.due = pending.polling ? clock_after(pending.pause) : 0;
    due = pending.polling ? pending.due : CLOCK_NEVER;
    pthread_mutex_unlock(&pending.lock);
    return due;
}

uint64_t pending_count(void)
{
    pthread_mutex_lock(&pending.lock);
    uint64_t count = pending.count;
    pthread_mutex_unlock(&pending.lock);
    return count;
}

/* ---- Adding ---- */

static struct stream_key stream_key_of(const struct backend *gpu, const struct backend_context *ctx,
                                       void *stream)
{
    struct stream_key key = {.backend = gpu, .stream = stream};
    if ((uintptr_t)stream <= UINT8_MAX) {
        key.current_token = gpu->current ? gpu->current() : 0;
        key.memory_token = ctx ? ctx->token : 0;
        key.thread = (uint64_t)pthread_self();
    }
    return key;
}

/* With the lock held. NULL if there is no memory. */
static struct stream_queue *queue_get(const struct stream_key *key)
{
    struct stream_queue *queue;
    HASH_FIND(hh, pending.queues, key, sizeof(*key), queue);
    if (queue || !(queue = calloc(1, sizeof(*queue))))
        return queue;
    queue->key = *key;
    HASH_ADD(hh, pending.queues, key, sizeof(*key), queue);
    if (HASH_ADDED(hh, queue))
        return queue;
    free(queue);
    return NULL;
}

/* With the lock held. Unlinks a recent release of the same lease, whose event is then the caller's
 * alone. */
static struct release *queue_take_mergeable(struct stream_queue *queue, const ipccache_ref_t *ref)
{
    struct release *release = queue->releases;
    for (int left = MERGE_SEARCH; release && left > 0; left--) {
        release = release->prev;
        if (release->ref.opaque[0] == ref->opaque[0]) {
            DL_DELETE(queue->releases, release);
            return release;
        }
        if (release == queue->releases)
            break;
    }
    return NULL;
}

/* The memory is held until the later of two releases on a stream anyway, so one ref and one event
 * can stand for both. A loop of copies then leaves the service thread one event to poll, and not
 * thousands, for each of which it would compete with the loop for the driver's lock. */
static bool release_merge(struct release *earlier, const struct stream_key *key,
                          const struct backend_context *ctx, const ipccache_ref_t *ref)
{
    if (!key->backend->streams->event_move(ctx, key->stream, earlier->event))
        return false;
    (void)runtime_release(ref, false);
    earlier->count++;
    return true;
}

static ipccache_status_t release_create(struct release **created, const struct stream_key *key,
                                        const struct backend_context *ctx,
                                        const ipccache_ref_t *ref)
{
    struct release *release = malloc(sizeof(*release));
    if (!release)
        return error_no_memory();
    *release = (struct release){.ref = *ref, .count = 1};
    ipccache_status_t status =
        key->backend->streams->event_record(ctx, key->stream, &release->event);
    if (status == IPCCACHE_SUCCESS)
        *created = release;
    else
        free(release);
    return status;
}

static ipccache_status_t pending_add(const struct backend *gpu, const struct backend_context *ctx,
                                     const ipccache_ref_t *ref, void *stream)
{
    struct stream_key key = stream_key_of(gpu, ctx, stream);
    pthread_mutex_lock(&pending.lock);
    struct stream_queue *queue = queue_get(&key);
    struct release *earlier =
        queue && gpu->streams->event_move ? queue_take_mergeable(queue, ref) : NULL;
    if (queue)
        queue->adders++;
    pthread_mutex_unlock(&pending.lock);
    if (!queue)
        return error_no_memory();

    struct release *created = NULL;
    ipccache_status_t status = earlier && release_merge(earlier, &key, ctx, ref)
                                   ? IPCCACHE_SUCCESS
                                   : release_create(&created, &key, ctx, ref);

    pthread_mutex_lock(&pending.lock);
    if (earlier)
        DL_APPEND(queue->releases, earlier);
    if (created)
        DL_APPEND(queue->releases, created);
    queue->adders--;
    pending.count += status == IPCCACHE_SUCCESS;
    bool collect = ++pending.added % COLLECT_EVERY == 0;
    bool wake = !pending.polling;
    pending.polling = true;
    pthread_mutex_unlock(&pending.lock);
    if (wake)
        poller_wake();
    if (collect && !service_is_running()) {
        pthread_mutex_lock(&pending.collecting);
        (void)pending_poll_and_unlock(STREAMS_PER_POLL);
    }
    return status;
}

/* Whose stream goes with host memory, or with the process's own memory at `own`. */
static const struct backend *pending_guess_vendor(const void *own)
{
    const struct backend *gpu = backend_gpu();
    struct backend_memory memory;
    if (own && gpu && backend_started() != backend_bit(gpu))
        (void)backend_query(backend_started(), own, &gpu, &memory);
    return gpu;
}

ipccache_status_t pending_release(const ipccache_ref_t *ref, const struct backend *gpu,
                                  void *stream)
{
    struct import_target target;
    ipccache_status_t status = runtime_target(ref, &target);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool on_gpu = target.backend && target.backend != &backend_host;
    if (on_gpu)
        gpu = target.backend;
    else if (!gpu && stream != IPCCACHE_SYNC)
        gpu = pending_guess_vendor(target.backend ? NULL : ref->ptr);
    if (stream == IPCCACHE_SYNC || !gpu || !gpu->streams)
        return runtime_release(ref, true);

    status = GATED(pending_add(gpu, on_gpu ? target.ctx : NULL, ref, stream));
    /* With no context there is no default stream, and so no work on host memory to wait for. */
    if (status == IPCCACHE_ERR_NO_BACKEND && !stream && !on_gpu)
        return runtime_release(ref, true);
    return status;
}
