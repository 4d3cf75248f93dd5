/* Where a vendor has contexts: the program's own, and the library's helper for closing. */
#include "harness/test.h"

static void find_no_context(void *arg)
{
    const struct shared *buffer = arg;
    ipccache_ref_t ref;
    void *ptr;
    expect_ok(ipc_handle_acquire(&ref, &buffer->desc, 0));
    let_go(NULL, ref);
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_NO_BACKEND);
    expect_error("context");
    expect_status(ipc_handle_open(&ptr, buffer->handle), IPCCACHE_ERR_NO_BACKEND);
}

TEST(the_current_device_needs_a_current_context_and_an_ordinal_does_not, .needs = CAP_CONTEXTS)
{
    struct shared buffer = share(peer_start(), BLOCK);
    thread_join(thread_start_bare(find_no_context, &buffer));
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_second_context_opens_once_the_firsts_mappings_of_that_owner_are_idle, .needs = CAP_CONTEXTS)
{
    struct shared unrelated = share(peer_start(), BLOCK);
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    touch(NULL, &unrelated);
    touch(NULL, &buffers[0]);
    ipccache_ref_t ref = hold(NULL, &buffers[1]);
    expect_zero(kit->context_create());
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_BUSY);
    expect_error("context");
    let_go(NULL, ref);
    touch(NULL, &buffers[0]);
    expect_eq(stats().mappings, 2);
    expect_ok(ipccache_trim());
    expect_zero(kit->context_destroy());
    touch(NULL, &buffers[0]);
}

TEST(a_context_destroyed_without_a_trim_takes_its_mappings_along, .needs = CAP_CONTEXTS)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    for (int round = 0; round < 2; round++) {
        expect_zero(kit->context_create());
        touch_handle(NULL, &buffer);
        expect_zero(kit->context_destroy());
    }
    touch_handle(NULL, &buffer);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_eq(stats().driver_opens, 3);
    expect_eq(stats().driver_closes, 1);
}

static void close_in_the_background(struct peer *owner)
{
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
}

TEST(the_helper_context_is_made_on_demand_and_goes_when_idle, .needs = CAP_CONTEXTS | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    expect_ok(ipccache_trim());
    expect_zero(DRIVER(calls)("cuCtxCreate"));
    close_in_the_background(owner);
    expect_eq(DRIVER(calls)("cuCtxCreate"), 1);
    eventually(DRIVER(count)(DOUBLE_CONTEXTS) == 0);
}

TEST(with_no_room_for_a_helper_context_mappings_still_close_with_one_warning,
     .needs = CAP_CONTEXTS | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    memory_alloc(memory_available() - 32 * MIB, MEMORY_DEVICE);
    for (int round = 0; round < 3; round++)
        close_in_the_background(owner);
    expect_eq(stats().driver_closes, 3);
    expect_eq(count_occurrences(peer_output(NULL), "\n"), 1);
    expect_text(peer_output(NULL), "IPCCACHE_CLOSE=manual");
}

TEST(a_helper_context_never_leaves_the_device_nearly_full, .needs = CAP_CONTEXTS | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    memory_alloc(memory_available() - 700 * MIB, MEMORY_DEVICE);
    close_in_the_background(owner);
    expect_zero(DRIVER(calls)("cuCtxCreate"));
    expect_text(peer_output(NULL), "nearly full");
}

TEST(a_close_that_a_spoilt_context_refuses_is_reported_until_it_works,
     .needs = CAP_CONTEXTS | CAP_DOUBLE)
{
    enum {
        LAUNCH_FAILED = 719
    };
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    DRIVER(fail)(kit->close_call, 0, -1, LAUNCH_FAILED);
    char error[ERROR_SIZE];
    eventually(share_revoke(owner, &buffer, 20, error) == IPCCACHE_ERR_BUSY);
    expect_text(error, "refuses the close");
    expect_eq(stats().mappings, 1);
    expect_eq(stats().pinned_bytes, BLOCK);
    expect_text(ps_output(), "refuses the close");
    DRIVER(fail)(kit->close_call, 0, 0, 0);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats().pinned_bytes);
}
