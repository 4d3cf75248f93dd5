/* Events in the program's streams. Creating one costs more than recording it, so they are kept
 * for reuse. An event serves only streams of its own context, and is lost with it. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MOST_SPARES = 4096,  /* spare events for one context; more are destroyed */
    MOST_UNANSWERED = 64 /* queries in a row, after which the context is taken for dead */
};

struct event {
    struct backend_context ctx;
    CUevent handle;
    uint64_t stream_id;
    int unanswered;
    struct event *next;
};

/* The spare events of one context. */
struct spares {
    struct backend_context ctx;
    struct event *events;
    size_t count;
    struct spares *next;
};

static struct {
    pthread_mutex_t lock; /* guards the lists; never held across a driver call */
    struct spares *lists;
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(store);

static struct spares *spares_find(uint64_t token)
{
    struct spares *spares;
    LL_FOREACH (store.lists, spares)
        if (spares->ctx.token == token)
            break;
    return spares;
}

static struct spares *spares_without_lost(struct spares *lists)
{
    for (struct spares **link = &lists; *link;) {
        struct spares *old = *link;
        if (!cuda_context_lost(&old->ctx)) {
            link = &old->next;
            continue;
        }
        struct event *event;
        struct event *next;
        LL_FOREACH_SAFE (old->events, event, next)
            free(event);
        *link = old->next;
        free(old);
    }
    return lists;
}

/* A new context often replaces a lost one, so this is when the lost ones' events are freed. The
 * lock is released while the driver is asked about them, and other threads find no spares. */
static struct spares *spares_add(const struct backend_context *ctx)
{
    struct spares *others = store.lists;
    store.lists = NULL;
    pthread_mutex_unlock(&store.lock);
    others = spares_without_lost(others);
    struct spares *spares = calloc(1, sizeof(*spares));
    pthread_mutex_lock(&store.lock);
    LL_CONCAT(store.lists, others);
    if (spares) {
        spares->ctx = *ctx;
        LL_PREPEND(store.lists, spares);
    }
    return spares;
}

static struct event *spares_take(uint64_t token)
{
    pthread_mutex_lock(&store.lock);
    struct spares *spares = spares_find(token);
    struct event *event = spares ? spares->events : NULL;
    if (event) {
        spares->events = event->next;
        spares->count--;
    }
    pthread_mutex_unlock(&store.lock);
    return event;
}

static void event_destroy(struct event *event)
{
    cuda_log_failure(cuda.cuEventDestroy(event->handle), "cuEventDestroy");
    free(event);
}

static void spares_put(struct event *event)
{
    pthread_mutex_lock(&store.lock);
    struct spares *spares = spares_find(event->ctx.token);
    if (!spares)
        spares = spares_add(&event->ctx);
    bool kept = spares && spares->count < MOST_SPARES;
    if (kept) {
        LL_PREPEND(spares->events, event);
        spares->count++;
    }
    pthread_mutex_unlock(&store.lock);
    if (!kept)
        event_destroy(event);
}

/* NULL and *status on failure. */
static struct event *event_create(const struct backend_context *ctx, ipccache_status_t *status)
{
    struct event *event = malloc(sizeof(*event));
    if (!event) {
        *status = error_no_memory();
        return NULL;
    }
    event->ctx = *ctx;
    struct cuda_scope scope;
    CUresult result = cuda_enter(&scope, ctx->handle);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuEventCreate(&event->handle, CU_EVENT_DISABLE_TIMING);
        cuda_leave(&scope);
    }
    if (result == CUDA_SUCCESS)
        return event;
    free(event);
    *status = cuda_check(result, "cuEventCreate");
    return NULL;
}

/* Unlike its handle, no other stream ever has it. 0 if the driver does not say. */
static uint64_t stream_id(CUstream stream)
{
    unsigned long long id;
    return cuda.cuStreamGetId(stream, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

static ipccache_status_t event_record(CUstream stream, void **out)
{
    CUcontext context = NULL;
    ipccache_status_t status = cuda_check(cuda.cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
    struct backend_context ctx = {.handle = context};
    if (status == IPCCACHE_SUCCESS)
        status = cuda_check(cuda_ask_token(context, &ctx.token), "cuCtxGetId");
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct event *event = spares_take(ctx.token);
    if (!event)
        event = event_create(&ctx, &status);
    if (!event)
        return status;
    event->stream_id = stream_id(stream);
    event->unanswered = 0;
    status = cuda_check(cuda.cuEventRecord(event->handle, stream), "cuEventRecord");
    if (status == IPCCACHE_SUCCESS)
        *out = event;
    else
        event_destroy(event);
    return status;
}

ipccache_status_t cuda_event_record(const struct backend_context *ctx, void *stream, void **event)
{
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, stream);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = event_record(stream, event);
    cuda_leave(&scope);
    return status;
}

bool cuda_event_move(const struct backend_context *ctx, void *stream, void *event)
{
    const struct event *old = event;
    struct cuda_scope scope;
    error_mute(true);
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, stream);
    error_mute(false);
    if (status != IPCCACHE_SUCCESS)
        return false;
    bool moved = old->stream_id != 0 && old->stream_id == stream_id(stream) &&
                 !cuda_context_lost(&old->ctx) &&
                 cuda.cuEventRecord(old->handle, stream) == CUDA_SUCCESS;
    cuda_leave(&scope);
    return moved;
}

bool cuda_event_done(void *event)
{
    struct event *asked = event;
    if (cuda_context_lost(&asked->ctx)) {
        free(asked);
        return true;
    }
    struct cuda_scope scope;
    cuda_relax(&scope);
    /* Work that has failed is over too, but a query that has failed says nothing of the work. */
    CUresult result = cuda.cuEventQuery(asked->handle);
    asked->unanswered = cuda_may_pass(result) ? asked->unanswered + 1 : 0;
    bool reached =
        asked->unanswered ? asked->unanswered > MOST_UNANSWERED : result != CUDA_ERROR_NOT_READY;
    if (reached)
        spares_put(asked);
    cuda_leave(&scope);
    return reached;
}

bool cuda_event_wait(CUstream stream, CUresult *result)
{
    void *recorded = NULL;
    error_mute(true);
    (void)event_record(stream, &recorded);
    error_mute(false);
    struct event *event = recorded;
    if (!event)
        return false;
    *result = cuda.cuEventSynchronize(event->handle);
    spares_put(event);
    return true;
}
