/* The limits, the choice of what to evict, and evicting when the driver or the kernel refuses. */
#include "harness/test.h"
#include "kits/hip.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Gives 1 for a hit. */
static unsigned use(const struct shared *buffer)
{
    uint64_t before = stats().hits;
    expect_ok(acquire_status(NULL, buffer));
    return (unsigned)(stats().hits - before);
}

static unsigned pass_over(const struct shared *buffers, size_t count)
{
    unsigned hits = 0;
    for (size_t i = 0; i < count; i++)
        hits += use(&buffers[i]);
    return hits;
}

/* Closes after each step, so that no hit comes from an eviction that was still queued. */
static unsigned settled_pass_over(const struct shared *buffers, size_t count)
{
    unsigned hits = 0;
    for (size_t i = 0; i < count; i++) {
        hits += use(&buffers[i]);
        expect_ok(ipccache_progress());
    }
    expect_range(stats().mappings, 0, 100);
    return hits;
}

#define ROOM_FOR_100                                                                               \
    .needs = CAP_HOST, .in.env = {"IPCCACHE_MAX_MAPPINGS=100", "IPCCACHE_CLOSE=manual"}

TEST(a_loop_over_125_hits_70_percent_with_room_for_100, ROOM_FOR_100)
{
    struct shared *loop = share_many(peer_start(), 125, SAMPLE);
    unsigned hits = 0;
    for (int pass = 0; pass < 20; pass++)
        hits += settled_pass_over(loop, 125);
    expect_range(hits, 20 * 125 * 70 / 100, 20 * 100);
}

TEST(a_hot_50_hit_95_percent_among_four_cold_handles_each, ROOM_FOR_100)
{
    enum {
        COLD = 600,
        WARM_UP = 2,
        PASSES = 10
    };
    struct peer *owner = peer_start();
    struct shared *hot = share_many(owner, 50, SAMPLE);
    struct shared *cold = share_many(owner, COLD, SAMPLE);
    unsigned hits = 0;
    for (size_t i = 0; i < (WARM_UP + PASSES) * 50; i++) {
        if (i == WARM_UP * 50)
            hits = 0;
        hits += settled_pass_over(&hot[i % 50], 1);
        settled_pass_over(&cold[i * 4 % COLD], 4);
    }
    expect_range(hits, PASSES * 50 * 95 / 100, PASSES * 50);
}

TEST(a_new_working_set_is_learnt_within_five_passes, ROOM_FOR_100)
{
    struct peer *owner = peer_start();
    for (int set = 0; set < 3; set++) {
        struct shared *buffers = share_many(owner, 100, SAMPLE);
        for (int pass = 0; pass < 4; pass++)
            settled_pass_over(buffers, 100);
        expect_eq(settled_pass_over(buffers, 100), 100);
    }
}

TEST(mappings_in_use_exceed_the_limit_and_go_as_they_are_released,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=4"})
{
    enum {
        COUNT = 16
    };
    struct shared *buffers = share_many(peer_start(), COUNT, BLOCK);
    char *copies = memory_alloc(COUNT * SAMPLE, MEMORY_DEVICE);
    ipccache_ref_t refs[COUNT];
    void *stream = NULL;
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_create(&stream));
    if (kit_has(CAP_KERNELS))
        expect_zero(kit->launch_spin(stream, 100));
    for (size_t i = 0; i < COUNT; i++) {
        expect_ok(ipc_handle_acquire(&refs[i], &buffers[i].desc, 0));
        char *copy = copies + i * SAMPLE;
        expect_zero(stream ? kit->copy_async(copy, refs[i].ptr, SAMPLE, stream)
                           : tools->copy(copy, refs[i].ptr, SAMPLE));
    }
    expect_eq(stats().mappings_in_use, COUNT);
    if (stream) {
        expect_zero(kit->stream_sync(stream));
        expect_zero(kit->stream_destroy(stream));
    }
    for (size_t i = 0; i < COUNT; i++) {
        size_t held = COUNT - 1 - i;
        expect_pattern(copies + i * SAMPLE, SAMPLE, buffers[i].seed, 0);
        expect_contents(refs[i].ptr, &buffers[i]);
        let_go(NULL, refs[i]);
        eventually(stats().mappings == (held > 4 ? held : 4));
    }
    expect_eq(stats().evictions, COUNT - 4);
}

TEST(idle_mappings_are_evicted_to_stay_within_max_bytes, .in.env = {"IPCCACHE_MAX_BYTES=7 MiB"})
{
    struct peer *owner = peer_start();
    pass_over(share_many(owner, 8, BLOCK), 8);
    expect_eq(stats().evictions, 5);
    eventually(stats().mapped_bytes == 3 * BLOCK);

    struct shared too_large = share(owner, 4 * BLOCK);
    ipccache_ref_t ref = hold(NULL, &too_large);
    eventually(stats().mappings == 1);
    expect_contents(ref.ptr, &too_large);
    let_go(NULL, ref);
    eventually(stats().mappings == 0);
}

TEST(lowering_a_limit_evicts_what_is_already_cached, .needs = CAP_HOST)
{
    pass_over(share_many(peer_start(), 8, BLOCK), 8);
    expect_ok(ipccache_configure("MAX_MAPPINGS", "3"));
    eventually(stats().mappings == 3);
    expect_ok(ipccache_configure("MAX_BYTES", "0"));
    eventually(stats().mappings == 0);
}

