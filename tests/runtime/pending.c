/* The cost of releases that wait for a stream. With no service thread, only the test polls. */
#include "harness/gate.h"
#include "harness/test.h"

#include <stdatomic.h>

enum {
    BUFFERS = 32, /* too many for their releases to be merged */
    RELEASES = 1024
};

static atomic_bool go;

static void wait_for_go(void *unused)
{
    (void)unused;
    eventually(go);
}

static long queries_of_one_poll(void)
{
    long before = DRIVER(calls)("cuEventQuery");
    expect_ok(ipccache_progress());
    return DRIVER(calls)("cuEventQuery") - before;
}

TEST(a_poll_asks_once_for_each_busy_stream, .needs = CAP_CUDA | CAP_DOUBLE | CAP_GATE,
     .in.env = {"IPCCACHE_TRACK=n", "IPCCACHE_CLOSE=manual", "IPCCACHE_IDLE_TIMEOUT=inf"})
{
    const struct shared *buffers = share_many(peer_start(), BUFFERS, BLOCK);
    for (int i = 0; i < BUFFERS; i++)
        touch(NULL, &buffers[i]);
    struct gate gates[] = {gate_shut(), gate_shut()};
    void *streams[] = {gates[0].stream, gates[1].stream, NULL};
    int (*launch)(void *, void (*)(void *), void *) =
        (int (*)(void *, void (*)(void *), void *))dlsym(driver_library, "cuLaunchHostFunc");
    expect_zero(launch(NULL, wait_for_go, NULL));
    for (size_t i = 0; i < COUNT_OF(streams) * RELEASES; i++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &buffers[i % BUFFERS].desc, IPCCACHE_CURRENT_DEVICE));
        expect_ok(ipc_handle_release_async(&ref, streams[i % COUNT_OF(streams)]));
    }
    expect_eq(queries_of_one_poll(), 3);

    go = true;
    expect_zero(kit->stream_sync(NULL));
    expect_eq(queries_of_one_poll(), RELEASES + 2);
    expect_eq(stats().releases_pending, 2 * RELEASES);

    gate_open(&gates[0]);
    gate_open(&gates[1]);
    gate_end(&gates[0]);
    gate_end(&gates[1]);
    expect_ok(ipccache_progress());
    expect_zero(stats().releases_pending + stats().mappings_in_use);
}
