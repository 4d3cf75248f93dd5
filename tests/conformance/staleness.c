/* A handle or descriptor yields its own allocation, whatever was at that address before. */
#include "harness/test.h"

#include <unistd.h>

enum {
    SMALL = 256 * KIB /* shares a driver block with its neighbours */
};

static void three_holders_follow_an_address(size_t size)
{
    struct peer *holders[] = {peer_start(), peer_start(), peer_start()};
    memory_alloc(size, MEMORY_DEVICE); /* keeps a small one's block alive */
    void *previous = NULL;
    unsigned repeats = 0;
    for (unsigned round = 0; round < 12; round++) {
        struct shared buffer = share(NULL, size);
        repeats += buffer.ptr == previous;
        for (size_t i = 0; i < COUNT_OF(holders); i++) {
            /* Descriptor only, handle only, or both in turn. */
            if (i != 0)
                touch_handle(holders[i], &buffer);
            if (i != 1)
                touch(holders[i], &buffer);
        }
        share_free(NULL, &buffer);
        previous = buffer.ptr;
    }
    if (repeats == 0)
        skip_test("the allocator never repeated an address");
}

TEST(three_holders_see_what_is_allocated_again_at_the_same_address)
{
    three_holders_follow_an_address(BLOCK);
}

TEST(three_holders_see_a_small_allocation_made_again, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    three_holders_follow_an_address(SMALL);
}

TEST(a_descriptor_goes_stale_when_its_memory_is_freed)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[0]);
    share_free(owner, &buffers[0]);
    share_free(owner, &buffers[1]);
    eventually(stats_of(owner).exports == 0);
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_STALE);
    expect_status(acquire_status(NULL, &buffers[1]), IPCCACHE_ERR_STALE);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_host_free_makes_descriptors_and_handles_stale_at_once, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 20; round++) {
        struct shared buffer = share(owner, BLOCK);
        touch(NULL, &buffer);
        touch_handle(NULL, &buffer);
        share_free(owner, &buffer);
        void *ptr;
        expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
        expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_STALE);
    }
}

TEST(an_export_at_a_reused_address_makes_the_old_descriptor_stale_at_once)
{
    struct peer *holder = peer_start();
    struct shared old = share(NULL, BLOCK);
    touch(holder, &old);
    share_free(NULL, &old);
    struct shared new = share(NULL, BLOCK);
    if (new.ptr != old.ptr)
        skip_test("the allocator did not repeat the address");
    expect_status(acquire_status(holder, &old), IPCCACHE_ERR_STALE);
    touch(holder, &new);
}

/* Frees two neighbours, and gives an allocation that covers both. */
static struct shared merge(struct peer *owner, const struct shared neighbours[2])
{
    share_free(owner, &neighbours[0]);
    share_free(owner, &neighbours[1]);
    struct shared both = share(owner, 2 * SMALL);
    if (kit_has(CAP_OVERLAP_REFUSED) && both.ptr != neighbours[0].ptr)
        skip_test("the allocator put the larger allocation elsewhere");
    return both;
}

static void open_over_idle_neighbours(void (*use)(struct peer *, const struct shared *))
{
    struct peer *owner = peer_start();
    struct shared *small = share_many(owner, 3, SMALL);
    for (size_t i = 0; i < 3; i++)
        use(NULL, &small[i]);
    struct shared both = merge(owner, small);
    use(NULL, &both);
    use(NULL, &small[2]);
}

TEST(an_allocation_over_two_freed_neighbours_opens)
{
    open_over_idle_neighbours(touch);
}

TEST(an_allocation_over_two_untracked_neighbours_opens, .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES,
     .in.env = {"IPCCACHE_TRACK=n", "IPCCACHE_IDLE_TIMEOUT=inf"})
{
    open_over_idle_neighbours(touch_handle);
}

