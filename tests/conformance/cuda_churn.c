/* What the CUDA back end keeps does not grow with the contexts and pools that come and go. */
#include "driver/cu.h"
#include "harness/test.h"

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    ROUNDS = 40
};

/* Disabling a pair asks the driver about the contexts of each link that is left. */
TEST(peer_links_of_contexts_that_were_reset_are_dropped, .needs = CUDA_DOUBLE | CAP_TWO_DEVICES)
{
    struct shared buffer = share(peer_start(), BLOCK);
    expect_ok(ipccache_peer_enable(0, 1));
    for (int round = 0; round < ROUNDS; round++) {
        touch(NULL, &buffer);
        expect_ok(ipccache_trim());
        expect_zero(kit->reset());
    }
    DRIVER(fail)("cuCtxGetId", 0, 0, 0); /* from now on the double counts it */
    expect_ok(ipccache_peer_disable(0, 1));
    expect_range(DRIVER(calls)("cuCtxGetId"), 1, ROUNDS / 2);
}

static void export_from_a_new_pool(void *desc)
{
    struct cu_pool_properties properties = {.type = CU_ALLOCATION_PINNED,
                                            .handle_types = CU_HANDLE_FD,
                                            .location = {CU_LOCATION_DEVICE, 0}};
    cu_pool pool = NULL;
    cu_ptr ptr = NULL;
    expect_zero(cu.cuMemPoolCreate(&pool, &properties));
    expect_zero(cu.cuMemAllocFromPoolAsync(&ptr, BLOCK, pool, NULL));
    expect_ok(ipc_handle_export(desc, ptr, BLOCK));
}

TEST(only_the_latest_unused_pools_of_an_owner_stay_imported, .needs = CUDA_DOUBLE | CAP_POOLS)
{
    struct peer *owner = peer_start();
    struct shared in_use = share_kind(owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t held = hold(NULL, &in_use);
    for (int round = 0; round < ROUNDS; round++) {
        ipccache_desc_t desc = {0};
        ipccache_ref_t ref;
        peer_call(owner, export_from_a_new_pool, &desc);
        expect_ok(ipc_handle_acquire(&ref, &desc, 0));
        let_go(NULL, ref);
    }
    expect_eq(DRIVER(count)(DOUBLE_IMPORTS), 16 + 1);
    expect_contents(held.ptr, &in_use);
    let_go(NULL, held);
    peer_kill(owner);
}
