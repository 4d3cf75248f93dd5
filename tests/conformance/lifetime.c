/* Memory comes back when its owner frees it or dies, and nothing in use is unmapped. */
#include "harness/test.h"
#include "kits/hip.h"

#include <unistd.h>

enum {
    ROUNDS = 20
};

static size_t percent_of_device(size_t percent)
{
    size_t whole = kit_has(CAP_GPU) ? memory_available() : (size_t)256 * MIB;
    return whole / 100 * percent / BLOCK * BLOCK;
}

/* Asks the kernel, so that the library gets no call to work in. */
static void await_no_host_mapping(void *unused)
{
    (void)unused;
    eventually(count_maps("memfd:ipccache") == 0);
}

TEST(freed_memory_comes_back_while_its_holder_sleeps, .alone = true)
{
    struct peer *holder = peer_start();
    stats_of(holder); /* it has started, and taken its own share of the device */
    size_t size = percent_of_device(25);
    size_t before = memory_available();
    for (int round = 0; round < ROUNDS; round++) {
        struct shared buffer = share(NULL, size);
        (round % 2 ? touch : touch_handle)(holder, &buffer);
        share_free(NULL, &buffer);
        if (kit_has(CAP_GPU))
            eventually(memory_available() > before - size / 2);
        else
            peer_run(holder, await_no_host_mapping);
    }
}

TEST(most_of_the_device_is_shared_again_and_again_after_a_revoke, .needs = CAP_GPU, .alone = true)
{
    struct peer *holder = peer_start();
    size_t size = percent_of_device(60);
    for (int round = 0; round < ROUNDS; round++) {
        struct shared buffer = share(NULL, size);
        touch(holder, &buffer);
        expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
        share_free(NULL, &buffer);
    }
}

TEST(a_failed_allocation_succeeds_after_a_reclaim, .needs = CAP_GPU, .alone = true)
{
    struct peer *holder = peer_start();
    struct shared buffer = {.size = percent_of_device(60), .kind = MEMORY_DEVICE};
    for (buffer.seed = 0; buffer.seed < ROUNDS; buffer.seed++) {
        /* A stopped holder makes sure that the first attempt fails. */
        bool pinned = buffer.seed == 1;
        buffer.ptr = memory_try_alloc(buffer.size, MEMORY_DEVICE);
        if (pinned) {
            expect(!buffer.ptr);
            peer_continue(holder);
        }
        if (!buffer.ptr) {
            expect_ok(ipccache_reclaim(PATIENCE_MS));
            buffer.ptr = memory_alloc(buffer.size, MEMORY_DEVICE);
        }
        memory_fill_ends(buffer.ptr, buffer.size, buffer.seed);
        share_again(NULL, &buffer);
        touch(holder, &buffer);
        if (buffer.seed == 0)
            peer_stop(holder);
        share_free(NULL, &buffer);
    }
}

TEST(a_killed_owners_memory_returns_to_the_device, .needs = CAP_GPU, .alone = true)
{
    size_t before = memory_available();
    size_t size = percent_of_device(5);
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 8, size);
    for (size_t i = 0; i < 8; i++)
        touch(NULL, &buffers[i]);
    expect(memory_available() < before - 7 * size);
    peer_kill(owner);
    eventually(memory_available() > before - size);
}

TEST(a_killed_owners_idle_mappings_go_and_the_one_in_use_stays)
{
    struct peer *owner = peer_start();
    struct shared used = share(owner, BLOCK);
    struct shared *idle = share_many(owner, 100, BLOCK);
    ipccache_ref_t ref = hold(NULL, &used);
    for (size_t i = 0; i < 100; i++)
        (i % 2 ? touch : touch_handle)(NULL, &idle[i]);
    expect_eq(stats().mappings, 101);

    peer_kill(owner);
    if (kit_has(CAP_DOUBLE))
        eventually(DRIVER(count)(DOUBLE_MAPPINGS) == 1);
    if (kit_has(CAP_HOST))
        eventually(count_maps("memfd:ipccache") == 1);
    eventually(stats().mappings == 1);
    expect_status(acquire_status(NULL, &used), IPCCACHE_ERR_UNREACHABLE);
    expect_ok(ipccache_trim());
    expect_contents(ref.ptr, &used);
    let_go(NULL, ref);
    eventually(stats().mappings == 0);
}

TEST(an_owners_exit_closes_its_mappings_and_no_others)
{
    struct peer *owners[] = {peer_start(), peer_start()};
    struct shared leaving = share(owners[0], BLOCK);
    struct shared staying = share(owners[1], BLOCK);
    touch(NULL, &leaving);
    touch(NULL, &staying);
    peer_exit(owners[0]);
    eventually(stats().mappings == 1);
    touch(NULL, &staying);
    expect_eq(stats().driver_opens, 2);
}

