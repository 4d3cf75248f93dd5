/* Stream-ordered release: a ref is held until the stream's work so far is done, and no longer. */
#include "harness/gate.h"
#include "harness/test.h"

static void expect_held_until_the_gate_opens(struct peer *owner, const struct shared *buffer,
                                             const struct gate *gate, const void *copied)
{
    expect_ok(ipccache_trim());
    eventually(share_revoke(owner, buffer, 20, NULL) == IPCCACHE_ERR_BUSY);
    expect_eq(stats().mappings_in_use, 1);
    expect_eq(stats().releases_pending, 1);

    /* This process makes no call to the library until the revoke has succeeded. */
    gate_open(gate);
    expect_ok(share_revoke(owner, buffer, PATIENCE_MS, NULL));
    expect(!kit->stream_busy(gate->stream));
    share_free(owner, buffer);
    expect_contents(copied, buffer);
    gate_end(gate);
}

static void copy_in_flight_survives(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, kind);
    void *local = memory_alloc(BLOCK, MEMORY_DEVICE);
    ipccache_ref_t ref = hold(NULL, &buffer);
    struct gate gate = gate_shut();
    expect_zero(kit->copy_async(local, ref.ptr, BLOCK, gate.stream));
    expect_ok(ipc_handle_release_async(&ref, gate.stream));
    expect(!ref.ptr && !ref.size);
    expect_held_until_the_gate_opens(owner, &buffer, &gate, local);
}

TEST(a_copy_in_flight_survives_release_async_trim_and_revoke, .needs = CAP_GATE)
{
    copy_in_flight_survives(MEMORY_DEVICE);
}

TEST(a_vmm_copy_in_flight_survives_release_async_trim_and_revoke, .needs = CAP_GATE | CAP_VMM)
{
    copy_in_flight_survives(MEMORY_VMM);
}

TEST(a_pool_copy_in_flight_survives_release_async_trim_and_revoke, .needs = CAP_GATE | CAP_POOLS)
{
    copy_in_flight_survives(MEMORY_POOL);
}

TEST(a_read_in_flight_survives_trim_and_revoke, .needs = CAP_GATE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    void *local = memory_alloc(BLOCK, MEMORY_DEVICE);
    struct gate gate = gate_shut();
    expect_ok(ipccache_read(local, &buffer.desc, 0, BLOCK, gate.stream));
    expect_held_until_the_gate_opens(owner, &buffer, &gate, local);
}

/* Shuts the stream again, behind its work so far. */
static struct gate shut_again(const struct gate *first)
{
    struct gate gate = {first->stream, memory_alloc(sizeof(uint32_t), MEMORY_DEVICE)};
    expect_zero(tools->copy(gate.flag, &(uint32_t){0}, sizeof(uint32_t)));
    expect_zero(kit->launch_wait(gate.stream, gate.flag));
    return gate;
}

TEST(release_async_waits_for_earlier_work_and_not_for_later, .needs = CAP_GATE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t early = hold(NULL, &buffer);
    struct gate gate = gate_shut();
    expect_ok(ipc_handle_release_async(&early, gate.stream));
    struct gate later = shut_again(&gate);
    expect_eq(stats().mappings_in_use, 1);
    gate_open(&gate);
    eventually(stats().mappings_in_use == 0);
    gate_open(&later);
    gate_end(&later);
}

TEST(a_busy_stream_holds_up_no_other_streams_releases, .needs = CAP_GATE)
{
    enum {
        COUNT = 300
    };
    const struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    void *streams[2];
    expect_zero(kit->stream_create(&streams[1]));
    struct gate gate = gate_shut();
    streams[0] = gate.stream;
    for (int i = 0; i < 2 * COUNT; i++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &buffers[i % 2].desc, IPCCACHE_CURRENT_DEVICE));
        expect_ok(ipc_handle_release_async(&ref, streams[i % 2]));
    }
    eventually(stats().releases_pending == COUNT);
    eventually(stats().mappings_in_use == 1);
    gate_open(&gate);
    eventually(stats().mappings_in_use == 0);
    gate_end(&gate);
    expect_zero(kit->stream_destroy(streams[1]));
}

TEST(a_release_outlives_its_stream, .needs = CAP_GATE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    expect_zero(kit->launch_spin(stream, 20));
    expect_ok(ipc_handle_release_async(&ref, stream));
    expect_zero(kit->stream_destroy(stream));
    eventually(stats().mappings_in_use == 0);
}

struct release {
    ipccache_ref_t ref;
    void *stream;
};

static void release_on_stream(void *arg)
{
    struct release *release = arg;
    expect_ok(ipc_handle_release_async(&release->ref, release->stream));
}

