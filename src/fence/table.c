/* A fence's life in this process: when it is made, when it breaks, and when it can go. */
#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "fence/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A dead signaller's GPU can go on for a while, and each of its writes undoes the release. So that
 * is repeated while the fence is open, and for this long after it has been closed. */
#define LATE_WRITES (60 * CLOCK_SECOND)
#define LONGEST_PAUSE (100 * CLOCK_MS)

struct fences fences = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(fences);

ipccache_status_t fence_not_one_error(void)
{
    return error_set(IPCCACHE_ERR_INVALID,
                     "the descriptor is of memory, and not from ipccache_fence_create");
}

ipccache_status_t fence_closed_error(void)
{
    return error_set(IPCCACHE_ERR_STALE,
                     "the signaller has closed the fence, and so it can no longer be opened");
}

ipccache_status_t fence_broken_error(uint64_t state)
{
    bool died = state & FENCE_DIED;
    return error_set(died ? IPCCACHE_ERR_UNREACHABLE : IPCCACHE_ERR_STALE,
                     "the fence broke at %llu: its signaller %s",
                     (unsigned long long)fence_value(state), died ? "is gone" : "has closed it");
}

ipccache_status_t fence_map(int fd, void **page)
{
    *page = mmap(NULL, FENCE_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (*page == MAP_FAILED)
        return error_map(errno, "cannot map the fence");
    (void)madvise(*page, FENCE_PAGE_SIZE, MADV_DONTFORK);
    return IPCCACHE_SUCCESS;
}

/* ---- Settling. All with the lock held ---- */

static void fence_disconnect(struct fence *fence)
{
    if (fence->signaller)
        watch_remove(fence->signaller);
    fence->signaller = NULL;
    fd_close(fence->fd);
    fence->fd = -1;
}

static void fence_free(struct fence *fence)
{
    fence_disconnect(fence);
    if (fence->page)
        munmap(fence->page, FENCE_PAGE_SIZE);
    free(fence);
}

/* Gives its state, after breaking it if that is due. */
static uint64_t fence_update(struct fence *fence)
{
    struct fence_page *page = fence->page;
    bool died = fence->signaller && fence->signaller->fd < 0;
    if (!page->final && (died || (page->closed && fence_page_is_drained(page))))
        return fence_page_break(page);
    return fence_page_read(page);
}

/* Gives when to look at it again. */
static uint64_t fence_settle(struct fence *fence, uint64_t now)
{
    uint64_t state = fence_update(fence);
    if (fence->users == 0 && !fence->views) {
        HASH_DELETE(hh, fences.by_key, fence);
        fence_free(fence);
        return CLOCK_NEVER;
    }
    bool broken = fence_is_broken(state);
    bool polled = broken ? !fence_page_release(fence->page) : fence->own && fence->page->closed;
    if (broken && fence->users == 0) {
        fence_disconnect(fence);
        polled &= fence_value(state) < fence->awaited && now - fence->unused_since < LATE_WRITES;
    }
    if (!polled)
        return CLOCK_NEVER;
    if (!fence->polled_since) {
        fence->polled_since = now;
        watch_wake();
    }
    return now + clock_earlier(CLOCK_MS + (now - fence->polled_since) / 8, LONGEST_PAUSE);
}

uint64_t fences_settle(void)
{
    uint64_t now = clock_now();
    uint64_t due = CLOCK_NEVER;
    struct fence *fence;
    struct fence *next;
    HASH_ITER (hh, fences.by_key, fence, next)
        due = clock_earlier(due, fence_settle(fence, now));
    return due;
}

static void fence_drop_user(struct fence *fence)
{
    fence->users--;
    fence->unused_since = clock_now();
    (void)fence_settle(fence, fence->unused_since);
}

/* ---- Opening and closing ---- */

static ipccache_status_t fence_fill(struct fence *fence, const struct fence_source *source)
{
    fence->fd = FD_NEW(fcntl(source->memory_fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (fence->fd < 0)
        return error_system(errno, "each fence needs a file descriptor");
    void *page;
    ipccache_status_t status = fence_map(fence->fd, &page);
    if (status != IPCCACHE_SUCCESS)
        return status;
    fence->page = page;
    if (fence->page->magic != FENCE_MAGIC)
        return fence_not_one_error();
    status = watch_start(fences_settle, &fences.lock);
    if (status == IPCCACHE_SUCCESS && !source->allocation)
        status = watch_add(source->signaller, source->link_fd, &fence->signaller);
    if (status != IPCCACHE_SUCCESS)
        return status;
    HASH_ADD(hh, fences.by_key, key, sizeof(fence->key), fence);
    return HASH_ADDED(hh, fence) ? IPCCACHE_SUCCESS : error_no_memory();
}

/* NULL and *status on failure. */
static struct fence *fence_new(const struct fence_source *source, ipccache_status_t *status)
{
    /* Nothing tells us when a signaller closes a fence that is unused here. */
    (void)fences_settle();
    struct fence *fence = calloc(1, sizeof(*fence));
    if (!fence) {
        *status = error_no_memory();
        return NULL;
    }
    fence->key = source->key;
    fence->own = source->allocation;
    *status = fence_fill(fence, source);
    if (*status == IPCCACHE_SUCCESS)
        return fence;
    fence_free(fence);
    return NULL;
}

static struct fence *fence_with_key(const struct hash128 *key)
{
    struct fence *fence;
    HASH_FIND(hh, fences.by_key, key, sizeof(*key), fence);
    return fence;
}

/* Refuses one that has ended, as the acquire would if the fence were not here already. */
static ipccache_status_t fence_grant(struct fence *fence, bool signals, ipccache_fence_t **id)
{
    uint64_t state = fence_update(fence);
    ipccache_status_t status;
    if (fence_is_broken(state))
        status = fence_broken_error(state);
    else if (fence->page->closed)
        status = fence_closed_error();
    else
        status = handle_take(fence, signals, id);
    if (status != IPCCACHE_SUCCESS)
        (void)fence_settle(fence, clock_now());
    return status;
}

ipccache_status_t fence_add(const struct fence_source *source, ipccache_fence_t **id)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pthread_mutex_lock(&fences.lock);
    struct fence *fence = fence_with_key(&source->key);
    if (!fence)
        fence = fence_new(source, &status);
    if (fence)
        status = fence_grant(fence, source->allocation != NULL, id);
    pthread_mutex_unlock(&fences.lock);
    return status;
}

bool fence_reopen(struct hash128 key, ipccache_fence_t **id, ipccache_status_t *status)
{
    pthread_mutex_lock(&fences.lock);
    struct fence *fence = fence_with_key(&key);
    bool found = fence != NULL;
    if (found)
        *status = fence_grant(fence, false, id);
    pthread_mutex_unlock(&fences.lock);
    return found;
}

ipccache_status_t fence_close(const ipccache_fence_t *id, void **allocation)
{
    *allocation = NULL;
    pthread_mutex_lock(&fences.lock);
    struct fence_handle *handle = fence_find(id);
    if (handle) {
        if (handle->signals) {
            *allocation = handle->fence->own;
            handle->page->closed = 1;
        }
        handle_put(handle);
        fence_drop_user(handle->fence);
    }
    pthread_mutex_unlock(&fences.lock);
    return handle ? IPCCACHE_SUCCESS : fence_explain(id);
}

struct fence *fence_hold(const ipccache_fence_t *id)
{
    pthread_mutex_lock(&fences.lock);
    const struct fence_handle *handle = fence_find(id);
    struct fence *fence = handle ? handle->fence : NULL;
    if (fence)
        fence->users++;
    pthread_mutex_unlock(&fences.lock);
    return fence;
}

void fence_unhold(struct fence *fence)
{
    pthread_mutex_lock(&fences.lock);
    fence_drop_user(fence);
    pthread_mutex_unlock(&fences.lock);
}

/* ---- Exit ---- */

/* Gives whether a fence that was closed is left, because its signals are still queued. */
static bool fences_break_own(bool closed_too)
{
    if (!process_lock_for_exit(&fences.lock))
        return false;
    bool left = false;
    for (struct fence *fence = fences.by_key; fence; fence = fence->hh.next) {
        struct fence_page *page = fence->page;
        if (!fence->own || page->final)
            continue;
        if (closed_too || !page->closed || fence_page_is_drained(page)) {
            (void)fence_page_break(page);
            watch_wake(); /* a signal that is still queued would undo the release */
        } else {
            left = true;
        }
    }
    pthread_mutex_unlock(&fences.lock);
    return left;
}

/* A vendor's exit handler may wait for our streams, and they for a process that waits for ours. */
void fences_at_exit(void)
{
    if (!fences_break_own(false))
        return;
    uint64_t deadline = clock_after(settings_get(SETTING_TIMEOUT));
    while (fences_break_own(!clock_pause(deadline)))
        continue;
}
