/* Closing on HIP: what it must not hold up, and what is reported when it fails. */
#include "harness/gate.h"
#include "harness/test.h"
#include "kits/hip.h"

/* ---- Launches beside a close ---- */

/* Nothing shows when a real runtime has begun to wait. A shorter head start only tests less. */
static void start_a_close(void)
{
    expect_ok(ipccache_configure("MAX_MAPPINGS", "0"));
    if (kit_has(CAP_DOUBLE))
        eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    else
        sleep_ms(300);
}

static void *cleared_flag(void)
{
    void *flag = memory_alloc(sizeof(uint32_t), MEMORY_DEVICE);
    expect_zero(tools->copy(flag, &(uint32_t){0}, sizeof(uint32_t)));
    return flag;
}

/* A barrier in the null stream would chain the second stream behind the first. */
TEST(a_close_puts_no_barrier_between_blocking_streams, .needs = CAP_HIP,
     .in.env = {GATE_BESIDE_CLOSE})
{
    if (!hip_from(6, 2))
        skip_test("before 6.2 every way to close holds some launch up");
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    void *flag = cleared_flag();
    void *streams[2];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        expect_zero(hip_api.hipStreamCreateWithFlags(&streams[i], 0));
    expect_zero(kit->launch_wait(streams[0], flag));
    start_a_close();
    expect_zero(kit->launch_set(streams[1], flag));
    eventually(stats().mappings == 0);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        expect_zero(kit->stream_destroy(streams[i]));
}

/* hipMemUnmap would wait for the null stream with its lock held. */
TEST(a_vmm_close_holds_up_no_launch_into_the_null_stream, .needs = CAP_HIP | CAP_VMM,
     .in.env = {GATE_BESIDE_CLOSE})
{
    struct shared buffer = share_kind(peer_start(), VMM_CHUNK, MEMORY_VMM);
    touch(NULL, &buffer);
    void *flag = cleared_flag();
    void *other = cleared_flag();
    expect_zero(kit->launch_wait(NULL, flag));
    start_a_close();
    expect_zero(kit->launch_set(NULL, other));
    expect_zero(tools->copy(flag, &(uint32_t){1}, sizeof(uint32_t)));
    eventually(stats().mappings == 0);
}

TEST(many_releases_wait_in_one_stream_without_blocking_their_caller, .needs = CAP_HIP)
{
    enum {
        RELEASES = 200
    };
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    struct gate gate = gate_shut();
    for (int i = 0; i < RELEASES; i++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &buffer.desc, 0));
        expect_ok(ipc_handle_release_async(&ref, gate.stream));
    }
    expect_eq(stats().releases_pending, RELEASES);
    gate_open(&gate);
    eventually(stats().mappings_in_use == 0);
    gate_end(&gate);
}

/* ---- After a GPU fault, every call of HIP 7 gives the fault's code ---- */

static void fault(bool on)
{
    DRIVER(fail)(NULL, 0, on ? -1 : 0, HIP_LAUNCH_FAILURE);
}

static bool revoke_blames_the_close(struct peer *owner, const struct shared *buffer)
{
    char error[ERROR_SIZE];
    ipccache_status_t status = share_revoke(owner, buffer, 10, error);
    expect(status != IPCCACHE_SUCCESS);
    if (status == IPCCACHE_ERR_BUSY)
        expect_text(error, "its driver refuses the close");
    return status == IPCCACHE_ERR_BUSY;
}

static void fail_to_close(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, kind);
    touch(NULL, &buffer);
    fault(true);
    eventually(revoke_blames_the_close(owner, &buffer));
    ipccache_stats_t now = stats();
    expect_eq(now.mappings, 1);
    expect_eq(now.pinned_bytes, BLOCK);
    expect_zero(now.idle_bytes + now.driver_closes);
    expect_text(ps_output(), "pinning");
    expect_text(ps_output(), "GPU-a3d0c0de00000000"); /* the double's UUID, as rocminfo has it */
    expect_text(ps_output(), "that it no longer uses: its driver refuses the close");
    expect_text(peer_output(NULL), "stay pinned");

    fault(false);
    expect_ok(ipccache_trim());
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(a_close_that_fails_is_reported_and_not_taken_for_done, .needs = CAP_HIP | CAP_DOUBLE)
{
    fail_to_close(MEMORY_DEVICE);
}

TEST(a_vmm_close_that_fails_is_reported_and_not_taken_for_done, .needs = CAP_HIP | CAP_DOUBLE)
{
    fail_to_close(MEMORY_VMM);
}

TEST(a_close_that_has_failed_is_tried_again_unasked, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    DRIVER(fail)(kit->close_call, 0, 3, HIP_UNKNOWN);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_eq(DRIVER(count)(DOUBLE_INJECTED), 3);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(memory_that_stays_pinned_can_be_mapped_again, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch_handle(NULL, &buffer);
    DRIVER(fail)(kit->close_call, 0, -1, HIP_UNKNOWN);
    expect_ok(ipccache_trim());
    touch_handle(NULL, &buffer);
    expect_eq(stats().mappings, 2);
    expect_eq(stats().pinned_bytes, BLOCK);
    DRIVER(fail)(kit->close_call, 0, 0, 0);
}

TEST(an_owners_gpu_fault_is_not_taken_for_a_free, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct peer *holder = peer_start();
    /* Without the callback it is polled. */
    DRIVER(fail)("hsa_amd_register_deallocation_callback", 0, 1, ROCR_OUT_OF_RESOURCES);
    struct shared buffer = share(NULL, BLOCK);
    void *other = memory_alloc(BLOCK, MEMORY_DEVICE);
    touch(holder, &buffer);
    fault(true);
    eventually(DRIVER(count)(DOUBLE_INJECTED) > 10); /* by polling */
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, buffer.ptr, BLOCK), IPCCACHE_ERR_DRIVER);
    expect_error("GPU fault");
    expect_status(ipc_handle_export(&desc, other, BLOCK), IPCCACHE_ERR_DRIVER);
    expect_eq(ipccache_last_driver_error(), HIP_LAUNCH_FAILURE);
    expect_status(ipccache_reclaim(0), IPCCACHE_ERR_DRIVER);
    expect_eq(stats().exports, 1);
    touch(holder, &buffer);
    expect_eq(stats_of(holder).driver_opens, 1);
    fault(false);
}

/* Before 7.2, HIP's release of a chunk that was never mapped gives nothing back. */
TEST(a_chunk_that_could_not_be_mapped_is_counted_until_it_has_been_given_back,
     .needs = CAP_HIP | CAP_DOUBLE)
{
    if (hip_from(7, 2))
        skip_test("HIP's own release does that");
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, VMM_CHUNK, MEMORY_VMM);
    DRIVER(limit_mappings)(0);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_RESOURCES);
    expect(stats().pinned_bytes >= VMM_CHUNK);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    DRIVER(limit_mappings)(-1);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_eq(DRIVER(count)(DOUBLE_CLOSES), DRIVER(count)(DOUBLE_OPENS));
}
