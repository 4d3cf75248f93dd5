/* A driver that keeps a freed allocation for the next one, with its address and its id. */
#include "ze/raw.h"

#define REUSE RELEASE(2618), "DOUBLE_ZE_REUSE=1"

TEST(a_raw_freed_allocation_still_answers_and_is_given_out_again, ON_DOUBLE(REUSE))
{
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    memory_free(ptr);
    size_t size = 0;
    expect_zero(ze.zeMemGetAddressRange(CONTEXT, ptr, NULL, &size));
    expect_eq(size, BLOCK);
    expect(memory_alloc(BLOCK, MEMORY_DEVICE) == ptr);
}

static void expect_no_successor_shows(size_t size)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 3; round++) {
        struct shared old = share(owner, size);
        touch(NULL, &old);
        touch_handle(NULL, &old);
        share_free(owner, &old);
        struct shared next = share(owner, size);
        expect(next.ptr == old.ptr);
        expect_status(acquire_status(NULL, &old), IPCCACHE_ERR_STALE);
        void *ptr;
        expect(ipc_handle_open(&ptr, old.handle) != IPCCACHE_SUCCESS);
        touch(NULL, &next);
        touch_handle(NULL, &next);
        share_free(owner, &next);
        eventually(stats().mappings == 0);
    }
}

TEST(an_old_descriptor_does_not_show_the_allocation_that_reuses_its_memory, ON_DOUBLE(REUSE))
{
    expect_no_successor_shows(4 * BLOCK);
}

TEST(nor_does_that_of_a_small_allocation_outside_any_pool, ON_DOUBLE(REUSE))
{
    expect_no_successor_shows(SAMPLE);
}

TEST(the_end_of_a_freed_export_leaves_its_successors_fd_open, ON_DOUBLE(REUSE, HIGH_FDS))
{
    need_new_loader();
    struct peer *holder = peer_start();
    struct shared old = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(holder, &old);
    share_free(NULL, &old);
    struct shared next = share(NULL, BLOCK);
    let_go(holder, ref);
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    expect(fd_is_open(handle_fd(next.handle)));
}

TEST(the_free_of_a_pooled_allocation_ends_no_neighbours_export, ON_DOUBLE(REUSE, POOLS))
{
    struct shared *buffers = share_many(NULL, 2, SAMPLE);
    share_free(NULL, &buffers[0]);
    eventually(stats().exports == 1);
    touch(peer_start(), &buffers[1]);
}

TEST(memory_whose_free_cannot_be_seen_is_refused_with_the_remedy,
     ON_DOUBLE(REUSE, "DOUBLE_ZE_FREE_CALLBACK=0"))
{
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, memory_alloc(BLOCK, MEMORY_DEVICE), BLOCK),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("ExperimentalEnableDeviceAllocationCache=0");
    struct shared large = share(NULL, 258 * MIB);
    share_free(NULL, &large);
    eventually(stats().exports == 0);
}

TEST(an_export_fails_if_the_driver_refuses_the_callback_that_it_needs, ON_DOUBLE(REUSE))
{
    ipccache_desc_t desc;
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    DRIVER(fail)("zexMemFreeRegisterCallbackExt", 0, 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    expect_status(ipc_handle_export(&desc, ptr, BLOCK), IPCCACHE_ERR_NO_RESOURCES);
    expect_zero(stats().exports);
    expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
}

TEST(the_callback_is_left_to_the_program_where_polling_sees_the_free, ON_DOUBLE(RELEASE(2618)))
{
    (void)share(NULL, BLOCK);
    expect_zero(DRIVER(calls)("zexMemFreeRegisterCallbackExt"));
}
