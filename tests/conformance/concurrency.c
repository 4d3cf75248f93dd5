/* Threads that miss, hit, release and end beside each other. */
#include "harness/test.h"

#include <stdatomic.h>

struct race {
    struct shared buffer;
    atomic_uint threads;
    atomic_bool over;
};

static void open_and_close(void *arg)
{
    struct race *race = arg;
    bool by_handle = race->threads++ % 2;
    for (unsigned long round = test_rounds(1000, 1000000); round > 0; round--) {
        ipccache_ref_t ref = {0};
        if (by_handle)
            expect_ok(ipc_handle_open(&ref.ptr, race->buffer.handle));
        else
            expect_ok(ipc_handle_acquire(&ref, &race->buffer.desc, 0));
        expect_pattern(ref.ptr, 16, race->buffer.seed, 0);
        expect_ok(by_handle ? ipc_handle_close(ref.ptr) : ipc_handle_release(&ref));
    }
}

TEST(an_open_that_races_the_last_close_stays_mapped, .in.env = {"IPCCACHE_ENABLE=n"})
{
    struct race race = {.buffer = share(peer_start(), BLOCK)};
    threads_run(2, open_and_close, &race);
    expect_zero(stats().mappings);
}

TEST(an_open_that_races_an_eviction_stays_mapped, .in.env = {"IPCCACHE_MAX_MAPPINGS=0"})
{
    struct race race = {.buffer = share(peer_start(), BLOCK)};
    threads_run(2, open_and_close, &race);
    eventually(stats().mappings == 0);
}

static void trim_until_over(void *arg)
{
    const struct race *race = arg;
    while (!race->over) {
        expect_ok(ipccache_trim());
        sched_yield();
    }
}

TEST(a_hit_that_races_a_trim_stays_mapped)
{
    struct race race = {.buffer = share(peer_start(), BLOCK)};
    pthread_t trimmer = thread_start(trim_until_over, &race);
    threads_run(2, open_and_close, &race);
    race.over = true;
    thread_join(trimmer);
}

static void touch_either_way(void *arg)
{
    struct race *race = arg;
    (race->threads++ % 2 ? touch : touch_handle)(NULL, &race->buffer);
}

TEST(sixteen_threads_that_miss_together_open_the_driver_once)
{
    struct peer *owner = peer_start();
    for (unsigned round = 1; round <= 5; round++) {
        struct race race = {.buffer = share(owner, BLOCK)};
        threads_run(16, touch_either_way, &race);
        expect_eq(stats().driver_opens, round);
        expect_eq(stats().hits + stats().misses, 16 * round);
    }
}

static void miss_or_fail(void *arg)
{
    struct race *race = arg;
    ipccache_ref_t ref;
    race->threads++;
    ipccache_status_t status = ipc_handle_acquire(&ref, &race->buffer.desc, 0);
    if (status == IPCCACHE_SUCCESS) {
        expect_contents(ref.ptr, &race->buffer);
        let_go(NULL, ref);
    } else {
        expect_status(status, IPCCACHE_ERR_DRIVER);
        expect_eq(ipccache_last_driver_error(), kit->open_failure);
    }
}