TEST(a_mapping_in_use_outlasts_a_free_and_goes_at_its_last_release)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    void *ptr = NULL;
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    share_free(owner, &buffer);
    eventually(acquire_status(NULL, &buffer) == IPCCACHE_ERR_STALE);
    let_go(NULL, ref);
    expect_ok(ipccache_trim());
    expect_contents(ptr, &buffer);
    expect_ok(ipc_handle_close(ptr));
    eventually(stats().mappings == 0);
}

static void fork_a_sleeper(void *unused)
{
    (void)unused;
    int ready[2];
    char byte = 0;
    expect_zero(pipe(ready));
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        expect_eq(write(ready[1], &byte, 1), 1);
        sleep_ms(4 * PATIENCE_MS); /* The runner ends it with the test. */
        _exit(0);
    }
    expect_eq(read(ready[0], &byte, 1), 1);
}

TEST(holders_notice_the_death_of_an_owner_whose_child_lives_on)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[0]);
    peer_run(owner, fork_a_sleeper);
    peer_kill(owner);
    eventually(stats().mappings == 0);
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_UNREACHABLE);
    expect_status(acquire_status(NULL, &buffers[1]), IPCCACHE_ERR_UNREACHABLE);
}

TEST(an_owner_notices_the_death_of_a_holder_whose_child_lives_on)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    hold(holder, &buffer);
    peer_run(holder, fork_a_sleeper);
    peer_kill(holder);
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
}

TEST(a_new_owner_sweeps_the_files_of_the_dead_and_spares_the_living)
{
    struct path directory = scratch_path("ipccache");
    struct peer *dead = peer_start();
    struct peer *stopped = peer_start();
    struct shared alive = share(stopped, BLOCK);
    size_t files_each = scratch_count_files(directory.text);
    peer_stop(stopped); /* or its own first sweep may come late, and do the work */
    share_many(dead, 10, BLOCK);
    peer_kill(dead);
    expect(scratch_count_files(directory.text) > files_each);

    share(NULL, BLOCK);
    eventually(scratch_count_files(directory.text) == 2 * files_each);
    peer_continue(stopped);
    touch_handle(NULL, &alive);
    expect_zero(stats().mappings_untracked);
}

TEST(files_and_fds_do_not_pile_up_in_a_long_life)
{
    skip_on_hip(6, 1, "leaks a socket at each open");
    struct path directory = scratch_path("ipccache");
    struct peer *owner = peer_start();
    struct shared first = share(owner, BLOCK);
    touch_handle(NULL, &first);
    size_t files = scratch_count_files(directory.text);
    unsigned sockets = count_fds("socket:");
    for (int round = 0; round < 50; round++) {
        struct shared buffer = share(owner, BLOCK);
        touch_handle(NULL, &buffer);
        share_free(owner, &buffer);
    }
    eventually(stats().mappings == 1);
    eventually(scratch_count_files(directory.text) == files);
    eventually(count_fds("socket:") <= sockets);
}

TEST(a_trim_closes_idle_mappings_before_it_returns_and_spares_those_in_use)
{
    struct shared *buffers = share_many(peer_start(), 4, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    for (size_t i = 1; i < 4; i++)
        touch(NULL, &buffers[i]);
    expect_ok(ipccache_trim());
    expect_eq(stats().mappings, 1);
    expect_eq(stats().driver_closes, 3);
    expect_contents(ref.ptr, &buffers[0]);
    let_go(NULL, ref);
    touch(NULL, &buffers[1]);
    expect_eq(stats().driver_opens, 5);
}

TEST(giving_back_succeeds_and_starts_nothing_when_nothing_was_shared)
{
    expect_ok(ipccache_trim());
    expect_ok(ipccache_progress());
    expect_ok(ipccache_reclaim(-1));
    expect_ok(ipccache_revoke(memory_alloc(BLOCK, MEMORY_DEVICE), 0, -1));
    expect_zero(library_threads().count);
    expect_zero(scratch_count_files(scratch_path("ipccache").text));
}

TEST(with_manual_closing_a_dead_mapping_waits_for_progress, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    expect_status(share_revoke(owner, &buffers[0], 200, NULL), IPCCACHE_ERR_TIMEOUT);
    expect_zero(stats().driver_closes);
    eventually(ipccache_progress() == IPCCACHE_SUCCESS && stats().driver_closes == 1);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_eq(stats().mappings, 1);
}