TEST(an_allocation_over_a_neighbour_in_use_is_busy, .needs = CAP_OVERLAP_REFUSED)
{
    struct peer *owner = peer_start();
    struct shared *small = share_many(owner, 3, SMALL);
    touch(NULL, &small[0]);
    ipccache_ref_t ref = hold(NULL, &small[1]);
    struct shared both = merge(owner, small);
    expect_status(acquire_status(NULL, &both), IPCCACHE_ERR_BUSY);
    expect_error("in use");
    let_go(NULL, ref);
    touch(NULL, &both);
}

TEST(a_trim_cures_the_vendors_refusal_of_the_programs_own_open,
     .needs = CAP_OVERLAP_REFUSED | CAP_RAW_IPC, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct peer *owner = peer_start();
    struct shared *small = share_many(owner, 3, SMALL);
    touch(NULL, &small[0]);
    struct shared both = merge(owner, small);
    void *ptr = NULL;
    expect(tools->open(&ptr, both.handle) != 0);
    expect_ok(ipccache_trim());
    expect_zero(tools->open(&ptr, both.handle));
    expect_contents(ptr, &both);
    expect_zero(tools->close(ptr));
}

/* A double can pretend to have a pid, and then repeats its addresses and handles too. */
static struct peer *start_with_fixed_pid(void)
{
    /* Above any real pid, and this test's alone, since ROCr's socket is named after it. */
    if (kit_has(CAP_DOUBLE))
        return peer_start(.env = {path_of("DOUBLE_PID=%d", (1 << 22) + getpid()).text});
    return peer_start(.container = true);
}

static void restart_the_owner(void)
{
    if (!kit_has(CAP_DOUBLE) && !kit_has(CAP_EQUAL_PIDS))
        skip_test(kit_lack(CAP_EQUAL_PIDS, 0));
    struct peer *owner = start_with_fixed_pid();
    struct shared *old = share_many(owner, 2, BLOCK);
    touch(NULL, &old[0]);
    touch_handle(NULL, &old[0]);
    peer_kill(owner);
    /* Until the death has been read, what is mapped still hits, and so do equal handle bytes. */
    eventually(acquire_status(NULL, &old[0]) != IPCCACHE_SUCCESS);

    struct shared *new = share_many(start_with_fixed_pid(), 2, BLOCK);
    for (size_t i = 0; i < 2; i++) {
        touch_handle(NULL, &new[i]);
        touch(NULL, &new[i]);
    }
    for (size_t i = 0; i < 2; i++)
        expect_status(acquire_status(NULL, &old[i]), IPCCACHE_ERR_UNREACHABLE);
}

TEST(an_owner_restarted_with_the_same_pid_is_another_owner)
{
    restart_the_owner();
}

TEST(a_restarted_owner_is_another_while_the_old_mappings_wait_to_close,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    restart_the_owner();
}

TEST(an_owner_that_has_exited_is_unreachable_with_no_call_to_the_driver)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_exit(owner);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
    expect_error("owner");
    expect_zero(stats().driver_opens);
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(calls)(kit->open_call));
}

TEST(a_device_reset_gives_a_new_mapping_and_the_lost_one_is_not_closed, .needs = CAP_RESET)
{
    void (*const uses[])(struct peer *, const struct shared *) = {touch_handle, touch};
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    touch_handle(NULL, &buffer);
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        expect_zero(kit->reset());
        uses[i](NULL, &buffer);
        expect_eq(stats().driver_opens, i + 2);
        eventually(stats().mappings == 1);
    }
    expect_zero(stats().driver_closes);
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(calls)(kit->close_call));
}

TEST(a_mapping_lost_in_a_reset_does_not_hold_up_a_revoke, .needs = CAP_RESET)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    expect_zero(kit->reset());
    /* It may well get the lost mapping's address. */
    struct shared mine = share(NULL, BLOCK);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats().driver_closes);
    expect_contents(mine.ptr, &mine);
}

TEST(a_trim_before_a_reset_leaves_every_ordinal_usable, .needs = CAP_RESET)
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (int round = 0; round < 2; round++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &buffer.desc, 0));
        expect_contents(ref.ptr, &buffer);
        let_go(NULL, ref);
        expect_ok(ipccache_trim());
        expect_zero(kit->reset());
    }
    expect_eq(stats().driver_closes, 2);
}