static void meet_the_drivers_limit(void)
{
    enum {
        LIMIT = 50,
        COUNT = 120
    };
    struct shared *buffers = share_many(peer_start(), COUNT, BLOCK);
    DRIVER(limit_mappings)(LIMIT);
    for (size_t i = 0; i < COUNT; i++)
        (i % 2 ? touch : touch_handle)(NULL, &buffers[i]);
    ipccache_ref_t refs[LIMIT];
    for (size_t i = 0; i < LIMIT; i++)
        refs[i] = hold(NULL, &buffers[i]);

    long calls = DRIVER(calls)(kit->open_call);
    expect_status(acquire_status(NULL, &buffers[LIMIT]), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("50");
    expect_range(DRIVER(calls)(kit->open_call) - calls, 1, 3);
    for (size_t i = 0; i < LIMIT; i++) {
        expect_contents(refs[i].ptr, &buffers[i]);
        let_go(NULL, refs[i]);
    }
    touch(NULL, &buffers[LIMIT]);
}

TEST(a_refusal_by_the_driver_evicts_and_retries_then_gives_no_resources, .needs = CAP_DOUBLE)
{
    meet_the_drivers_limit();
}

TEST(a_refusal_by_the_driver_evicts_also_with_manual_closing, .needs = CAP_DOUBLE,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    meet_the_drivers_limit();
}

static void leave_a_handle_unexported(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(tools->get(buffer->handle, memory_alloc(BLOCK, MEMORY_DEVICE)));
}

TEST(a_bad_handle_does_not_empty_the_cache_each_time_it_is_tried)
{
    enum {
        COUNT = 20
    };
    struct peer *gone = peer_start();
    struct shared *buffers = share_many(peer_start(), COUNT, BLOCK);
    struct shared bad[3] = {share(gone, BLOCK)};
    /* With no known owner, only the driver can tell that this one is dead. */
    if (kit_has(CAP_RAW_IPC))
        peer_call(gone, leave_a_handle_unexported, &bad[0]);
    peer_exit(gone);
    memset(bad[1].handle, 0xff, IPCCACHE_HANDLE_SIZE);

    for (int round = 0; round < 4; round++) {
        unsigned hits = pass_over(buffers, COUNT);
        if (round >= 2)
            expect_eq(hits, COUNT);
        for (size_t i = 0; i < COUNT_OF(bad); i++) {
            void *ptr = NULL;
            expect(ipc_handle_open(&ptr, bad[i].handle) != IPCCACHE_SUCCESS);
        }
    }
}

/* Gives how many fds it took, up to `most`. */
static size_t open_files(int *fds, size_t most)
{
    size_t count = 0;
    while (count < most && (fds[count] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0)
        count++;
    return count;
}

static void close_files(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

static void expect_64_spare(void *unused)
{
    (void)unused;
    int fds[64];
    expect_eq(open_files(fds, 64), 64);
    close_files(fds, 64);
}

TEST(a_holder_maps_more_allocations_than_it_may_open_files)
{
    skip_on_hip(6, 1, "leaks a socket at each open");
    struct peer *holder = peer_start(.max_fds = 256);
    struct shared *buffers = share_many(NULL, 400, SAMPLE);
    for (size_t i = 0; i < 400; i++)
        touch(holder, &buffers[i]);
    peer_run(holder, expect_64_spare);
}

TEST(an_owner_at_the_fd_limit_names_it_and_leaves_64_spare, .needs = CAP_HOST, .in.max_fds = 256)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, SAMPLE);
    touch(holder, &buffer);
    struct shared last = share(NULL, SAMPLE);
    while (memory_try_alloc(SAMPLE, MEMORY_HOST))
        continue;
    void *ptr = NULL;
    expect_status(ipccache_host_alloc(&ptr, SAMPLE), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("ulimit -n");
    expect_64_spare(NULL);
    touch(holder, &last);
}

static void expect_refusal_for_fds(void *arg)
{
    expect_status(acquire_status(NULL, arg), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("ulimit -n");
}

TEST(a_holder_short_of_fds_drops_idle_owners_then_names_the_limit, .needs = CAP_HOST)
{
    enum {
        OWNERS = 20
    };
    struct peer *holder = peer_start(.env = {"IPCCACHE_TIMEOUT=inf"}, .max_fds = 64 + OWNERS - 4);
    struct shared buffers[OWNERS];
    for (size_t i = 0; i < OWNERS; i++) {
        buffers[i] = share(peer_start(), SAMPLE);
        touch(holder, &buffers[i]);
    }
    ipccache_ref_t refs[OWNERS];
    size_t held = 0;
    for (; held < OWNERS && acquire_status(holder, &buffers[held]) == IPCCACHE_SUCCESS; held++)
        refs[held] = hold(holder, &buffers[held]);
    expect_range(held, 1, OWNERS - 1);
    peer_call(holder, expect_refusal_for_fds, &buffers[held]);
    peer_run(holder, expect_64_spare);
    while (held > 0)
        let_go(holder, refs[--held]);
    touch(holder, &buffers[OWNERS - 1]);
}

TEST(a_miss_works_again_once_the_program_gives_fds_back, .needs = CAP_HOST, .in.max_fds = 256)
{
    struct shared *buffers = share_many(peer_start(), 3, SAMPLE);
    int fds[256];
    /* First with no link to the owner, then with one. */
    for (size_t i = 1; i < 3; i++) {
        ipccache_ref_t ref = {0};
        if (i == 2)
            ref = hold(NULL, &buffers[0]);
        size_t taken = open_files(fds, COUNT_OF(fds));
        expect_refusal_for_fds(&buffers[i]);
        close_files(fds, taken);
        touch(NULL, &buffers[i]);
        if (ref.ptr)
            let_go(NULL, ref);
    }
}