TEST(sixteen_threads_whose_first_open_fails_get_an_error_or_the_memory, .needs = CAP_DOUBLE)
{
    struct race race = {.buffer = share(peer_start(), BLOCK)};
    pthread_t threads[16];
    DRIVER(fail)(kit->open_call, 0, 1, kit->open_failure);
    DRIVER(hold)(kit->open_call, true);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = thread_start(miss_or_fail, &race);
    eventually(race.threads == COUNT_OF(threads) && DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    DRIVER(hold)(kit->open_call, false);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
    expect_eq(DRIVER(count)(DOUBLE_INJECTED), 1);
    touch(NULL, &race.buffer);
    expect_eq(DRIVER(count)(DOUBLE_OPENS), 1);
}

struct held {
    struct shared buffer;
    ipccache_ref_t ref;
    void *ptr;
};

static void take_both(void *arg)
{
    struct held *held = arg;
    held->ref = hold(NULL, &held->buffer);
    expect_ok(ipc_handle_open(&held->ptr, held->buffer.handle));
}

static void give_both(void *arg)
{
    struct held *held = arg;
    expect_ok(ipc_handle_release(&held->ref));
    expect_ok(ipc_handle_close(held->ptr));
    expect_status(ipc_handle_close(held->ptr), IPCCACHE_ERR_INVALID);
}

static void give_back_from_a_bare_thread(void)
{
    struct held held = {.buffer = share(peer_start(), BLOCK)};
    for (int round = 0; round < 3; round++) {
        take_both(&held);
        thread_join(thread_start_bare(give_both, &held));
        expect_zero(stats().mappings_in_use);
    }
}

TEST(a_thread_with_no_context_releases_and_closes)
{
    give_back_from_a_bare_thread();
    expect_eq(stats().driver_opens, 1);
}

TEST(a_thread_with_no_context_does_the_last_close, .in.env = {"IPCCACHE_ENABLE=n"})
{
    give_back_from_a_bare_thread();
    expect_eq(stats().driver_closes, 3);
}

TEST(what_a_thread_holds_outlasts_the_thread)
{
    struct held held = {.buffer = share(peer_start(), BLOCK)};
    thread_join(thread_start(take_both, &held));
    struct race later = {.buffer = held.buffer};
    threads_run(4, touch_either_way, &later);
    expect_ok(ipccache_trim());
    expect_contents(held.ptr, &held.buffer);
    give_both(&held);
    expect_ok(ipccache_trim());
    expect_zero(stats().mappings);
}

TEST(a_mapping_stays_cached_and_counted_after_its_threads_have_ended)
{
    struct peer *owner = peer_start();
    struct race race = {.buffer = share(owner, BLOCK)};
    for (int i = 0; i < 50; i++)
        threads_run(1, touch_either_way, &race);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().hits + stats().misses, 50);
    expect_ok(share_revoke(owner, &race.buffer, PATIENCE_MS, NULL));
}

static void use_the_library_late(void *arg)
{
    struct held *held = arg;
    give_both(held);
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &held->buffer.desc, 0));
    let_go(NULL, ref);
}

static void take_until_thread_exit(void *arg)
{
    take_both(arg);
    /* Made after the library's own key, so its destructor runs later. */
    pthread_key_t key;
    expect_zero(pthread_key_create(&key, use_the_library_late));
    expect_zero(pthread_setspecific(key, arg));
}

TEST(a_threads_destructors_may_still_use_the_library, .needs = CAP_HOST)
{
    struct held held = {.buffer = share(peer_start(), BLOCK)};
    thread_join(thread_start(take_until_thread_exit, &held));
    expect_zero(stats().mappings_in_use);
}

enum {
    RELAY = 64
};

struct relay {
    struct held held[RELAY];
    atomic_ulong taken, given;
    unsigned long rounds;
};

static void give_in_turn(void *arg)
{
    struct relay *relay = arg;
    for (; relay->given < relay->rounds; relay->given++) {
        eventually(relay->given < relay->taken);
        struct held *held = &relay->held[relay->given % RELAY];
        expect_pattern(held->ptr, 16, held->buffer.seed, 0);
        expect_ok(ipc_handle_close(held->ptr));
        expect_ok(ipc_handle_release(&held->ref));
    }
}

TEST(one_thread_gives_back_what_another_keeps_taking, .in.env = {"IPCCACHE_MAX_MAPPINGS=2"})
{
    static struct relay relay;
    struct shared *buffers = share_many(peer_start(), 3, BLOCK);
    relay.rounds = test_rounds(1000, 1000000);
    pthread_t giver = thread_start(give_in_turn, &relay);
    for (; relay.taken < relay.rounds; relay.taken++) {
        eventually(relay.taken - relay.given < RELAY);
        struct held *held = &relay.held[relay.taken % RELAY];
        held->buffer = buffers[relay.taken / RELAY % 3];
        take_both(held);
    }
    thread_join(giver);
    expect_zero(stats().mappings_in_use);
}

static void export_together(void *arg)
{
    struct race *race = arg;
    struct shared mine = race->buffer;
    share_again(NULL, &mine);
    touch(NULL, &mine);
}

TEST(threads_that_export_one_allocation_together_make_one_export)
{
    for (unsigned round = 1; round <= 5; round++) {
        struct race race = {.buffer = {.ptr = memory_alloc(BLOCK, MEMORY_DEVICE), .size = BLOCK}};
        memory_fill_ends(race.buffer.ptr, BLOCK, 0);
        threads_run(8, export_together, &race);
        expect_eq(stats().exports, round);
    }
}
