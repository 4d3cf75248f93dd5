/* An owner takes its memory back, with ipccache_revoke and ipccache_reclaim. */
#include "harness/test.h"

enum {
    SHORT_MS = 100
};

TEST(a_revoked_handle_that_cannot_open_names_the_revoke)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    void *ptr;
    if (kit_has(CAP_UNTRACKED)) {
        touch_handle(NULL, &buffer);
        return;
    }
    expect(ipc_handle_open(&ptr, buffer.handle) != IPCCACHE_SUCCESS);
    expect_error("freed or revoked");
}

TEST(after_a_revoke_no_holder_has_it_mapped_and_a_new_export_works)
{
    struct peer *holders[] = {peer_start(), peer_start()};
    struct shared old = share(NULL, BLOCK);
    struct shared other = share(NULL, BLOCK);
    touch(holders[0], &old);
    touch_handle(holders[1], &old);
    touch(holders[1], &other);
    expect_ok(ipccache_revoke((char *)old.ptr + MIB, 0, PATIENCE_MS));
    expect_eq(stats_of(holders[0]).mappings, 0);
    expect_eq(stats_of(holders[1]).mappings, 1);
    expect_eq(stats().exports, 1);

    struct shared new = old;
    share_again(NULL, &new);
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        touch(holders[i], &new);
        touch_handle(holders[i], &new);
        expect_status(acquire_status(holders[i], &old), IPCCACHE_ERR_STALE);
    }
}

TEST(a_revoke_covers_each_allocation_that_its_range_touches)
{
    struct peer *holder = peer_start();
    struct shared *buffers = share_many(NULL, 2, BLOCK);
    for (size_t i = 0; i < 2; i++)
        touch(holder, &buffers[i]);
    uintptr_t a = (uintptr_t)buffers[0].ptr;
    uintptr_t b = (uintptr_t)buffers[1].ptr;
    uintptr_t from = (a < b ? a : b) + BLOCK - 1;
    uintptr_t to = (a < b ? b : a) + 1;
    expect_ok(ipccache_revoke((void *)from, to - from, PATIENCE_MS));
    expect_zero(stats_of(holder).mappings);
    for (size_t i = 0; i < 2; i++)
        expect_status(acquire_status(holder, &buffers[i]), IPCCACHE_ERR_STALE);
}

TEST(a_revoke_waits_out_its_timeout_and_names_the_holder_that_is_busy)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(holder, &buffer);
    uint64_t started_ms = now_ms();
    expect(ipccache_revoke(buffer.ptr, 0, SHORT_MS) != IPCCACHE_SUCCESS);
    expect(now_ms() - started_ms >= SHORT_MS);
    expect_status(acquire_status(holder, &buffer), IPCCACHE_ERR_STALE);
    /* A holder that has not been scheduled yet counts as silent. */
    eventually(ipccache_revoke(buffer.ptr, 0, 0) == IPCCACHE_ERR_BUSY);
    expect_error(path_of("%d", peer_pid(holder)).text);
    expect_eq(stats_of(holder).mappings_in_use, 1);
    let_go(holder, ref);
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
    expect_zero(stats_of(holder).mappings);
}

TEST(a_revoke_names_the_holder_that_is_silent_and_succeeds_once_it_is_dead)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    touch(holder, &buffer);
    peer_stop(holder);
    expect_status(ipccache_revoke(buffer.ptr, 0, SHORT_MS), IPCCACHE_ERR_TIMEOUT);
    expect_error(path_of("%d", peer_pid(holder)).text);
    expect_status(ipccache_revoke(buffer.ptr, 0, 0), IPCCACHE_ERR_TIMEOUT);
    peer_kill(holder);
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
}

static void revoke_for_ever(void *arg)
{
    const struct shared *buffer = arg;
    expect_ok(ipccache_revoke(buffer->ptr, 0, -1));
}

TEST(a_revoke_with_no_timeout_returns_after_the_last_release)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    peer_begin(owner, revoke_for_ever, &buffer);
    eventually(acquire_status(NULL, &buffer) == IPCCACHE_ERR_STALE);
    sleep_ms(SHORT_MS);
    expect(!peer_done(owner));
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    peer_finish(owner);
    expect_zero(stats().mappings);
}

