/* The library's background work: whom it does not hold up, and how many driver calls it takes. */
#include "harness/gate.h"
#include "harness/test.h"

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE
};

static void trim(void *unused)
{
    (void)unused;
    expect_ok(ipccache_trim());
}

/* On a card that close could be waiting for a kernel that waits for this thread. */
TEST(an_acquire_does_not_wait_for_the_close_of_the_same_memory, .needs = CUDA_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    DRIVER(hold)(kit->close_call, true);
    pthread_t closer = thread_start(trim, NULL);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    ipccache_ref_t ref = hold(NULL, &buffer);
    DRIVER(hold)(kit->close_call, false);
    thread_join(closer);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
}

TEST(a_close_that_waits_for_one_device_holds_up_none_on_another,
     .needs = CUDA_DOUBLE | CAP_GATE | CAP_TWO_DEVICES)
{
    struct peer *owner = peer_start();
    struct shared on_busy = share(owner, BLOCK);
    struct shared on_free = share(owner, BLOCK);
    touch(NULL, &on_busy);
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &on_free.desc, 1));
    let_go(NULL, ref);

    struct gate gate = gate_shut();
    share_free(owner, &on_busy);
    eventually(DRIVER(calls)(kit->close_call) == 1);
    expect_ok(share_revoke(owner, &on_free, PATIENCE_MS, NULL));
    expect_eq(stats().mappings, 1);
    gate_open(&gate);
    gate_end(&gate);
}

/* The service thread is held in its first query, since a release cannot join an event that is being
 * asked about. */
TEST(releases_of_one_buffer_on_one_stream_share_an_event, .needs = CUDA_DOUBLE | CAP_GATE)
{
    enum {
        RELEASES = 100
    };
    struct shared buffer = share(peer_start(), BLOCK);
    struct gate gate = gate_shut();
    DRIVER(hold)("cuEventQuery", true);
    for (int i = 0; i < RELEASES; i++) {
        ipccache_ref_t ref = hold(NULL, &buffer);
        expect_ok(ipc_handle_release_async(&ref, gate.stream));
        eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) >= 1);
    }
    expect_range(DRIVER(calls)("cuEventCreate"), 1, 3);
    DRIVER(hold)("cuEventQuery", false);
    expect_eq(stats().releases_pending, RELEASES);
    expect_eq(stats().mappings_in_use, 1);
    gate_open(&gate);
    gate_end(&gate);
    eventually(stats().releases_pending == 0 && stats().mappings_in_use == 0);
}

enum {
    SMALL_COUNT = 5 * 1024,
    LARGE_COUNT = 32
};

/* Each round of polling asks about every large allocation, so those queries count the rounds. The
 * driver answers enough queries for the rest of one round and the whole of the next. */
TEST(thousands_of_freed_small_allocations_are_found_in_one_round_of_polling, .needs = CUDA_DOUBLE)
{
    enum {
        ILLEGAL_ADDRESS = 700 /* says nothing about the allocation */
    };
    static const char query[] = "cuPointerGetAttribute";
    struct peer *holder = peer_start();
    const struct shared *large = share_many(NULL, LARGE_COUNT, BLOCK);
    const struct shared *small = share_many(NULL, SMALL_COUNT, 64);
    for (size_t i = 0; i < LARGE_COUNT + SMALL_COUNT; i++)
        touch(holder, i < LARGE_COUNT ? &large[i] : &small[i - LARGE_COUNT]);
    expect_text(ps_output(), path_of("%d", (int)peer_pid(holder)).text);

    DRIVER(fail)(query, 0, -1, ILLEGAL_ADDRESS);
    for (size_t i = 0; i < SMALL_COUNT; i++)
        share_free(NULL, &small[i]);
    DRIVER(fail)(query, SMALL_COUNT + 3 * LARGE_COUNT, -1, ILLEGAL_ADDRESS);
    eventually(stats_of(holder).mappings == LARGE_COUNT);
    DRIVER(fail)(query, 0, 0, 0);
}
