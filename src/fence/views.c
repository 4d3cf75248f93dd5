/* A fence's page as streams see it: registering it with the driver, using it, and unregistering it.
 *
 * Only the driver knows when a stream has passed a wait, and unregistering waits for that. It also
 * holds up launches meanwhile, so the views of closed fences are gathered and done together. */
#include "base/fork.h"
#include "fence/internal.h"

#include <stdlib.h>
#include <sys/mman.h>

/* How many closed fences may gather. Only a process that never creates, opens or trims gets to the
 * second: one that uses try_open. */
enum {
    SPARE_BEFORE_TIDY = 256,
    MOST_SPARE = 1024
};

/* Unregistering must never wait for a stream that waits for a signal, since that may in turn wait
 * for one of our launches. So these two exclude each other. */
static struct {
    atomic_uint queueing_waits, unregistering;
} threads;
FORK_ZEROES(threads);

static void view_add(struct fence *fence, struct view *view)
{
    view->next = fence->views;
    while (!atomic_compare_exchange_weak(&fence->views, &view->next, view))
        continue;
}

/* With the lock held. A fence that only its views keep, if there are at least so many, and no
 * stream waits for a signal. */
static struct fence *views_find_spare(size_t least, bool unbroken_too)
{
    struct fence *oldest = NULL;
    size_t count = 0;
    for (struct fence *fence = fences.by_key; fence; fence = fence->hh.next) {
        uint64_t state = fence_page_read(fence->page);
        if (state < fence->awaited)
            return NULL;
        if (fence->users == 0 && (fence_is_broken(state) || (unbroken_too && !fence->own)) &&
            count++ == 0)
            oldest = fence;
    }
    return count >= least ? oldest : NULL;
}

static bool views_unregister(struct fence *fence, struct view *views)
{
    bool all = true;
    for (struct view *view = views, *next; view; view = next) {
        next = view->next;
        if (GATED_OR(view->gpu->counters->detach(&view->ctx, view->page), false)) {
            munmap(view->page, FENCE_PAGE_SIZE);
            free(view);
        } else {
            view_add(fence, view);
            all = false;
        }
    }
    return all;
}

/* With the lock held. The first look spares the waits of other threads a needless pause. */
static struct fence *views_take_spare(size_t least, bool unbroken_too)
{
    if (!views_find_spare(least, unbroken_too))
        return NULL;
    threads.unregistering++;
    struct fence *fence = threads.queueing_waits ? NULL : views_find_spare(least, unbroken_too);
    if (fence)
        fence->users++;
    else
        threads.unregistering--;
    return fence;
}

/* The fence stays in the table meanwhile, so that a late write is still undone. */
static void views_reap(size_t least, bool unbroken_too)
{
    for (bool more = true; more; least = 1) {
        pthread_mutex_lock(&fences.lock);
        struct fence *fence = views_take_spare(least, unbroken_too);
        struct view *views = fence ? atomic_exchange(&fence->views, NULL) : NULL;
        pthread_mutex_unlock(&fences.lock);
        if (!fence)
            return;
        more = views_unregister(fence, views);
        threads.unregistering--;
        fence_unhold(fence);
    }
}

void fences_trim(void)
{
    pthread_mutex_lock(&fences.lock);
    (void)fences_settle(); /* the thread may be behind */
    pthread_mutex_unlock(&fences.lock);
    views_reap(1, true);
}

void fences_tidy(void)
{
    views_reap(SPARE_BEFORE_TIDY, false);
}

static ipccache_status_t view_register(struct view *view, int fd)
{
    ipccache_status_t status = fence_map(fd, &view->page);
    if (status != IPCCACHE_SUCCESS)
        return status;
    void *address = NULL;
    status = view->gpu->counters->attach(&view->ctx, view->page, FENCE_PAGE_SIZE, &address);
    view->address = address;
    if (status != IPCCACHE_SUCCESS)
        munmap(view->page, FENCE_PAGE_SIZE);
    return status;
}

/* Threads that come first together each add one, so that none waits for another's driver call. */
static ipccache_status_t view_get(struct fence *fence, const struct backend *gpu,
                                  const struct backend_context *ctx, void **counter)
{
    struct view *view = fence->views;
    while (view &&
           (view->gpu != gpu || view->ctx.device != ctx->device || view->ctx.token != ctx->token))
        view = view->next;
    if (UNLIKELY(!view)) {
        views_reap(MOST_SPARE, false);
        view = malloc(sizeof(*view));
        if (!view)
            return error_no_memory();
        *view = (struct view){.gpu = gpu, .ctx = *ctx};
        ipccache_status_t status = view_register(view, fence->fd);
        if (status != IPCCACHE_SUCCESS) {
            free(view);
            return status;
        }
        view_add(fence, view);
    }
    *counter = view->address + offsetof(struct fence_page, counter);
    return IPCCACHE_SUCCESS;
}

static void views_begin_wait(void)
{
    for (threads.queueing_waits++; UNLIKELY(threads.unregistering); threads.queueing_waits++) {
        threads.queueing_waits--;
        (void)clock_pause(CLOCK_NEVER);
    }
}

ipccache_status_t view_queue(struct fence *fence, const struct backend *gpu,
                             enum backend_counter_step step, uint64_t value, int device,
                             void *stream)
{
    if (!gpu->counters)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "a stream of the %s back end cannot use a fence; use IPCCACHE_SYNC and "
                         "ipccache_fence_wait",
                         gpu->name);
    struct backend_context ctx;
    void *counter = NULL;
    ipccache_status_t status = gpu->get_context(device, &ctx);
    if (status == IPCCACHE_SUCCESS)
        status = view_get(fence, gpu, &ctx, &counter);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (step == COUNTER_WRITE)
        return gpu->counters->queue(&ctx, stream, step, counter, value);

    views_begin_wait();
    status = gpu->counters->queue(&ctx, stream, step, counter, value);
    uint64_t awaited = fence->awaited;
    while (status == IPCCACHE_SUCCESS && awaited < value &&
           !atomic_compare_exchange_weak(&fence->awaited, &awaited, value))
        continue;
    threads.queueing_waits--;
    return status;
}
