/* Memory on a GPU that its holder cannot see, as when each rank is given one GPU. */
#include "harness/test.h"

enum {
    NEEDS = CAP_CUDA | CAP_TWO_DEVICES
};

static struct peer *start_seeing(const char *devices)
{
    return peer_start(.env = {path_of("CUDA_VISIBLE_DEVICES=%s", devices).text});
}

/* A copy would not show it: the driver may copy from memory that the device cannot reach. */
static void expect_usable(ipccache_ref_t ref, const struct shared *buffer)
{
    if (kit_has(CAP_DOUBLE))
        expect(DRIVER(can_access)(0, ref.ptr));
    expect_contents(ref.ptr, buffer);
}

static void use_two_in_turn(void *arg)
{
    const struct shared *buffers = arg;
    for (int round = 0; round < 2; round++) {
        ipccache_ref_t first;
        ipccache_status_t status = ipc_handle_acquire(&first, &buffers[0].desc, 0);
        if (status == IPCCACHE_ERR_ACCESS && !kit_has(CAP_DOUBLE))
            return; /* the devices are not peers */
        expect_ok(status);
        expect_usable(first, &buffers[0]);
        ipccache_ref_t second = hold(NULL, &buffers[1]);
        let_go(NULL, first);
        expect_usable(second, &buffers[1]);
        let_go(NULL, second);
    }
}

static void is_accessible(enum memory_kind kind)
{
    struct shared buffers[] = {share_kind(NULL, BLOCK, kind), share_kind(NULL, BLOCK, kind)};
    struct peer *holder = start_seeing("1");
    peer_call(holder, use_two_in_turn, &buffers);
}

TEST(pool_memory_on_a_hidden_gpu_is_made_accessible, .needs = NEEDS | CAP_POOLS)
{
    is_accessible(MEMORY_POOL);
}

TEST(vmm_memory_on_a_hidden_gpu_is_made_accessible, .needs = NEEDS | CAP_VMM)
{
    is_accessible(MEMORY_VMM);
}

static void be_refused(void *buffer)
{
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_ACCESS);
    expect_error("which this process cannot see");
    expect_zero(stats().mappings);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(a_hidden_gpu_with_no_path_is_named_for_pool_and_vmm_memory, .needs = NEEDS | CAP_DOUBLE)
{
    struct shared buffers[] = {share_kind(NULL, BLOCK, MEMORY_POOL),
                               share_kind(NULL, BLOCK, MEMORY_VMM)};
    struct peer *holder = start_seeing("2");
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        peer_call(holder, be_refused, &buffers[i]);
}

static void use_from_a_peer(void *arg)
{
    const struct shared *buffer = arg;
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &buffer->desc, 1));
    expect(DRIVER(can_access)(1, ref.ptr) && !DRIVER(can_access)(0, ref.ptr));
    expect_ok(ipccache_peer_enable(1, 0));
    expect(DRIVER(can_access)(0, ref.ptr));
    expect_ok(ipccache_peer_disable(1, 0));
    expect(DRIVER(can_access)(1, ref.ptr) && !DRIVER(can_access)(0, ref.ptr));
    let_go(NULL, ref);
}

/* A query gives device 0 for that memory, which must not pass for its home. */
TEST(a_peer_is_given_access_to_memory_on_a_hidden_gpu, .needs = NEEDS | CAP_DOUBLE,
     .in.env = {"DOUBLE_PEERS=3"})
{
    struct shared buffers[] = {share_kind(NULL, BLOCK, MEMORY_POOL),
                               share_kind(NULL, BLOCK, MEMORY_VMM)};
    struct peer *holder = start_seeing("1,2");
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        peer_call(holder, use_from_a_peer, &buffers[i]);
}
