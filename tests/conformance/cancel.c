/* Giving up a try_acquire. */
#include "harness/test.h"

#include <stdatomic.h>

#define PATIENT .needs = CAP_HOST, .in.env = {"IPCCACHE_TIMEOUT=inf"}

static void start(const struct shared *buffer)
{
    ipccache_ref_t ref;
    expect_status(ipc_handle_try_acquire(&ref, &buffer->desc, 0), IPCCACHE_ERR_AGAIN);
}

static void cancel(const struct shared *buffer)
{
    expect_ok(ipc_handle_cancel_acquire(&buffer->desc, 0));
}

static void collect(const struct shared *buffer)
{
    ipccache_ref_t ref;
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(&ref, &buffer->desc, 0)) != IPCCACHE_ERR_AGAIN);
    expect_ok(status);
    expect_contents(ref.ptr, buffer);
    let_go(NULL, ref);
}

/* Stops the owner, and leaves a request running for buffers[0] and one queued for buffers[1]. */
static struct shared *start_two(struct peer *owner)
{
    struct shared *buffers = share_many(owner, 2, BLOCK);
    peer_stop(owner);
    start(&buffers[0]);
    start(&buffers[1]);
    eventually(library_is_at_rest());
    return buffers;
}

static void finish_requests(struct peer *owner)
{
    peer_continue(owner);
    eventually(library_threads().opening == 0);
}

/* A result that waits for its caller is outside the limits. */
static void expect_evictable(const struct shared *other)
{
    expect_ok(ipccache_configure("MAX_MAPPINGS", "1"));
    ipccache_ref_t ref = hold(NULL, other);
    eventually(stats().mappings == 1);
    let_go(NULL, ref);
}

TEST(a_cancel_drops_a_queued_request_and_leaves_a_running_ones_result_idle, PATIENT)
{
    struct peer *owner = peer_start();
    struct shared *buffers = start_two(owner);
    cancel(&buffers[0]);
    cancel(&buffers[1]);
    finish_requests(owner);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().mappings, 1);
    expect_evictable(&buffers[1]);
}

TEST(a_cancel_lets_go_of_a_result_that_waits_for_its_caller, PATIENT)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    start(&buffers[0]);
    eventually(stats().mappings == 1 && library_threads().opening == 0);
    cancel(&buffers[0]);
    expect_evictable(&buffers[1]);
}

TEST(a_cancelled_request_holds_up_no_revoke, PATIENT)
{
    struct peer *owner = peer_start();
    struct shared *buffers = start_two(owner);
    cancel(&buffers[0]);
    cancel(&buffers[1]);
    peer_continue(owner);
    for (size_t i = 0; i < 2; i++)
        expect_ok(share_revoke(owner, &buffers[i], PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

TEST(a_try_after_a_cancel_makes_the_request_wanted_again, PATIENT)
{
    struct peer *owner = peer_start();
    struct shared *buffers = start_two(owner);
    expect_ok(ipccache_configure("MAX_MAPPINGS", "1"));
    for (size_t i = 0; i < 2; i++) {
        cancel(&buffers[i]);
        start(&buffers[i]);
    }
    finish_requests(owner);
    expect_eq(stats().mappings, 2);
    expect_zero(stats().evictions);
    collect(&buffers[1]);
    collect(&buffers[0]);
    expect_eq(stats().driver_opens, 2);
}

TEST(a_trim_of_an_owner_gives_up_its_requests_and_closes_their_results, PATIENT)
{
    struct peer *owner = peer_start();
    struct shared *buffers = start_two(owner);
    expect_ok(ipccache_trim_owner(share_owner(buffers), -1));
    finish_requests(owner);
    eventually(stats().mappings == 0);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_pool_that_a_request_imports_after_a_trim_of_its_owner_is_dropped,
     .needs = CAP_POOLS | CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    DRIVER(hold)(kit->pool_import_call, true);
    start(&buffer);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    expect_ok(ipccache_trim_owner(share_owner(&buffer), -1));
    DRIVER(hold)(kit->pool_import_call, false);
    eventually(library_threads().opening == 0);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

static atomic_bool collected;

static void start_and_cancel(void *buffer)
{
    while (!collected) {
        ipccache_ref_t ref;
        const ipccache_desc_t *desc = &((struct shared *)buffer)->desc;
        if (ipc_handle_try_acquire(&ref, desc, 0) == IPCCACHE_SUCCESS)
            let_go(NULL, ref);
        cancel(buffer);
        sleep_ms(1);
    }
}

static void collect_beside_cancels(enum memory_kind kind)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, kind);
    pthread_t other = thread_start(start_and_cancel, &buffer);
    for (unsigned long round = test_rounds(20, 1000); round > 0; round--) {
        collect(&buffer);
        expect_ok(ipccache_trim());
    }
    collected = true;
    thread_join(other);
}

TEST(a_thread_gets_host_memory_that_another_keeps_cancelling, .needs = CAP_HOST)
{
    collect_beside_cancels(MEMORY_HOST);
}

TEST(a_thread_gets_pool_memory_that_another_keeps_cancelling, .needs = CAP_POOLS)
{
    collect_beside_cancels(MEMORY_POOL);
}

TEST(a_cancel_with_nothing_to_cancel_changes_nothing)
{
    struct shared own = share(NULL, BLOCK);
    struct shared buffer = share(peer_start(), BLOCK);
    cancel(&own);
    cancel(&buffer);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_ok(ipc_handle_cancel_acquire(&buffer.desc, IPCCACHE_CURRENT_DEVICE));
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_cancel_refuses_a_bad_descriptor_or_device, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    expect_status(ipc_handle_cancel_acquire(NULL, 0), IPCCACHE_ERR_INVALID);
    expect_error("ipc_handle_cancel_acquire: desc is NULL");
    expect_status(ipc_handle_cancel_acquire(&buffer.desc, -2), IPCCACHE_ERR_INVALID);
    expect_error("device -2");
    buffer.desc.bytes[ipccache_desc_size(&buffer.desc) / 2] ^= 1;
    expect_status(ipc_handle_cancel_acquire(&buffer.desc, 0), IPCCACHE_ERR_INVALID);
    expect_error("damaged");
}
