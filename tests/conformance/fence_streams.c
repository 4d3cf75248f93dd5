/* Fences that streams signal and wait for. */
#include "harness/fence.h"
#include "harness/gate.h"
#include "harness/test.h"
#include "ipc/fence_page.h"

#include <stdlib.h>

enum {
    CAP_FENCED = CAP_GATE | CAP_COUNTERS,
    CAP_CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    CURRENT = IPCCACHE_CURRENT_DEVICE
};

static void shut_here(void *gate)
{
    *(struct gate *)gate = gate_shut();
}

static void open_here(void *gate)
{
    gate_open(gate);
}

static void end_here(void *gate)
{
    gate_end(gate);
}

/* Queues a signal in the signaller, behind a gate there. */
static struct gate signal_behind_gate(const struct test_fence *fence, uint64_t value)
{
    struct gate gate;
    peer_call(fence->signaller, shut_here, &gate);
    fence_signal(fence, value, gate.stream);
    return gate;
}

static void *stream_that_waits(ipccache_fence_t *fence, uint64_t value)
{
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    expect_ok(ipccache_fence_wait_async(fence, value, CURRENT, stream));
    expect(kit->stream_busy(stream));
    return stream;
}

static void expect_released(void *stream)
{
    eventually(!kit->stream_busy(stream));
    expect_zero(kit->stream_sync(stream));
    expect_zero(kit->stream_destroy(stream));
}

struct refill {
    void *dst, *src, *stream;
};

static void refill_here(void *arg)
{
    const struct refill *refill = arg;
    expect_zero(kit->copy_async(refill->dst, refill->src, BLOCK, refill->stream));
}

TEST(a_fence_orders_one_processs_stream_after_anothers, .needs = CAP_FENCED)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    struct shared fresh = share(owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *local = memory_alloc(BLOCK, MEMORY_DEVICE);
    struct test_fence fence = fence_create(owner);
    ipccache_fence_t *opened = fence_open(&fence);
    struct gate gate;
    peer_call(owner, shut_here, &gate);
    peer_call(owner, refill_here, (&(struct refill){buffer.ptr, fresh.ptr, gate.stream}));
    fence_signal(&fence, UINT64_C(1) << 40, gate.stream);

    void *stream = stream_that_waits(opened, UINT64_C(1) << 40);
    expect_zero(kit->copy_async(local, ref.ptr, BLOCK, stream));
    expect_status(ipccache_fence_wait(opened, 1, 20), IPCCACHE_ERR_TIMEOUT);
    expect(kit->stream_busy(stream));
    peer_call(owner, open_here, &gate);
    expect_released(stream);
    expect_contents(local, &fresh);
    expect(fence_value_of(opened) == UINT64_C(1) << 40 && !fence_broke(opened));
    peer_call(owner, end_here, &gate);
    let_go(NULL, ref);
    expect_ok(ipccache_fence_close(opened));
    fence_close(&fence);
}

TEST(a_fence_releases_a_stream_at_its_value_and_not_before, .needs = CAP_FENCED)
{
    struct test_fence fence = fence_create(NULL);
    void *early = stream_that_waits(fence.own, 2);
    void *late = stream_that_waits(fence.own, 3);
    fence_signal(&fence, 2, IPCCACHE_SYNC);
    expect_released(early);
    expect(kit->stream_busy(late));
    fence_close(&fence);
    expect_released(late);
}

TEST(a_fence_releases_its_streams_when_its_signaller_is_killed, .needs = CAP_FENCED)
{
    struct test_fence kept = fence_create(peer_start());
    struct test_fence closed = fence_create(kept.signaller);
    ipccache_fence_t *opened[] = {fence_open(&kept), fence_open(&closed)};
    fence_signal(&kept, 1, IPCCACHE_SYNC);
    (void)signal_behind_gate(&kept, 2);
    void *streams[] = {stream_that_waits(opened[0], 2),
                       stream_that_waits(opened[1], IPCCACHE_FENCE_MAX)};
    expect_ok(ipccache_fence_close(opened[1]));
    expect_ok(ipccache_trim());
    expect(kit->stream_busy(streams[1]));

    peer_kill(kept.signaller);
    expect_released(streams[0]);
    expect_released(streams[1]);
    expect_status(ipccache_fence_wait(opened[0], 2, 0), IPCCACHE_ERR_UNREACHABLE);
    expect(fence_value_of(opened[0]) == 1 && fence_broke(opened[0]));
    expect_ok(ipccache_fence_close(opened[0]));
}

