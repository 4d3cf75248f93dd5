/* What short-lived threads and cancelled tries leave in the cache. tests/soak has the long run. */
#include "harness/test.h"

#include <malloc.h>

/* The sanitizers replace malloc, and keep their own count. */
static size_t heap_in_use(void)
{
    size_t (*sanitized)(void);
    *(void **)&sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");
    if (sanitized)
        return sanitized();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void touch_both_ways(void *buffer)
{
    touch(NULL, buffer);
    touch_handle(NULL, buffer);
}

static size_t heap_after_threads(int count, struct shared *buffer)
{
    for (int i = 0; i < count; i++)
        thread_join(thread_start(touch_both_ways, buffer));
    return heap_in_use();
}

TEST(short_lived_threads_that_use_one_buffer_leave_no_memory_behind, .needs = CAP_HOST)
{
    enum {
        THREADS = 500,
        SLACK_EACH = 64 /* a quarter of what a thread's two leases take */
    };
    struct shared buffer = share(peer_start(), KIB);
    size_t before = heap_after_threads(10, &buffer);
    expect_range(heap_after_threads(THREADS, &buffer), 1, before + THREADS * SLACK_EACH);
    expect_eq(stats().driver_opens, 1);
}

/* The mapping waits IPCCACHE_TIMEOUT for its caller to come back. */
TEST(the_mappings_of_abandoned_tries_are_evicted_and_leave_room_for_others, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=4"})
{
    enum {
        ROOM = 4,
        ABANDONED = 2 * ROOM,
        USES = 100
    };
    const struct shared *buffers = share_many(peer_start(), ABANDONED + 1, KIB);
    expect_ok(ipccache_configure("TIMEOUT", "1s"));
    for (uint64_t i = 0; i < ABANDONED; i++) {
        ipccache_ref_t ref;
        expect_status(ipc_handle_try_acquire(&ref, &buffers[i].desc, IPCCACHE_CURRENT_DEVICE),
                      IPCCACHE_ERR_AGAIN);
        eventually(stats().misses > i && library_threads().opening == 0);
    }
    expect_ok(ipccache_configure("TIMEOUT", "30s"));
    eventually(stats().mappings <= ROOM);

    uint64_t hits = stats().hits;
    for (int i = 0; i < USES; i++)
        touch(NULL, &buffers[ABANDONED]);
    expect_range(stats().hits - hits, USES - ABANDONED - 1, USES - 1);
}
