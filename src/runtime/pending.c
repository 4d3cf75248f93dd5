/* Refs that are released once a stream has reached a mark. The service thread asks after the marks:
 * a callback in the stream would stall it, and a thread that waited would need one for each stream.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"
#include "ipc/poller.h"
#include "runtime/runtime.h"

#include <stdlib.h>

/* The pause doubles while nothing comes due. The thread goes on looking for a while after the last
 * one, so that a steady stream of releases never has to wake it. */
#define SHORTEST_PAUSE CLOCK_MS
#define LONGEST_PAUSE (16 * CLOCK_MS)
#define AFTERGLOW (50 * CLOCK_MS)

enum {
    COLLECT_EVERY = 64, /* with no service thread, a caller collects after adding this many */
    TWIN_SEARCH = 8     /* how many of the latest releases are looked through for a twin */
};

struct release {
    ipccache_ref_t ref;
    void *stream, *mark;
    uint64_t count; /* of the program's releases that it stands for */
    struct release *prev, *next;
};

static struct {
    /* Held for a whole collection, and so across driver calls: the service thread only tries it.
     * Taken before any other lock. */
    pthread_mutex_t collecting;
    pthread_mutex_t lock; /* guards the rest; no other is taken under it */
    struct release *waiting, *spare;
    uint64_t count, added;
    bool looking; /* the service thread will come by without being woken */
    uint64_t due, pause, last_busy, added_seen;
} pending = {.collecting = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

/* Takes out a waiting release of the same lease on what looks like the same stream. Out of the
 * list, its mark is the caller's alone. */
static struct release *take_twin(const ipccache_ref_t *ref, const void *stream)
{
    struct release *twin = NULL;
    pthread_mutex_lock(&pending.lock);
    struct release *release = pending.waiting;
    for (int left = TWIN_SEARCH; release && !twin && left > 0; left--) {
        release = release->prev;
        if (release->stream == stream && release->ref.opaque[0] == ref->opaque[0])
            twin = release;
        else if (release == pending.waiting)
            break;
    }
    if (twin)
        DL_DELETE(pending.waiting, twin);
    pthread_mutex_unlock(&pending.lock);
    return twin;
}

static struct release *new_release(void)
{
    pthread_mutex_lock(&pending.lock);
    struct release *release = pending.spare;
    if (release)
        pending.spare = release->next;
    pthread_mutex_unlock(&pending.lock);
    return release ? release : malloc(sizeof(*release));
}

/* `added` is false for a twin that goes back as it was. */
static void enqueue(struct release *release, bool added)
{
    pthread_mutex_lock(&pending.lock);
    DL_APPEND(pending.waiting, release);
    release->count += added;
    pending.count += added;
    bool turn = added && ++pending.added % COLLECT_EVERY == 0;
    bool ring = !pending.looking;
    pending.looking = true;
    pthread_mutex_unlock(&pending.lock);
    if (ring)
        poller_ring();
    if (turn && !service_is_running())
        pending_collect();
}

/* The memory is held until the later of two releases on a stream anyway, so one ref and one mark
 * can stand for both. A loop of copies then leaves the service thread one mark to ask after, and
 * not thousands, for each of which it would compete with the loop for the driver's lock. */
static bool join_twin(const struct backend *gpu, const struct backend_context *ctx,
                      const ipccache_ref_t *ref, void *stream)
{
    struct release *twin = gpu->streams->event_move ? take_twin(ref, stream) : NULL;
    if (!twin)
        return false;
    bool moved = gpu->streams->event_move(ctx, stream, twin->mark);
    if (moved)
        (void)import_release(ref, false);
    enqueue(twin, moved);
    return moved;
}

static ipccache_status_t defer(const struct backend *gpu, const struct backend_context *ctx,
                               const ipccache_ref_t *ref, void *stream)
{
    if (join_twin(gpu, ctx, ref, stream))
        return IPCCACHE_SUCCESS;
    struct release *release = new_release();
    if (!release)
        return error_no_memory();
    *release = (struct release){.ref = *ref, .stream = stream};
    ipccache_status_t status = gpu->streams->event_record(ctx, stream, &release->mark);
    if (status == IPCCACHE_SUCCESS)
        enqueue(release, true);
    else
        free(release);
    return status;
}

ipccache_status_t pending_release(const ipccache_ref_t *ref, void *stream)
{
    struct import_target target;
    ipccache_status_t status = import_target(ref, &target);
    if (status != IPCCACHE_SUCCESS)
        return status;
    const struct backend *gpu = stream == IPCCACHE_SYNC ? NULL : backend_gpu();
    if (!gpu || !gpu->streams)
        return import_release(ref, true);

    if (gate_enter()) {
        status = defer(gpu, target.backend == gpu ? target.ctx : NULL, ref, stream);
        gate_leave();
    } else {
        status = gate_closed_error();
    }
    /* With no context there is no default stream, and so no work on host memory to wait for. */
    if (status == IPCCACHE_ERR_NO_BACKEND && !stream && target.backend != gpu)
        return import_release(ref, true);
    return status;
}

/* Moves the reached ones to *reached, and gives how many. A stream reaches its marks in order, so
 * after one that is not reached the next ones of that stream are passed over. */
static uint64_t sift(struct release **list, struct release **reached)
{
    if (!*list || !gate_enter())
        return 0;
    const struct backend *gpu = backend_chosen();
    const void *behind = IPCCACHE_SYNC;
    uint64_t count = 0;
    struct release *release;
    struct release *next;
    struct release *all = *list;
    *list = NULL;
    DL_FOREACH_SAFE (all, release, next) {
        /* A small handle is a default stream, which is another in each thread or context. */
        bool passed_over = release->stream == behind && (uintptr_t)behind > UINT8_MAX;
        if (passed_over || process_exiting || !gpu->streams->event_done(release->mark)) {
            behind = release->stream;
            DL_APPEND(*list, release);
        } else {
            DL_APPEND(*reached, release);
            count += release->count;
        }
    }
    gate_leave();
    return count;
}

/* Called with pending.collecting held, which it releases. */
static uint64_t collect_and_unlock(void)
{
    pthread_mutex_lock(&pending.lock);
    struct release *list = pending.waiting;
    pending.waiting = NULL;
    pthread_mutex_unlock(&pending.lock);

    struct release *reached = NULL;
    uint64_t count = sift(&list, &reached);
    for (const struct release *release = reached; release; release = release->next)
        (void)import_release(&release->ref, false);

    pthread_mutex_lock(&pending.lock);
    DL_CONCAT(list, pending.waiting);
    pending.waiting = list;
    pending.count -= count;
    if (reached) {
        reached->prev->next = pending.spare;
        pending.spare = reached;
    }
    pthread_mutex_unlock(&pending.lock);
    pthread_mutex_unlock(&pending.collecting);
    return count;
}

void pending_collect(void)
{
    pthread_mutex_lock(&pending.collecting);
    (void)collect_and_unlock();
}

uint64_t pending_serve(uint64_t now)
{
    pthread_mutex_lock(&pending.lock);
    bool looking = pending.looking && !process_exiting;
    uint64_t due = pending.due;
    pthread_mutex_unlock(&pending.lock);
    if (!looking || now < due)
        return looking ? due : CLOCK_NEVER;

    bool moved = pthread_mutex_trylock(&pending.collecting) == 0 && collect_and_unlock() > 0;
    struct release *unneeded = NULL;
    pthread_mutex_lock(&pending.lock);
    moved |= pending.added != pending.added_seen;
    pending.added_seen = pending.added;
    pending.pause = moved ? SHORTEST_PAUSE : clock_earlier(2 * pending.pause, LONGEST_PAUSE);
    if (moved || pending.count > 0)
        pending.last_busy = now;
    pending.looking = now - pending.last_busy < AFTERGLOW;
    pending.due = pending.looking ? clock_after(pending.pause) : 0;
    due = pending.looking ? pending.due : CLOCK_NEVER;
    if (!pending.looking) {
        unneeded = pending.spare;
        pending.spare = NULL;
    }
    pthread_mutex_unlock(&pending.lock);
    struct release *release;
    struct release *next;
    LL_FOREACH_SAFE (unneeded, release, next)
        free(release);
    return due;
}

uint64_t pending_count(void)
{
    pthread_mutex_lock(&pending.lock);
    uint64_t count = pending.count;
    pthread_mutex_unlock(&pending.lock);
    return count;
}

FORK_ZEROES(pending);
