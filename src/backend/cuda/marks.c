/* Marks in streams, made of events. Creating one costs more than recording it, so they are kept
 * for reuse. An event serves only streams of its own context, and is lost with it. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    SHELF_MAX = 4096,    /* spare events for one context; more are destroyed */
    MOST_UNANSWERED = 64 /* queries in a row, after which the context is taken for dead */
};

struct mark {
    struct backend_context home;
    CUevent event;
    uint64_t stream_id;
    int unanswered;
    struct mark *next;
};

/* The spare marks of one context. */
struct shelf {
    struct backend_context home;
    struct mark *marks;
    size_t count;
    struct shelf *next;
};

static struct {
    pthread_mutex_t lock; /* guards the shelves; never held across a driver call */
    struct shelf *shelves;
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(store);

static struct shelf *shelf_find(uint64_t token)
{
    struct shelf *shelf;
    LL_FOREACH (store.shelves, shelf)
        if (shelf->home.token == token)
            break;
    return shelf;
}

static struct shelf *shelves_without_lost(struct shelf *shelves)
{
    for (struct shelf **link = &shelves; *link;) {
        struct shelf *old = *link;
        if (!cuda_context_lost(&old->home)) {
            link = &old->next;
            continue;
        }
        struct mark *mark;
        struct mark *next;
        LL_FOREACH_SAFE (old->marks, mark, next)
            free(mark);
        *link = old->next;
        free(old);
    }
    return shelves;
}

/* A new context often replaces a lost one, so this is when the lost ones' shelves are cleared. The
 * lock is released while the driver is asked about them, and other threads find no spares. */
static struct shelf *shelf_add(const struct backend_context *home)
{
    struct shelf *others = store.shelves;
    store.shelves = NULL;
    pthread_mutex_unlock(&store.lock);
    others = shelves_without_lost(others);
    struct shelf *shelf = calloc(1, sizeof(*shelf));
    pthread_mutex_lock(&store.lock);
    LL_CONCAT(store.shelves, others);
    if (shelf) {
        shelf->home = *home;
        LL_PREPEND(store.shelves, shelf);
    }
    return shelf;
}

static struct mark *take_spare(uint64_t token)
{
    pthread_mutex_lock(&store.lock);
    struct shelf *shelf = shelf_find(token);
    struct mark *mark = shelf ? shelf->marks : NULL;
    if (mark) {
        shelf->marks = mark->next;
        shelf->count--;
    }
    pthread_mutex_unlock(&store.lock);
    return mark;
}

static void discard(struct mark *mark)
{
    cuda_log_failure(cuda.cuEventDestroy(mark->event), "cuEventDestroy");
    free(mark);
}

static void put_spare(struct mark *mark)
{
    pthread_mutex_lock(&store.lock);
    struct shelf *shelf = shelf_find(mark->home.token);
    if (!shelf)
        shelf = shelf_add(&mark->home);
    bool kept = shelf && shelf->count < SHELF_MAX;
    if (kept) {
        LL_PREPEND(shelf->marks, mark);
        shelf->count++;
    }
    pthread_mutex_unlock(&store.lock);
    if (!kept)
        discard(mark);
}

/* NULL and *status on failure. */
static struct mark *create(const struct backend_context *home, ipccache_status_t *status)
{
    struct mark *mark = malloc(sizeof(*mark));
    if (!mark) {
        *status = error_no_memory();
        return NULL;
    }
    mark->home = *home;
    struct cuda_scope scope;
    CUresult result = cuda_enter(&scope, home->handle);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuEventCreate(&mark->event, CU_EVENT_DISABLE_TIMING);
        cuda_leave(&scope);
    }
    if (result == CUDA_SUCCESS)
        return mark;
    free(mark);
    *status = cuda_check(result, "cuEventCreate");
    return NULL;
}

/* Unlike its handle, no other stream ever has it. 0 if the driver does not say. */
static uint64_t stream_id(CUstream stream)
{
    unsigned long long id;
    return cuda.cuStreamGetId(stream, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

static ipccache_status_t record(CUstream stream, void **out)
{
    CUcontext context = NULL;
    ipccache_status_t status = cuda_check(cuda.cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
    struct backend_context home = {.handle = context};
    if (status == IPCCACHE_SUCCESS)
        status = cuda_check(cuda_ask_token(context, &home.token), "cuCtxGetId");
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct mark *mark = take_spare(home.token);
    if (!mark)
        mark = create(&home, &status);
    if (!mark)
        return status;
    mark->stream_id = stream_id(stream);
    mark->unanswered = 0;
    status = cuda_check(cuda.cuEventRecord(mark->event, stream), "cuEventRecord");
    if (status == IPCCACHE_SUCCESS)
        *out = mark;
    else
        discard(mark);
    return status;
}

ipccache_status_t cuda_stream_mark(const struct backend_context *ctx, void *stream, void **mark)
{
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, stream);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = record(stream, mark);
    cuda_leave(&scope);
    return status;
}

bool cuda_mark_move(const struct backend_context *ctx, void *stream, void *mark)
{
    const struct mark *old = mark;
    struct cuda_scope scope;
    error_mute(true);
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, stream);
    error_mute(false);
    if (status != IPCCACHE_SUCCESS)
        return false;
    bool moved = old->stream_id != 0 && old->stream_id == stream_id(stream) &&
                 !cuda_context_lost(&old->home) &&
                 cuda.cuEventRecord(old->event, stream) == CUDA_SUCCESS;
    cuda_leave(&scope);
    return moved;
}

bool cuda_mark_reached(void *mark)
{
    struct mark *asked = mark;
    if (cuda_context_lost(&asked->home)) {
        free(asked);
        return true;
    }
    struct cuda_scope scope;
    cuda_relax(&scope);
    /* Work that has failed is over too, but a query that has failed says nothing of the work. */
    CUresult result = cuda.cuEventQuery(asked->event);
    asked->unanswered = cuda_may_pass(result) ? asked->unanswered + 1 : 0;
    bool reached =
        asked->unanswered ? asked->unanswered > MOST_UNANSWERED : result != CUDA_ERROR_NOT_READY;
    if (reached)
        put_spare(asked);
    cuda_leave(&scope);
    return reached;
}

bool cuda_mark_wait(CUstream stream, CUresult *result)
{
    void *recorded = NULL;
    error_mute(true);
    (void)record(stream, &recorded);
    error_mute(false);
    struct mark *mark = recorded;
    if (!mark)
        return false;
    *result = cuda.cuEventSynchronize(mark->event);
    put_spare(mark);
    return true;
}
