/* What waits for a stopped owner or a slow driver, and what goes on regardless. */
#include "harness/filter.h"
#include "harness/test.h"

#include <unistd.h>

static ipccache_status_t try_status(const struct shared *buffer)
{
    ipccache_ref_t ref;
    ipccache_status_t status = ipc_handle_try_acquire(&ref, &buffer->desc, IPCCACHE_CURRENT_DEVICE);
    if (status == IPCCACHE_SUCCESS) {
        expect_contents(ref.ptr, buffer);
        let_go(NULL, ref);
    }
    return status;
}

static void try_until_done(const struct shared *buffer)
{
    ipccache_status_t status;
    eventually((status = try_status(buffer)) != IPCCACHE_ERR_AGAIN);
    expect_ok(status);
}

TEST(hits_go_on_while_the_owner_is_stopped)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    touch_handle(NULL, &buffer);
    peer_stop(owner);
    touch(NULL, &buffer);
    touch_handle(NULL, &buffer);
    expect_ok(try_status(&buffer));
    expect_ok(ipccache_trim());
    peer_continue(owner);
}

TEST(a_self_contained_miss_does_not_wait_for_a_stopped_owner,
     .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, BLOCK);
    peer_stop(owner);
    touch(NULL, &buffers[0]);
    touch_handle(NULL, &buffers[1]);
    expect_ok(try_status(&buffers[2]));
    expect_zero(stats().mappings_untracked);
    peer_continue(owner);
    for (size_t i = 0; i < 3; i++)
        expect_ok(share_revoke(owner, &buffers[i], PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

TEST(a_miss_waits_once_a_stopped_owners_socket_is_full, .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES,
     .seconds = 300)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    peer_stop(owner);
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (long misses = 0; misses < 100000 && status == IPCCACHE_SUCCESS; misses++) {
        ipccache_ref_t ref; /* thousands of rounds, so none reads the memory */
        status = ipc_handle_try_acquire(&ref, &buffers[0].desc, IPCCACHE_CURRENT_DEVICE);
        if (status == IPCCACHE_SUCCESS)
            let_go(NULL, ref);
        expect_ok(ipccache_trim());
    }
    expect_status(status, IPCCACHE_ERR_AGAIN);
    expect_ok(ipccache_configure("TIMEOUT", "50ms"));
    expect_status(acquire_status(NULL, &buffers[1]), IPCCACHE_ERR_TIMEOUT);
    expect_error("owner");

    expect_ok(ipccache_configure("TIMEOUT", "inf"));
    peer_continue(owner);
    try_until_done(&buffers[0]);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

TEST(a_miss_that_needs_a_stopped_owner_times_out_and_works_later)
{
    struct peer *owner = peer_start();
    struct shared buffer =
        share_kind(owner, BLOCK, kit_has(CAP_UNTRACKED) ? MEMORY_HOST : MEMORY_DEVICE);
    peer_stop(owner);
    expect_ok(ipccache_configure("TIMEOUT", "100ms"));
    uint64_t started_ms = now_ms();
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_TIMEOUT);
    expect(now_ms() - started_ms >= 100);
    expect_error("IPCCACHE_TIMEOUT");

    expect_ok(ipccache_configure("TIMEOUT", "inf"));
    expect_status(try_status(&buffer), IPCCACHE_ERR_AGAIN);
    expect_status(try_status(&buffer), IPCCACHE_ERR_AGAIN);
    peer_continue(owner);
    try_until_done(&buffer);
    expect_eq(stats().driver_opens, 1);
}

static void miss_on_the_dying(void *arg)
{
    expect_status(acquire_status(NULL, arg), IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_miss_that_waits_ends_when_its_owner_dies, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_TIMEOUT=inf"})
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    struct shared other = share(peer_start(), BLOCK);
    peer_stop(owner);
    pthread_t waiter = thread_start(miss_on_the_dying, &buffer);
    eventually(count_fds("socket:") > 2); /* beyond the two peers' channels */
    touch(NULL, &other);
    expect_ok(ipccache_trim());
    peer_kill(owner);
    thread_join(waiter);
}

TEST(what_try_acquire_started_is_not_evicted_before_it_is_collected, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=1"})
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 8, BLOCK);
    peer_stop(owner);
    expect_status(try_status(&buffers[0]), IPCCACHE_ERR_AGAIN);
    peer_continue(owner);
    eventually(stats().driver_opens == 1);
    for (size_t i = 1; i < 8; i++)
        touch(NULL, &buffers[i]);
    peer_stop(owner);
    expect_ok(try_status(&buffers[0]));
    peer_continue(owner);
}

TEST(a_try_acquire_that_is_never_collected_does_not_pin_memory, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_stop(owner);
    expect_status(try_status(&buffer), IPCCACHE_ERR_AGAIN);
    peer_continue(owner);
    eventually(stats().mappings == 1);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(count_fds("memfd:ipccache") + count_maps("memfd:ipccache"));
    expect_status(try_status(&buffer), IPCCACHE_ERR_STALE);
}

TEST(a_slow_open_holds_up_no_hit_and_no_release, .needs = CAP_DOUBLE)
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    touch(NULL, &buffers[0]);
    DRIVER(hold)(kit->open_call, true);
    pthread_t opener = thread_start(touch_here, &buffers[1]);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    touch(NULL, &buffers[0]);
    thread_join(thread_start(touch_here, &buffers[0]));
    DRIVER(hold)(kit->open_call, false);
    thread_join(opener);
}