/* The test makes the write, through a mapping of the fence's page. */
TEST(a_late_write_to_a_broken_fence_neither_hangs_a_stream_nor_counts, .needs = CAP_FENCED)
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &fence.desc, CURRENT));
    struct fence_page *page = ref.ptr;
    fence_signal(&fence, 2, signal_behind_gate(&fence, 1).stream);
    struct gate gate = gate_shut();
    expect_ok(ipccache_fence_wait_async(opened, 2, CURRENT, gate.stream));
    peer_kill(fence.signaller);
    eventually(page->counter & FENCE_RELEASE);

    page->counter = 1;
    expect_status(ipccache_fence_wait(opened, 1, 0), IPCCACHE_ERR_UNREACHABLE);
    expect_zero(fence_value_of(opened));
    eventually(page->counter & FENCE_RELEASE);
    expect_ok(ipccache_fence_close(opened));
    page->counter = 1;
    gate_open(&gate);
    expect_released(gate.stream);
    page->counter = 2;
    let_go(NULL, ref);
}

TEST(a_closed_fence_stays_until_its_stream_has_got_to_the_wait, .needs = CAP_FENCED,
     .in.env = {GATE_BESIDE_CLOSE})
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    expect_zero(kit->launch_spin(stream, 100));
    expect_ok(ipccache_fence_wait_async(opened, 1, CURRENT, stream));
    fence_signal(&fence, 1, IPCCACHE_SYNC);
    fence_close(&fence);
    expect_ok(ipccache_fence_close(opened));
    expect_ok(ipccache_trim());
    expect(!kit->stream_busy(stream));
    expect_released(stream);
    expect_zero(count_maps("memfd:ipccache"));
}

static void spin_here(void *gate)
{
    expect_zero(kit->launch_spin(((struct gate *)gate)->stream, 50));
}

static void open_and_exit(void *gate)
{
    gate_open(gate);
    exit(0);
}

static void close_with_a_signal_queued(bool exits)
{
    struct test_fence fence = fence_create(peer_start(.env = {"IPCCACHE_TIMEOUT=inf"}));
    ipccache_fence_t *opened = fence_open(&fence);
    struct gate gate;
    peer_call(fence.signaller, shut_here, &gate);
    peer_call(fence.signaller, spin_here, &gate);
    fence_signal(&fence, 5, gate.stream);
    void *stream = stream_that_waits(opened, 6);
    fence_close(&fence);
    expect_status(ipccache_fence_wait(opened, 5, 20), IPCCACHE_ERR_TIMEOUT);
    expect(kit->stream_busy(stream));

    peer_begin(fence.signaller, exits ? open_and_exit : open_here, &gate);
    expect_ok(ipccache_fence_wait(opened, 5, PATIENCE_MS));
    expect_released(stream);
    expect_status(ipccache_fence_wait(opened, 6, 0), IPCCACHE_ERR_STALE);
    expect_ok(ipccache_fence_close(opened));
    if (exits) {
        expect_zero(peer_wait_exit(fence.signaller));
    } else {
        peer_finish(fence.signaller);
        peer_call(fence.signaller, end_here, &gate);
    }
}

TEST(a_closed_fence_breaks_only_after_its_queued_signals, .needs = CAP_FENCED)
{
    close_with_a_signal_queued(false);
    close_with_a_signal_queued(true);
}

/* Had the second signal been queued, it would have come after the break and undone the release. */
TEST(a_repeated_signal_does_not_undo_a_fences_break, .needs = CAP_FENCED)
{
    for (uint64_t value = 0; value <= 1; value++) {
        struct test_fence fence = fence_create(NULL);
        fence_signal(&fence, value, IPCCACHE_SYNC);
        struct gate gate = gate_shut();
        fence_signal(&fence, value, gate.stream);
        expect_ok(ipccache_fence_wait_async(fence.own, 2, CURRENT, gate.stream));
        fence_close(&fence);
        gate_open(&gate);
        eventually(!kit->stream_busy(gate.stream));
        gate_end(&gate);
    }
}

static struct gate gate_at_exit;

static void finish_the_work(void)
{
    gate_open(&gate_at_exit);
    expect_zero(kit->stream_sync(gate_at_exit.stream));
}

/* The handler is registered before the library's, so it runs after the break. */
static void signal_and_exit(void *unused)
{
    (void)unused;
    gate_at_exit = gate_shut();
    expect_zero(atexit(finish_the_work));
    struct test_fence fence = fence_create(NULL);
    fence_signal(&fence, 1, gate_at_exit.stream);
    expect_ok(ipccache_fence_wait_async(fence.own, 2, CURRENT, gate_at_exit.stream));
    exit(0);
}

TEST(a_signal_that_takes_place_during_exit_does_not_undo_a_fences_break, .needs = CAP_FENCED)
{
    struct peer *signaller = peer_start();
    peer_send(signaller, signal_and_exit, NULL, 0);
    expect_zero(peer_wait_exit(signaller));
}

