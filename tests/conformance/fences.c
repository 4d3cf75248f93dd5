/* Fences on the CPU. Streams are in fence_streams.c. */
#include "harness/fence.h"
#include "harness/test.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

struct waiting {
    ipccache_fence_t *fence;
    uint64_t value;
    ipccache_status_t wanted;
};

static void wait_for_ever(void *arg)
{
    const struct waiting *waiting = arg;
    expect_status(ipccache_fence_wait(waiting->fence, waiting->value, -1), waiting->wanted);
}

TEST(a_fence_wait_ends_at_its_value_or_its_timeout)
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    expect_ok(ipccache_fence_wait(opened, 0, 0));
    expect_status(ipccache_fence_wait(opened, 1, 0), IPCCACHE_ERR_TIMEOUT);
    uint64_t start = now_ms();
    expect_status(ipccache_fence_wait(opened, 1, 20), IPCCACHE_ERR_TIMEOUT);
    expect(now_ms() - start >= 20);
    expect_error("not yet at 1");

    struct waiting waiting = {opened, 7, IPCCACHE_SUCCESS};
    pthread_t thread = thread_start(wait_for_ever, &waiting);
    fence_signal(&fence, 6, IPCCACHE_SYNC);
    expect_status(ipccache_fence_wait(opened, 7, 0), IPCCACHE_ERR_TIMEOUT);
    fence_signal(&fence, IPCCACHE_FENCE_MAX, IPCCACHE_SYNC);
    thread_join(thread);
    expect_ok(ipccache_fence_wait_async(opened, 8, IPCCACHE_CURRENT_DEVICE, IPCCACHE_SYNC));
    expect(fence_value_of(opened) == IPCCACHE_FENCE_MAX && !fence_broke(opened));
    expect_ok(ipccache_fence_close(opened));
    fence_close(&fence);
}

static void expect_broken_at_3(const struct test_fence *fence, ipccache_fence_t *opened,
                               ipccache_status_t cause)
{
    expect_status(ipccache_fence_wait(opened, 4, PATIENCE_MS), cause);
    expect_error("broke at 3");
    expect_status(ipccache_fence_wait_async(opened, 4, IPCCACHE_CURRENT_DEVICE, NULL), cause);
    expect_ok(ipccache_fence_wait(opened, 3, 0));
    expect(fence_value_of(opened) == 3 && fence_broke(opened));
    ipccache_fence_t *late = NULL;
    expect_status(ipccache_fence_open(&late, &fence->desc), cause);
    expect_ok(ipccache_fence_close(opened));
    expect_status(ipccache_fence_open(&late, &fence->desc), cause);
    expect(!late);
}

static void break_under_a_wait(void (*end)(struct peer *), ipccache_status_t cause)
{
    struct test_fence fence = fence_create(peer_start());
    struct waiting waiting = {fence_open(&fence), 4, cause};
    fence_signal(&fence, 3, IPCCACHE_SYNC);
    pthread_t thread = thread_start(wait_for_ever, &waiting);
    if (end)
        end(fence.signaller);
    else
        fence_close(&fence);
    thread_join(thread);
    expect_broken_at_3(&fence, waiting.fence, cause);
}