TEST(a_new_export_shares_the_mapping_that_a_failed_revoke_left)
{
    struct peer *owner = peer_start();
    struct shared old = share(owner, BLOCK);
    ipccache_ref_t old_ref = hold(NULL, &old);
    expect(share_revoke(owner, &old, 0, NULL) != IPCCACHE_SUCCESS);
    struct shared new = old;
    share_again(owner, &new);
    ipccache_ref_t new_ref = hold(NULL, &new);
    expect(new_ref.ptr == old_ref.ptr);
    expect_eq(stats().driver_opens, 1);
    let_go(NULL, old_ref);
    expect_ok(ipccache_trim());
    expect_contents(new_ref.ptr, &new);
    expect(share_revoke(owner, &new, SHORT_MS, NULL) != IPCCACHE_SUCCESS);
    let_go(NULL, new_ref);
    expect_ok(share_revoke(owner, &new, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

static void miss_unless_stale(void *arg)
{
    ipccache_status_t status = acquire_status(NULL, arg);
    if (status != IPCCACHE_SUCCESS)
        expect_status(status, IPCCACHE_ERR_STALE);
}

TEST(a_revoke_that_races_a_first_miss_leaves_nothing_mapped)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    for (unsigned long round = 0; round < test_rounds(200, 100000); round++) {
        share_again(NULL, &buffer);
        peer_begin(holder, miss_unless_stale, &buffer);
        for (volatile unsigned long spin = round % 50 * 2000; spin > 0; spin--)
            continue;
        expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
        peer_finish(holder);
        expect_zero(stats_of(holder).mappings);
    }
}

/* With manual closing, a rank that has its own answer must go on serving the other. */
static void revoke_and_serve(void *arg)
{
    revoke_for_ever(arg);
    eventually(ipccache_progress() == IPCCACHE_SUCCESS && stats().mappings == 0);
}

static void revoke_each_other(void)
{
    struct peer *other = peer_start();
    for (int round = 0; round < 10; round++) {
        struct shared mine = share(NULL, BLOCK);
        struct shared theirs = share(other, BLOCK);
        touch(NULL, &theirs);
        touch(other, &mine);
        peer_begin(other, revoke_and_serve, &theirs);
        revoke_and_serve(&mine);
        peer_finish(other);
    }
}

TEST(two_ranks_revoke_each_others_memory_at_once)
{
    revoke_each_other();
}

TEST(two_ranks_revoke_each_others_memory_with_manual_closing, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    revoke_each_other();
}

TEST(a_reclaim_waits_for_freed_memory_only)
{
    struct peer *holder = peer_start();
    struct shared *buffers = share_many(NULL, 3, BLOCK);
    ipccache_ref_t live = hold(holder, &buffers[0]);
    ipccache_ref_t late = hold(holder, &buffers[1]);
    touch(holder, &buffers[2]);
    share_free(NULL, &buffers[2]);
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    expect_eq(stats_of(holder).mappings, 2);

    share_free(NULL, &buffers[1]);
    expect(ipccache_reclaim(0) != IPCCACHE_SUCCESS);
    eventually(ipccache_reclaim(SHORT_MS) == IPCCACHE_ERR_BUSY);
    expect_error(path_of("%d", peer_pid(holder)).text);
    let_go(holder, late);
    expect_ok(ipccache_reclaim(-1));
    expect_eq(stats_of(holder).mappings, 1);
    let_go(holder, live);
}

TEST(a_stopped_holder_holds_up_neither_its_owner_nor_other_holders)
{
    enum {
        COUNT = 400 /* more notices than a socket takes */
    };
    struct peer *stopped = peer_start();
    struct peer *other = peer_start();
    struct shared *buffers = share_many(NULL, COUNT, SAMPLE);
    for (size_t i = 0; i < COUNT; i++)
        touch(stopped, &buffers[i]);
    peer_stop(stopped);
    for (size_t i = 0; i < COUNT; i++)
        expect_status(ipccache_revoke(buffers[i].ptr, 0, 0), IPCCACHE_ERR_TIMEOUT);

    struct shared fresh = share(NULL, BLOCK);
    touch(other, &fresh);
    expect_ok(ipccache_revoke(fresh.ptr, 0, PATIENCE_MS));
    peer_continue(stopped);
    eventually(stats_of(stopped).mappings == 0);
}

TEST(plain_memory_is_revoked_with_its_size, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, SAMPLE, MEMORY_PLAIN);
    expect_eq(stats_of(owner).exports, 1);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats_of(owner).exports);
    char byte;
    expect_status(ipccache_read(&byte, &buffer.desc, 0, 1, IPCCACHE_SYNC), IPCCACHE_ERR_STALE);
}

TEST(a_revoke_waits_for_memory_that_the_driver_once_failed_to_find, .needs = CAP_CUDA | CAP_DOUBLE)
{
    enum {
        OUT_OF_MEMORY = 2
    };
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(holder, &buffer);
    DRIVER(fail)("cuPointerGetAttribute", 0, 1, OUT_OF_MEMORY);
    eventually(stats().exports == 0);
    expect(ipccache_revoke(buffer.ptr, 0, 0) != IPCCACHE_SUCCESS);
    let_go(holder, ref);
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
}