TEST(a_fence_refuses_the_stream_of_a_back_end_that_is_ruled_out, .needs = CAP_FENCED,
     .in.env = {"IPCCACHE_BACKEND=host"})
{
    struct test_fence fence = fence_create(NULL);
    struct gate gate = gate_shut();
    expect_status(ipccache_fence_signal(fence.own, 1, CURRENT, gate.stream),
                  IPCCACHE_ERR_NO_BACKEND);
    expect_error("IPCCACHE_BACKEND");
    expect_status(ipccache_fence_signal(fence.own, 1, 0, NULL), IPCCACHE_ERR_NO_BACKEND);
    expect_zero(fence_value_of(fence.own));
    gate_open(&gate);
    gate_end(&gate);
    fence_close(&fence);
}

static void wait_and_exit(void *fence)
{
    (void)stream_that_waits(fence_open(fence), 1);
    exit(0);
}

TEST(a_process_can_exit_while_its_stream_waits_for_a_fence, .needs = CAP_FENCED)
{
    struct test_fence fence = fence_create(NULL);
    struct peer *waiter = peer_start();
    peer_begin(waiter, wait_and_exit, &fence);
    expect_zero(peer_wait_exit(waiter));
    expect(!fence_broke(fence.own));
    fence_close(&fence);
}

TEST(the_cpu_does_not_overtake_a_fences_queued_signal, .needs = CAP_FENCED)
{
    struct test_fence fence = fence_create(NULL);
    struct gate gate = gate_shut();
    fence_signal(&fence, 1, gate.stream);
    expect_status(ipccache_fence_signal(fence.own, 3, CURRENT, IPCCACHE_SYNC), IPCCACHE_ERR_BUSY);
    gate_open(&gate);
    gate_end(&gate);
    expect_eq(fence_value_of(fence.own), 1);
    fence_signal(&fence, 2, IPCCACHE_SYNC);
    fence_close(&fence);
}

static void use_each_devices_default_stream(void *arg)
{
    struct test_fence fences[] = {fence_create(NULL), *(struct test_fence *)arg};
    uintptr_t before = kit->current();
    for (int device = 0; device < (kit_has(CAP_TWO_DEVICES) ? 2 : 1); device++) {
        uint64_t value = fence_value_of(fences[1].own) + 1;
        expect_ok(ipccache_fence_wait_async(fences[0].own, value, device, NULL));
        expect_ok(ipccache_fence_signal(fences[1].own, value, device, NULL));
        expect_status(ipccache_fence_wait(fences[1].own, value, 10), IPCCACHE_ERR_TIMEOUT);
        fence_signal(&fences[0], value, IPCCACHE_SYNC);
        expect_ok(ipccache_fence_wait(fences[1].own, value, PATIENCE_MS));
    }
    expect_status(ipccache_fence_signal(fences[1].own, 99, 63, NULL), IPCCACHE_ERR_INVALID);
    expect_eq(kit->current(), before);
    fence_close(&fences[0]);
}

TEST(a_fence_takes_a_named_devices_default_stream_in_any_thread, .needs = CAP_FENCED)
{
    struct test_fence fence = fence_create(NULL);
    thread_join(thread_start_bare(use_each_devices_default_stream, &fence));
    use_each_devices_default_stream(&fence);
    fence_close(&fence);
}

TEST(a_fence_works_again_after_a_reset, .needs = CAP_FENCED | CAP_RESET)
{
    struct test_fence fence = fence_create(NULL);
    for (uint64_t value = 1; value <= 3; value++) {
        fence_signal(&fence, value, NULL);
        expect_ok(ipccache_fence_wait(fence.own, value, PATIENCE_MS));
        expect_zero(kit->reset());
    }
    fence_close(&fence);
}

