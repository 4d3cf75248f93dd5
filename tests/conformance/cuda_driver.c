/* What only the CUDA driver does: resets, events, pools, and codes with two meanings. */
#include "driver/cu.h"
#include "harness/gate.h"
#include "harness/test.h"

TEST(a_context_that_was_reset_and_not_used_since_is_started_again, .needs = CAP_CUDA)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    expect_zero(cu.cuDevicePrimaryCtxReset(0));
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 2);
    expect_zero(stats().driver_closes);
}

TEST(a_handle_of_this_process_from_the_driver_itself_is_refused, .needs = CAP_CUDA)
{
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    void *ptr = NULL;
    expect_zero(tools->get(handle, memory_alloc(BLOCK, MEMORY_DEVICE)));
    expect_status(ipc_handle_open(&ptr, handle), IPCCACHE_ERR_INVALID);
    expect_error("ipc_handle_get");
    expect_eq(ipccache_last_driver_error(), CU_INVALID_CONTEXT);
}

static void release(void *ref)
{
    expect_ok(ipc_handle_release(ref));
}

static void release_in_a_host_function(enum memory_kind kind)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, kind);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *ptr = ref.ptr;
    expect_zero(cu.cuLaunchHostFunc(NULL, release, &ref));
    expect_zero(kit->stream_sync(NULL));
    eventually(stats().mappings == 0);
    unsigned long long id = 0;
    expect_eq(cu.cuPointerGetAttribute(&id, CU_POINTER_BUFFER_ID, ptr), CU_INVALID_VALUE);
}

TEST(a_pool_pointer_that_is_released_in_a_host_function_is_unmapped, .needs = CAP_CUDA | CAP_POOLS)
{
    release_in_a_host_function(MEMORY_POOL);
}

TEST(with_the_cache_off_a_release_in_a_host_function_unmaps, .needs = CAP_CUDA,
     .in.env = {"IPCCACHE_ENABLE=n"})
{
    release_in_a_host_function(MEMORY_DEVICE);
}

TEST(a_dead_owners_untracked_handle_is_unreachable, .needs = CAP_CUDA)
{
    struct peer *owner = peer_start(.env = {"IPCCACHE_TRACK=n"});
    struct shared buffer = share(owner, BLOCK);
    void *ptr = NULL;
    peer_kill(owner);
    expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_UNREACHABLE);
    expect_eq(ipccache_last_driver_error(), CU_INVALID_HANDLE);
}

TEST(a_release_whose_event_is_lost_in_a_reset_still_happens, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    DRIVER(fail)("cuEventQuery", 0, -1, CU_NOT_READY);
    expect_ok(ipc_handle_release_async(&ref, NULL));
    eventually(DRIVER(count)(DOUBLE_INJECTED) > 0);
    expect_eq(stats().releases_pending, 1);
    expect_zero(kit->reset());
    eventually(stats().releases_pending == 0);
}

