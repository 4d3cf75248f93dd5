/* How an owner learns of a free: from the vendor's callback, or by polling. */
#include "harness/test.h"

static void expect_ended(const struct shared *buffer, size_t exports_left)
{
    expect_eq(stats().exports, exports_left);
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_STALE);
}

TEST(rocr_reports_a_free_before_it_returns, .needs = CAP_HIP)
{
    static const size_t sizes[] = {3, SAMPLE, BLOCK, 40 * MIB};
    struct peer *holder = peer_start();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct shared buffer = share(NULL, sizes[i]);
        touch(holder, &buffer);
        share_free(NULL, &buffer);
        expect_ended(&buffer, 0);
        eventually(stats_of(holder).mappings == 0);
    }
}

/* HIP keeps an allocation for as long as a command refers to it. */
TEST(the_free_of_memory_that_a_stream_has_just_used_is_noticed, .needs = CAP_STREAMS)
{
    void *stream;
    expect_zero(kit->stream_create(&stream));
    void *other = memory_alloc(BLOCK, MEMORY_DEVICE);
    struct shared buffer = share(NULL, BLOCK);
    expect_zero(kit->copy_async(other, buffer.ptr, BLOCK, stream));
    expect_zero(kit->copy_async(buffer.ptr, other, BLOCK, stream));
    if (!kit_has(CAP_HIP)) /* hipFree waits by itself */
        expect_zero(kit->stream_sync(stream));
    share_free(NULL, &buffer);
    eventually(stats().exports == 0);
    expect_zero(kit->stream_destroy(stream));
}

TEST(rocr_reports_the_free_of_a_small_allocation_and_not_of_its_neighbours, .needs = CAP_HIP)
{
    struct shared *buffers = share_many(NULL, 3, SAMPLE);
    share_free(NULL, &buffers[0]);
    expect_ended(&buffers[0], 2);
    share_free(NULL, &buffers[2]);
    expect_ended(&buffers[2], 1);
    touch(peer_start(), &buffers[1]);
}

TEST(rocr_reports_a_free_after_an_earlier_export_has_gone, .needs = CAP_HIP)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(holder, &buffer);
    expect(share_revoke(NULL, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    share_again(NULL, &buffer);
    let_go(holder, ref);
    eventually(stats_of(holder).mappings == 0);
    share_free(NULL, &buffer);
    expect_ended(&buffer, 0);
}

TEST(a_reset_ends_the_exports_of_its_device, .needs = CAP_RESET)
{
    void *ptr;
    ipccache_desc_t desc;
    expect_zero(tools->alloc(&ptr, BLOCK));
    expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
    expect_zero(kit->reset());
    eventually(stats().exports == 0);
}

TEST(memory_for_which_rocr_refuses_a_callback_is_polled, .needs = CAP_HIP | CAP_DOUBLE)
{
    enum {
        ROCR_OUT_OF_RESOURCES = 0x1008
    };
    DRIVER(fail)("hsa_amd_register_deallocation_callback", 0, -1, ROCR_OUT_OF_RESOURCES);
    struct shared buffer = share(NULL, BLOCK);
    expect_eq(DRIVER(count)(DOUBLE_INJECTED), 1);
    share_free(NULL, &buffer);
    eventually(stats().exports == 0);
}

/* The driver may keep the range query waiting for as long as a free waits for the GPU. */
TEST(an_owner_serves_its_holders_while_a_poll_waits_in_the_driver, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared chunk = share_kind(NULL, VMM_CHUNK, MEMORY_VMM);
    DRIVER(hold)("cuMemGetAddressRange", true);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    touch(peer_start(), &chunk);
    DRIVER(hold)("cuMemGetAddressRange", false);
}