TEST(any_thread_can_release_on_any_stream_or_on_none)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *streams[] = {NULL, IPCCACHE_SYNC, NULL};
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_create(&streams[2]));
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        struct release release = {hold(NULL, &buffer), streams[i]};
        thread_join(thread_start_bare(release_on_stream, &release));
        eventually(stats().mappings_in_use == 0);
        expect_status(ipc_handle_release_async(&release.ref, streams[i]), IPCCACHE_ERR_INVALID);
    }
    if (streams[2])
        expect_zero(kit->stream_destroy(streams[2]));
}

TEST(a_later_release_on_a_stream_is_not_covered_by_an_earlier_one, .needs = CAP_GATE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t refs[] = {hold(NULL, &buffer), hold(NULL, &buffer)};
    struct gate first = gate_shut();
    expect_ok(ipc_handle_release_async(&refs[0], first.stream));
    struct gate second = shut_again(&first);
    expect_ok(ipc_handle_release_async(&refs[1], second.stream));
    gate_open(&first);
    sleep_ms(50);
    expect_ok(ipccache_progress());
    expect_eq(stats().mappings_in_use, 1);
    gate_open(&second);
    eventually(stats().mappings_in_use == 0);
    gate_end(&second);
}

TEST(one_handle_for_two_threads_streams_is_not_one_stream, .needs = CAP_GATE | CAP_CUDA)
{
    void *per_thread = (void *)2;
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t busy = hold(NULL, &buffer);
    struct release idle = {hold(NULL, &buffer), per_thread};
    uint32_t *flag = memory_alloc(2 * sizeof(*flag), MEMORY_DEVICE);
    expect_zero(tools->copy(flag, (uint32_t[]){0, 1}, 2 * sizeof(*flag)));
    void *opener = NULL;
    expect_zero(kit->stream_create(&opener));

    expect_zero(kit->launch_wait(per_thread, flag));
    expect_ok(ipc_handle_release_async(&busy, per_thread));
    thread_join(thread_start(release_on_stream, &idle));
    eventually(stats().releases_pending < 2);
    expect_eq(stats().mappings_in_use, 1);
    expect_zero(kit->copy_async(flag, flag + 1, sizeof(*flag), opener));
    eventually(stats().mappings_in_use == 0);
    expect_zero(kit->stream_destroy(opener));
}

TEST(release_async_works_again_after_a_reset, .needs = CAP_STREAMS | CAP_RESET)
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (int round = 0; round < 2; round++) {
        ipccache_ref_t ref = hold(NULL, &buffer);
        expect_ok(ipc_handle_release_async(&ref, NULL));
        eventually(stats().mappings_in_use == 0);
        expect_ok(ipccache_trim());
        expect_zero(kit->reset());
    }
}

TEST(a_capturing_stream_is_refused_and_the_ref_stays_held, .needs = CAP_STREAMS | CAP_CAPTURE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    struct shared plain = share_kind(owner, BLOCK, MEMORY_PLAIN);
    struct shared host = share_kind(owner, BLOCK, MEMORY_HOST);
    const ipccache_desc_t *descs[] = {&buffer.desc, &plain.desc, &host.desc};
    void *locals[] = {memory_alloc(BLOCK, MEMORY_DEVICE), memory_alloc(BLOCK, MEMORY_PLAIN)};
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));

    expect_zero(kit->capture_begin(stream));
    expect_status(ipc_handle_release_async(&ref, stream), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("captur");
    for (size_t i = 0; i < COUNT_OF(descs) * COUNT_OF(locals); i++) {
        const ipccache_desc_t *desc = descs[i / COUNT_OF(locals)];
        void *local = locals[i % COUNT_OF(locals)];
        expect_status(ipccache_read(local, desc, 0, BLOCK, stream), IPCCACHE_ERR_UNSUPPORTED);
        expect_status(ipccache_write(desc, 0, local, BLOCK, stream), IPCCACHE_ERR_UNSUPPORTED);
    }
    /* A copy with no stream goes on beside the capture. */
    expect_ok(ipccache_read(locals[0], &buffer.desc, 0, BLOCK, IPCCACHE_SYNC));
    expect_zero(kit->capture_end(stream));

    expect_eq(stats().mappings_in_use, 1);
    expect_contents(ref.ptr, &buffer);
    expect_contents(locals[0], &buffer);
    let_go(NULL, ref);
    expect_zero(kit->stream_destroy(stream));
}

TEST(waiting_for_a_release_breaks_no_capture, .needs = CAP_GATE | CAP_CAPTURE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *busy = NULL;
    void *captured = NULL;
    expect_zero(kit->stream_create(&busy));
    expect_zero(kit->stream_create(&captured));
    expect_zero(kit->launch_spin(busy, 20));
    expect_zero(kit->capture_begin(captured));
    expect_ok(ipc_handle_release_async(&ref, busy));
    eventually(stats().mappings_in_use == 0);
    expect_zero(kit->capture_end(captured));
    expect_zero(kit->stream_destroy(busy));
    expect_zero(kit->stream_destroy(captured));
}