TEST(a_fence_refuses_a_capturing_stream_and_breaks_no_capture, .needs = CAP_FENCED | CAP_CAPTURE)
{
    struct test_fence fence = fence_create(NULL);
    void *captured = NULL;
    void *other = NULL;
    expect_zero(kit->stream_create(&captured));
    expect_zero(kit->stream_create(&other));
    expect_zero(kit->capture_begin(captured));
    expect_status(ipccache_fence_signal(fence.own, 2, CURRENT, captured), IPCCACHE_ERR_UNSUPPORTED);
    expect_status(ipccache_fence_wait_async(fence.own, 2, CURRENT, captured),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("captur");
    fence_signal(&fence, 1, other);
    expect_ok(ipccache_fence_wait(fence.own, 1, PATIENCE_MS));
    expect_zero(kit->capture_end(captured));
    expect_zero(kit->stream_destroy(captured));
    expect_released(other);
    fence_close(&fence);
}

TEST(closed_fences_leave_a_bounded_number_of_pages, .needs = CAP_FENCED)
{
    for (unsigned long i = test_rounds(300, 3000); i > 0; i--) {
        struct test_fence fence = fence_create(NULL);
        fence_signal(&fence, 1, NULL);
        expect_ok(ipccache_fence_wait(fence.own, 1, PATIENCE_MS));
        fence_close(&fence);
    }
    expect_range(count_maps("memfd:ipccache"), 0, 2 * 256);
    expect_zero(count_fds("memfd:ipccache"));
}

TEST(a_fence_is_registered_once_and_a_reached_value_needs_no_driver, .needs = CAP_CUDA_DOUBLE)
{
    struct test_fence fence = fence_create(peer_start());
    for (uint64_t value = 1; value <= 3; value++) {
        ipccache_fence_t *opened = fence_open(&fence);
        expect_ok(ipccache_fence_wait_async(opened, value, 0, NULL));
        fence_signal(&fence, value, IPCCACHE_SYNC);
        long calls = DRIVER(calls)(NULL);
        expect_ok(ipccache_fence_wait_async(opened, value, 0, NULL));
        expect_ok(ipccache_fence_close(opened));
        expect_eq(DRIVER(calls)(NULL), calls);
    }
    expect_eq(DRIVER(calls)("cuMemHostRegister"), 1);
    expect_eq(DRIVER(calls)("cuStreamWaitValue64"), 3);
    fence_close(&fence);
}

TEST(a_fence_breaks_while_the_service_thread_is_stuck_in_the_driver, .needs = CAP_CUDA_DOUBLE)
{
    struct test_fence fence = fence_create(peer_start());
    ipccache_fence_t *opened = fence_open(&fence);
    struct shared buffer = share(fence.signaller, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *stream = stream_that_waits(opened, 1);
    DRIVER(hold)("cuEventQuery", true);
    expect_ok(ipc_handle_release_async(&ref, stream));
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    peer_kill(fence.signaller);
    expect_released(stream);
    DRIVER(hold)("cuEventQuery", false);
    expect_ok(ipccache_fence_close(opened));
}

/* Leaves a broken fence that only its registration keeps. */
static void leave_a_registered_page(struct peer *signaller)
{
    struct test_fence fence = fence_create(signaller);
    ipccache_fence_t *opened = NULL;
    eventually(ipccache_fence_try_open(&opened, &fence.desc) != IPCCACHE_ERR_AGAIN);
    expect_ok(ipccache_fence_wait_async(opened, 1, CURRENT, NULL));
    expect_ok(ipccache_fence_close(opened));
    fence_close(&fence);
}

TEST(a_process_that_only_tries_to_open_fences_also_unregisters, .needs = CAP_CUDA_DOUBLE)
{
    struct peer *signaller = peer_start();
    for (int i = 0; i < 1025; i++)
        leave_a_registered_page(signaller);
    expect_eq(DRIVER(calls)("cuMemHostUnregister"), 1024);
}

static void outlive_a_signaller(void)
{
    struct test_fence fence = fence_create(peer_start(.no_vendor = true));
    ipccache_fence_t *opened = NULL;
    eventually(ipccache_fence_try_open(&opened, &fence.desc) != IPCCACHE_ERR_AGAIN);
    void *stream = stream_that_waits(opened, 1);
    expect_ok(ipccache_fence_close(opened));
    peer_kill(fence.signaller);
    expect_released(stream);
}

TEST(the_fences_of_dead_signallers_leave_no_fds_or_threads, .needs = CAP_CUDA_DOUBLE)
{
    outlive_a_signaller();
    unsigned fds = count_fds("");
    unsigned threads = library_threads().count;
    for (unsigned long i = test_rounds(20, 1500); i > 0; i--)
        outlive_a_signaller();
    eventually(count_fds("") <= fds && library_threads().count <= threads);
    expect_ok(ipccache_trim());
    expect_zero(count_maps("memfd:ipccache"));
}

static void trim_here(void *unused)
{
    (void)unused;
    expect_ok(ipccache_trim());
}

static void wait_in_default_stream(void *fence)
{
    expect_ok(ipccache_fence_wait_async(fence, 1, CURRENT, NULL));
}

/* Had the wait been queued, the trim would wait for it, and so for this thread's signal. */
TEST(no_fence_wait_gets_in_front_of_an_unregistering, .needs = CAP_CUDA_DOUBLE)
{
    leave_a_registered_page(peer_start());
    struct test_fence fence = fence_create(NULL);
    DRIVER(hold)("cuMemHostUnregister", true);
    pthread_t trimmer = thread_start(trim_here, NULL);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    pthread_t waiter = thread_start(wait_in_default_stream, fence.own);
    eventually(DRIVER(calls)("cuMemHostRegister") == 2);
    sleep_ms(20);
    expect_eq(DRIVER(calls)("cuStreamWaitValue64"), 1); /* that of the broken fence */
    DRIVER(hold)("cuMemHostUnregister", false);
    thread_join(trimmer);
    thread_join(waiter);
    fence_close(&fence);
}
