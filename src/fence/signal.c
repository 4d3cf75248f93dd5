/* Signalling a fence and waiting for it, from the CPU and from a stream. */
#include "base/settings.h"
#include "fence/internal.h"

#include <time.h>

/* A GPU's write wakes nobody, so the CPU polls: at first without a pause, and then with one of a
 * sixteenth of the time that it has waited. */
#define SPIN (CLOCK_MS / 50)
#define LONGEST_PAUSE (4 * CLOCK_MS)

static ipccache_status_t signal_now(struct fence_page *page, uint64_t value, uint64_t earlier)
{
    uint64_t counter = page->counter;
    if (fence_value(counter) < earlier)
        return error_set(
            IPCCACHE_ERR_BUSY,
            "the signal of %llu is still queued in a stream, and would lower the value "
            "again; wait for it first",
            (unsigned long long)earlier);
    while (counter < value && !atomic_compare_exchange_weak(&page->counter, &counter, value))
        continue;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t signal_in_order(struct fence *fence, uint64_t value, uint64_t earlier,
                                         int device, void *stream)
{
    if (stream == IPCCACHE_SYNC)
        return signal_now(fence->page, value, earlier);
    /* It would add nothing, and could come after the break, since a close waits only for the value.
     * That would undo the release. */
    if (value == earlier)
        return IPCCACHE_SUCCESS;
    const struct backend *gpu = backend_gpu();
    /* A runtime that IPCCACHE_BACKEND rules out may have work that we cannot see. */
    if (!gpu && settings_get(SETTING_BACKEND) == SETTING_BACKEND_AUTO)
        return signal_now(fence->page, value, earlier);
    ipccache_status_t status = gpu ? IPCCACHE_SUCCESS : backend_need_gpu(&gpu);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = GATED(view_queue(fence, gpu, COUNTER_WRITE, value, device, stream));
    /* With no context there is no default stream, and so no work to wait for. */
    if (status == IPCCACHE_ERR_NO_BACKEND && !stream && device == IPCCACHE_CURRENT_DEVICE &&
        !process_exiting)
        return signal_now(fence->page, value, earlier);
    return status;
}

ipccache_status_t fence_signal(const struct fence_handle *handle, uint64_t value, int device,
                               void *stream)
{
    if (!handle->signals)
        return error_set(IPCCACHE_ERR_INVALID,
                         "this fence was opened; only the one that ipccache_fence_create gave can "
                         "be signalled");
    /* The promise comes before the look at `final`: either we see a break, or whoever breaks it
     * sees that a write may follow. */
    struct fence_page *page = handle->page;
    uint64_t earlier = page->promised;
    while (earlier < value && !atomic_compare_exchange_weak(&page->promised, &earlier, value))
        continue;
    if (value < earlier)
        return error_set(IPCCACHE_ERR_INVALID, "values must rise, and %llu comes after %llu",
                         (unsigned long long)value, (unsigned long long)earlier);
    ipccache_status_t status = page->final
                                   ? fence_broken_error(fence_page_read(page))
                                   : signal_in_order(handle->fence, value, earlier, device, stream);
    if (status != IPCCACHE_SUCCESS)
        (void)atomic_compare_exchange_strong(&page->promised, &value, earlier);
    return status;
}

/* False if the wait has to go on. */
static bool wait_is_over(uint64_t state, uint64_t value, ipccache_status_t *status)
{
    bool reached = fence_value(state) >= value;
    *status = !reached && fence_is_broken(state) ? fence_broken_error(state) : IPCCACHE_SUCCESS;
    return reached || fence_is_broken(state);
}

static ipccache_status_t wait_polling(struct fence_page *page, uint64_t value, int timeout_ms)
{
    uint64_t start = clock_now();
    uint64_t limit = timeout_ms < 0 ? CLOCK_NEVER : (uint64_t)timeout_ms * CLOCK_MS;
    for (;;) {
        uint64_t waited = clock_now() - start;
        uint64_t state = fence_page_read(page);
        ipccache_status_t status;
        if (wait_is_over(state, value, &status))
            return status;
        if (waited >= limit)
            return error_set(IPCCACHE_ERR_TIMEOUT, "the fence is at %llu, not yet at %llu",
                             (unsigned long long)state, (unsigned long long)value);
        uint64_t pause = clock_earlier(clock_earlier(waited / 16, LONGEST_PAUSE), limit - waited);
        if (waited > SPIN)
            (void)nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
    }
}

ipccache_status_t fence_wait(const ipccache_fence_t *id, uint64_t value, int timeout_ms)
{
    /* Another thread may close it at any moment, even during a single look. */
    struct fence *fence = fence_hold(id);
    if (!fence)
        return fence_explain(id);
    ipccache_status_t status = wait_polling(fence->page, value, timeout_ms);
    fence_unhold(fence);
    return status;
}

ipccache_status_t fence_wait_async(const struct fence_handle *handle, uint64_t value, int device,
                                   void *stream)
{
    ipccache_status_t status;
    if (wait_is_over(fence_page_read(handle->page), value, &status))
        return status;
    const struct backend *gpu = backend_chosen();
    if (!gpu && (status = backend_need_gpu(&gpu)) != IPCCACHE_SUCCESS)
        return status;
    return GATED(view_queue(handle->fence, gpu, COUNTER_WAIT, value, device, stream));
}