TEST(a_slow_close_holds_up_no_miss_and_no_release, .needs = CAP_DOUBLE,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=1"})
{
    struct shared *buffers = share_many(peer_start(), 6, BLOCK);
    DRIVER(hold)(kit->close_call, true);
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    for (size_t i = 2; i < 6; i++)
        touch(NULL, &buffers[i]);
    /* One of these is being closed. */
    for (size_t i = 0; i < 2; i++) {
        ipccache_status_t status = try_status(&buffers[i]);
        if (status != IPCCACHE_SUCCESS)
            expect_status(status, IPCCACHE_ERR_AGAIN);
    }
    DRIVER(hold)(kit->close_call, false);
    for (size_t i = 0; i < 6; i++)
        try_until_done(&buffers[i]);
    eventually(stats().mappings == 1);
}

TEST(an_open_cancels_an_eviction_that_is_still_queued,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=1", "IPCCACHE_CLOSE=manual"})
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    for (size_t i = 0; i < 4; i++)
        touch(NULL, &buffers[i % 2]);
    expect_eq(stats().driver_opens, 2);
    expect_ok(ipccache_progress());
    expect_eq(stats().mappings, 1);
}

enum {
    HITS_DONE = 42
};

static bool hit_both_ways(const struct shared *buffer)
{
    ipccache_ref_t ref;
    void *ptr = NULL;
    return ipc_handle_acquire(&ref, &buffer->desc, 0) == IPCCACHE_SUCCESS &&
           ipc_handle_release(&ref) == IPCCACHE_SUCCESS &&
           ipc_handle_open(&ptr, buffer->handle) == IPCCACHE_SUCCESS &&
           ipc_handle_close(ptr) == IPCCACHE_SUCCESS;
}

static void hit_with_system_calls_fatal(void *arg)
{
    static const unsigned allowed[] = {
#ifdef __SANITIZE_THREAD__ /* It maps memory for its trace as it goes. */
        SYS_mmap,
#endif
        SYS_exit_group,
    };
    bool good = hit_both_ways(arg);
    filter_calls(allowed, COUNT_OF(allowed), SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP);
    for (int i = 0; i < 1000; i++)
        good &= hit_both_ways(arg);
    syscall(SYS_exit_group, good ? HITS_DONE : 1);
}

TEST(a_hit_and_its_release_make_no_system_call)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    size_t files = scratch_count_files(scratch_path("ipccache").text);
    peer_begin(holder, hit_with_system_calls_fatal, &buffer);
    expect_eq(peer_wait_exit(holder), HITS_DONE);
    eventually(scratch_count_files(scratch_path("ipccache").text) == files); /* it left its own */
}