TEST(a_fence_breaks_when_its_signaller_closes_it_exits_or_is_killed)
{
    break_under_a_wait(NULL, IPCCACHE_ERR_STALE);
    break_under_a_wait(peer_exit, IPCCACHE_ERR_UNREACHABLE);
    break_under_a_wait(peer_kill, IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_process_can_open_its_own_fence_but_signal_only_the_one_it_created)
{
    struct test_fence fence = fence_create(NULL);
    ipccache_fence_t *opened = fence_open(&fence);
    expect_status(ipccache_fence_signal(opened, 1, 0, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_error("ipccache_fence_create");
    fence_signal(&fence, 3, IPCCACHE_SYNC);
    fence_close(&fence);
    expect_broken_at_3(&fence, opened, IPCCACHE_ERR_STALE);
}

TEST(bad_arguments_to_the_fence_calls_are_refused)
{
    struct test_fence fence = fence_create(NULL);
    ipccache_fence_t *opened = NULL;
    expect_status(ipccache_fence_create(NULL, &fence.desc), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_create(&opened, NULL), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_open(NULL, &fence.desc), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_try_open(&opened, NULL), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_open(&opened, &(ipccache_desc_t){0}), IPCCACHE_ERR_INVALID);

    uint64_t too_high = IPCCACHE_FENCE_MAX + 1;
    expect_status(ipccache_fence_signal(fence.own, too_high, 0, NULL), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_wait(fence.own, too_high, -1), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_wait_async(fence.own, too_high, 0, NULL), IPCCACHE_ERR_INVALID);
    expect_error("IPCCACHE_FENCE_MAX");
    expect_status(ipccache_fence_signal(fence.own, 1, -2, NULL), IPCCACHE_ERR_INVALID);
    fence_signal(&fence, 5, IPCCACHE_SYNC);
    expect_status(ipccache_fence_signal(fence.own, 4, 0, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_error("must rise");
    expect_eq(fence_value_of(fence.own), 5);

    fence_close(&fence);
    struct test_fence next = fence_create(NULL);
    ipccache_fence_t *bad[] = {NULL, (ipccache_fence_t *)&fence, fence.own};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        expect_status(ipccache_fence_signal(bad[i], 6, 0, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
        expect_status(ipccache_fence_wait(bad[i], 6, -1), IPCCACHE_ERR_INVALID);
        expect_status(ipccache_fence_wait_async(bad[i], 6, 0, NULL), IPCCACHE_ERR_INVALID);
        expect_status(ipccache_fence_query(bad[i], NULL, NULL), IPCCACHE_ERR_INVALID);
        expect_status(ipccache_fence_close(bad[i]), IPCCACHE_ERR_INVALID);
    }
    expect_error("has been closed");
    fence_close(&next);
}

TEST(a_descriptor_of_memory_opens_as_no_fence)
{
    struct peer *owner = peer_start();
    const struct shared buffers[] = {share(owner, BLOCK), share_kind(owner, 4096, MEMORY_PLAIN),
                                     share_kind(owner, 4096, MEMORY_HOST),
                                     share_kind(NULL, 4096, MEMORY_HOST)};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        ipccache_fence_t *opened = NULL;
        expect_status(ipccache_fence_open(&opened, &buffers[i].desc), IPCCACHE_ERR_INVALID);
        expect_error("not from ipccache_fence_create");
    }
    touch(NULL, &buffers[2]);
}

TEST(try_open_of_a_fence_does_not_wait_for_a_stopped_signaller)
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = NULL;
    peer_stop(fence.signaller);
    expect_status(ipccache_fence_try_open(&opened, &fence.desc), IPCCACHE_ERR_AGAIN);
    expect_status(ipccache_fence_try_open(&opened, &fence.desc), IPCCACHE_ERR_AGAIN);
    peer_continue(fence.signaller);
    eventually(ipccache_fence_try_open(&opened, &fence.desc) != IPCCACHE_ERR_AGAIN);
    fence_signal(&fence, 3, IPCCACHE_SYNC);

    peer_stop(fence.signaller);
    ipccache_fence_t *again = NULL;
    expect_ok(ipccache_fence_try_open(&again, &fence.desc));
    expect_ok(ipccache_fence_close(again));
    peer_kill(fence.signaller);
    expect_broken_at_3(&fence, opened, IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_signaller_that_dies_during_an_open_leaves_no_fence_that_hangs)
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = NULL;
    peer_stop(fence.signaller);
    expect_status(ipccache_fence_try_open(&opened, &fence.desc), IPCCACHE_ERR_AGAIN);
    peer_kill(fence.signaller);
    expect_status(ipccache_fence_open(&opened, &fence.desc), IPCCACHE_ERR_UNREACHABLE);
}

static void open_and_close_often(void *arg)
{
    for (int i = 0; i < 100; i++) {
        ipccache_fence_t *opened = fence_open(arg);
        expect_eq(fence_value_of(opened), 9);
        expect_ok(ipccache_fence_close(opened));
    }
}

TEST(many_threads_can_open_and_close_one_fence)
{
    struct test_fence fence = fence_create(peer_start());
    fence_signal(&fence, 9, IPCCACHE_SYNC);
    threads_run(4, open_and_close_often, &fence);
    eventually(count_fds("memfd:ipccache") == 0);
    fence_close(&fence);
}

static void look_until_closed(void *fence)
{
    ipccache_status_t status;
    do
        status = ipccache_fence_wait(fence, 1, 0);
    while (status == IPCCACHE_ERR_TIMEOUT);
    expect(status == IPCCACHE_ERR_INVALID || status == IPCCACHE_ERR_STALE);
}

TEST(a_fence_can_be_closed_at_any_point_of_another_threads_wait)
{
    for (unsigned long i = test_rounds(50, 2000); i > 0; i--) {
        struct test_fence fence = fence_create(NULL);
        pthread_t threads[3];
        for (size_t j = 0; j < COUNT_OF(threads); j++)
            threads[j] = thread_start(look_until_closed, fence.own);
        sleep_ms(1);
        fence_close(&fence);
        for (size_t j = 0; j < COUNT_OF(threads); j++)
            thread_join(threads[j]);
    }
}

static void reclaim_here(void *unused)
{
    (void)unused;
    expect_ok(ipccache_reclaim(PATIENCE_MS));
}

TEST(an_open_fence_outlasts_a_trim_and_holds_up_no_reclaim, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    expect_zero(stats().mappings);
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &fence.desc, IPCCACHE_CURRENT_DEVICE));
    expect(ref.ptr);
    let_go(NULL, ref);
    expect_ok(ipccache_trim());
    fence_signal(&fence, 3, IPCCACHE_SYNC);
    fence_close(&fence);
    peer_run(fence.signaller, reclaim_here);
    expect_broken_at_3(&fence, opened, IPCCACHE_ERR_STALE);
}

static void block_until_posted(uint64_t owner, void *arg)
{
    (void)owner;
    sem_t *steps = arg;
    expect_zero(sem_post(&steps[0]));
    expect_zero(sem_wait(&steps[1]));
}

TEST(an_owner_exit_callback_that_blocks_holds_up_no_fence)
{
    static sem_t steps[2];
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    fence_signal(&fence, 3, IPCCACHE_SYNC);
    expect_ok(ipccache_add_owner_exit(block_until_posted, steps));
    peer_kill(fence.signaller);
    expect_zero(sem_wait(&steps[0]));
    expect_broken_at_3(&fence, opened, IPCCACHE_ERR_UNREACHABLE);
    expect_zero(sem_post(&steps[1]));
    expect_ok(ipccache_remove_owner_exit(block_until_posted, steps));
}

static void use_inherited_fence(void *arg)
{
    const struct test_fence *fence = arg;
    expect_status(ipccache_fence_signal(fence->own, 2, 0, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_query(fence->own, NULL, NULL), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_fence_close(fence->own), IPCCACHE_ERR_INVALID);
    expect_error("fork");
}

TEST(a_forked_child_neither_uses_nor_breaks_its_parents_fence, .needs = CAP_HOST)
{
    struct test_fence fence = fence_create(NULL);
    fence_signal(&fence, 1, IPCCACHE_SYNC);
    in_forked_child(use_inherited_fence, &fence, exit);
    expect(fence_value_of(fence.own) == 1 && !fence_broke(fence.own));
    fence_close(&fence);
}

TEST(without_tracking_there_are_no_fences, .in.env = {"IPCCACHE_TRACK=n"})
{
    struct test_fence fence = fence_create(peer_start(.env = {"IPCCACHE_TRACK=y"}));
    ipccache_fence_t *mine = NULL;
    ipccache_desc_t desc;
    expect_status(ipccache_fence_create(&mine, &desc), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("IPCCACHE_TRACK=n");
    expect_status(ipccache_fence_open(&mine, &fence.desc), IPCCACHE_ERR_UNSUPPORTED);
    fence_close(&fence);
}

TEST(with_no_gpu_a_stream_signals_at_once_and_cannot_wait, .needs = CAP_HOST)
{
    struct test_fence fence = fence_create(NULL);
    fence_signal(&fence, 1, NULL);
    expect_ok(ipccache_fence_wait_async(fence.own, 1, IPCCACHE_CURRENT_DEVICE, NULL));
    expect_status(ipccache_fence_wait_async(fence.own, 2, IPCCACHE_CURRENT_DEVICE, NULL),
                  IPCCACHE_ERR_NO_BACKEND);
    fence_close(&fence);
}

TEST(the_streams_of_other_vendors_cannot_use_a_fence, .needs = CAP_GPU)
{
    if (kit_has(CAP_COUNTERS))
        skip_test("this vendor's streams can");
    struct test_fence fence = fence_create(NULL);
    expect_status(ipccache_fence_signal(fence.own, 2, 0, NULL), IPCCACHE_ERR_UNSUPPORTED);
    expect_status(ipccache_fence_wait_async(fence.own, 2, 0, NULL), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("IPCCACHE_SYNC");
    fence_signal(&fence, 1, IPCCACHE_SYNC);
    fence_close(&fence);
}