TEST(a_release_fails_and_keeps_its_ref_if_the_streams_context_cannot_be_identified,
     .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    DRIVER(fail)("cuCtxGetId", 0, -1, CU_OUT_OF_MEMORY);
    expect_status(ipc_handle_release_async(&ref, stream), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("cuCtxGetId");
    expect_eq(ipccache_last_driver_error(), CU_OUT_OF_MEMORY);
    DRIVER(fail)("cuCtxGetId", 0, 0, 0);
    expect_eq(stats().mappings_in_use, 1);
    expect_ok(ipc_handle_release_async(&ref, stream));
    eventually(stats().mappings_in_use == 0);
}

TEST(an_acquire_gives_the_drivers_reason_if_its_context_cannot_be_identified,
     .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    const int devices[] = {IPCCACHE_CURRENT_DEVICE, 0};
    /* In the second round the library knows the primary context. */
    for (int round = 0; round < 2; round++) {
        DRIVER(fail)("cuCtxGetId", 0, -1, CU_OUT_OF_MEMORY);
        for (size_t i = 0; i < sizeof(devices) / sizeof(*devices); i++) {
            ipccache_ref_t ref;
            expect_status(ipc_handle_acquire(&ref, &buffer.desc, devices[i]),
                          IPCCACHE_ERR_NO_RESOURCES);
            expect_error("cuCtxGetId");
            expect_eq(ipccache_last_driver_error(), CU_OUT_OF_MEMORY);
        }
        DRIVER(fail)("cuCtxGetId", 0, 0, 0);
        touch(NULL, &buffer);
    }
    expect_eq(stats().driver_opens, 1);
}

TEST(with_no_event_to_be_had_a_read_waits_and_a_release_fails, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *local = memory_alloc(BLOCK, MEMORY_DEVICE);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    ipccache_ref_t ref = hold(NULL, &buffer);
    DRIVER(fail)("cuEventCreate", 0, -1, CU_OUT_OF_MEMORY);
    expect_status(ipc_handle_release_async(&ref, stream), IPCCACHE_ERR_NO_RESOURCES);
    let_go(NULL, ref);

    expect_zero(kit->launch_spin(stream, 50));
    expect_ok(ipccache_read(local, &buffer.desc, 0, BLOCK, stream));
    expect(!kit->stream_busy(stream));
    expect_zero(stats().mappings_in_use);
    expect_contents(local, &buffer);
    expect_zero(kit->stream_destroy(stream));
}

TEST(a_read_keeps_its_mapping_through_a_passing_failure_after_its_copy_is_queued,
     .needs = CAP_CUDA | CAP_DOUBLE | CAP_GATE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *local = memory_alloc(BLOCK, MEMORY_DEVICE);
    struct gate gate = gate_shut();
    /* The first call is the copy's. The next two are those of the event and of the wait. */
    DRIVER(fail)("cuStreamIsCapturing", 1, 2, CU_OUT_OF_MEMORY);
    expect_ok(ipccache_read(local, &buffer.desc, 0, BLOCK, gate.stream));
    expect_eq(DRIVER(count)(DOUBLE_INJECTED), 2);
    expect_eq(stats().mappings_in_use, 1);
    gate_open(&gate);
    gate_end(&gate);
    expect_contents(local, &buffer);
    eventually(stats().mappings_in_use == 0);
}

TEST(a_pool_that_refuses_a_pointer_is_imported_afresh, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared first = share_kind(owner, BLOCK, MEMORY_POOL);
    struct shared second = share_kind(owner, BLOCK, MEMORY_POOL);
    touch(NULL, &first);
    eventually(stats().mappings == 0);
    DRIVER(fail)("cuMemPoolImportPointer", 0, 1, CU_INVALID_VALUE);
    touch(NULL, &second);
    expect_eq(DRIVER(calls)("cuMemPoolImportFromShareableHandle"), 2);
    expect_eq(DRIVER(calls)("cuMemPoolDestroy"), 1);
}

TEST(a_larger_pool_allocation_over_one_still_in_use_is_busy, .needs = CAP_CUDA | CAP_POOLS)
{
    struct peer *owner = peer_start();
    struct shared small = share_kind(owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t ref = hold(NULL, &small);
    expect(share_revoke(owner, &small, 0, NULL) != IPCCACHE_SUCCESS);
    share_free(owner, &small);
    struct shared large = share_kind(owner, 3 * BLOCK, MEMORY_POOL);
    if (large.ptr != small.ptr)
        skip_test("the pool did not reuse the address");
    expect_status(acquire_status(NULL, &large), IPCCACHE_ERR_BUSY);
    let_go(NULL, ref);
    touch(NULL, &large);
}

TEST(peer_access_that_the_program_turned_on_stays_on, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *own = memory_alloc(BLOCK, MEMORY_DEVICE);
    cu_context home = NULL;
    expect_zero(cu.cuCtxGetCurrent(&home));
    expect_zero(tools->set_device(1));
    expect_zero(cu.cuCtxEnablePeerAccess(home, 0));
    expect_zero(tools->set_device(0));
    touch(NULL, &buffer);
    expect_ok(ipccache_peer_enable(0, 1));
    expect_ok(ipccache_peer_disable(0, 1));
    expect(DRIVER(can_access)(1, own));
}
