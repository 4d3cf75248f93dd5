/* Read, write and copy: between any kinds of memory, each by its own route. */
#include "harness/gate.h"
#include "harness/test.h"

enum {
    OFFSET = 1001,
    LENGTH = 70 * KIB + 3, /* too long for a short copy */
    MARGIN = 64
};

enum route {
    VENDOR,
    MEMCPY,
    CMA
};

static bool is_host(enum memory_kind kind)
{
    return kind == MEMORY_HOST || kind == MEMORY_PLAIN || kind == MEMORY_PINNED ||
           !kit_has(CAP_GPU);
}

static bool is_plain(enum memory_kind kind)
{
    return kind == MEMORY_PLAIN || kind == MEMORY_PINNED;
}

static bool exists(enum memory_kind kind)
{
    static const unsigned needs[] = {[MEMORY_PINNED] = CAP_GPU,
                                     [MEMORY_MANAGED] = CAP_MANAGED,
                                     [MEMORY_POOL] = CAP_POOLS,
                                     [MEMORY_DEFAULT_POOL] = CAP_POOLS,
                                     [MEMORY_VMM] = CAP_VMM};
    return kit_has(needs[kind]);
}

static enum route mapped_route(enum memory_kind one, enum memory_kind other)
{
    return is_host(one) && is_host(other) ? MEMCPY : VENDOR;
}

/* Exactly one copy has been counted since `before`, and by that route. */
static void expect_route(const ipccache_stats_t *before, enum route route)
{
    ipccache_stats_t now = stats();
    expect_eq(now.copies_vendor - before->copies_vendor, route == VENDOR);
    expect_eq(now.copies_memcpy - before->copies_memcpy, route == MEMCPY);
    expect_eq(now.copies_cma - before->copies_cma, route == CMA);
    expect_eq(now.copies_gdr, before->copies_gdr);
}

static void finish(void *stream)
{
    if (stream != IPCCACHE_SYNC && kit_has(CAP_STREAMS))
        expect_zero(kit->stream_sync(stream));
}

/* A range of a seed's pattern, between two margins of the pattern of seed 0. */
struct range {
    char *ptr;
    size_t size;
    unsigned seed;
};

static void fill(void *arg)
{
    const struct range *range = arg;
    memory_fill(range->ptr - MARGIN, range->size + 2 * MARGIN, 0, 0);
    memory_fill(range->ptr, range->size, range->seed, 0);
}

static void check(void *arg)
{
    const struct range *range = arg;
    expect_pattern(range->ptr - MARGIN, MARGIN, 0, 0);
    expect_pattern(range->ptr, range->size, range->seed, 0);
    expect_pattern(range->ptr + range->size, MARGIN, 0, MARGIN + range->size);
}

/* A NULL owner is this process. */
static void in_owner(struct peer *owner, peer_fn *fn, struct range range)
{
    if (owner)
        peer_call(owner, fn, &range);
    else
        fn(&range);
}

static void read_and_write(struct peer *owner, const struct shared *remote, char *local,
                           size_t size, void *stream, enum route route)
{
    struct range here = {local + MARGIN + 1, size, 1};
    struct range there = {(char *)remote->ptr + OFFSET, size, 2};
    fill(&here);
    in_owner(owner, fill, there);
    ipccache_stats_t before = stats();
    expect_ok(ipccache_read(here.ptr, &remote->desc, OFFSET, size, stream));
    expect_route(&before, route);
    finish(stream);
    here.seed = there.seed;
    check(&here);

    here.seed = there.seed = 3;
    fill(&here);
    before = stats();
    expect_ok(ipccache_write(&remote->desc, OFFSET, here.ptr, size, stream));
    expect_route(&before, route);
    finish(stream);
    in_owner(owner, check, there);
}

static const enum memory_kind local_kinds[] = {MEMORY_DEVICE,      MEMORY_HOST,    MEMORY_PLAIN,
                                               MEMORY_PINNED,      MEMORY_MANAGED, MEMORY_VMM,
                                               MEMORY_DEFAULT_POOL};

/* No stream, the default stream, and one of the test's own where there are any. */
static size_t make_streams(void *streams[3])
{
    streams[0] = IPCCACHE_SYNC;
    streams[1] = NULL;
    if (!kit_has(CAP_STREAMS))
        return 2;
    expect_zero(kit->stream_create(&streams[2]));
    return 3;
}

static void end_streams(void *streams[3])
{
    eventually(stats().mappings_in_use == 0);
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_destroy(streams[2]));
}

static void copies_from_every_kind(struct peer *owner, enum memory_kind kind)
{
    struct shared remote = share_kind(owner, BLOCK, kind);
    void *streams[3];
    size_t stream_count = make_streams(streams);
    for (size_t i = 0; i < COUNT_OF(local_kinds); i++) {
        if (!exists(local_kinds[i]))
            continue;
        char *local = memory_alloc(BLOCK, local_kinds[i]);
        enum route route = owner && is_plain(kind) ? CMA : mapped_route(kind, local_kinds[i]);
        for (size_t j = 0; j < stream_count; j++)
            read_and_write(owner, &remote, local, LENGTH, streams[j], route);
    }
    end_streams(streams);
}

TEST(a_peers_device_memory_is_read_and_written_through_one_mapping)
{
    copies_from_every_kind(peer_start(), MEMORY_DEVICE);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_peers_vmm_memory_is_read_and_written, .needs = CAP_VMM)
{
    copies_from_every_kind(peer_start(), MEMORY_VMM);
}

TEST(a_peers_pool_memory_is_read_and_written, .needs = CAP_POOLS)
{
    copies_from_every_kind(peer_start(), MEMORY_POOL);
}

TEST(a_peers_host_memory_is_read_and_written_with_no_ptrace_right, .in.no_ptrace = true)
{
    copies_from_every_kind(peer_start(), MEMORY_HOST);
}

TEST(a_peers_plain_memory_is_read_and_written_by_cross_memory_attach)
{
    copies_from_every_kind(peer_start(), MEMORY_PLAIN);
}

TEST(a_peers_pinned_memory_is_read_and_written_by_cross_memory_attach, .needs = CAP_GPU)
{
    copies_from_every_kind(peer_start(), MEMORY_PINNED);
}

TEST(own_descriptors_are_read_and_written_in_place)
{
    copies_from_every_kind(NULL, MEMORY_DEVICE);
    copies_from_every_kind(NULL, MEMORY_PLAIN);
    expect_zero(stats().driver_opens);
}

TEST(a_long_copy_between_plain_and_device_memory_is_whole, .needs = CAP_GPU)
{
    struct peer *owner = peer_start();
    struct shared remote = share_kind(owner, 3 * BLOCK, MEMORY_PLAIN);
    read_and_write(owner, &remote, memory_alloc(3 * BLOCK, MEMORY_DEVICE), 2 * BLOCK + 5,
                   IPCCACHE_SYNC, CMA);
}

TEST(local_memory_of_any_two_kinds_is_copied)
{
    void *streams[3];
    size_t stream_count = make_streams(streams);
    char *memory[COUNT_OF(local_kinds)] = {NULL};
    for (size_t i = 0; i < COUNT_OF(local_kinds); i++)
        if (exists(local_kinds[i]))
            memory[i] = memory_alloc(BLOCK, local_kinds[i]);
    unsigned seed = 0;
    for (size_t i = 0; i < COUNT_OF(local_kinds); i++) {
        for (size_t j = 0; memory[i] && j < COUNT_OF(local_kinds); j++) {
            if (!memory[j])
                continue;
            struct range to = {memory[i] + OFFSET, LENGTH, ++seed};
            struct range from = {memory[j] + MIB, LENGTH, ++seed};
            void *stream = streams[(i + j) % stream_count];
            fill(&to);
            fill(&from);
            ipccache_stats_t before = stats();
            expect_ok(ipccache_copy(to.ptr, from.ptr, LENGTH, stream));
            expect_route(&before, mapped_route(local_kinds[i], local_kinds[j]));
            finish(stream);
            to.seed = from.seed;
            check(&to);
        }
    }
    end_streams(streams);
}

TEST(a_write_on_a_stream_comes_after_its_earlier_work, .needs = CAP_GATE)
{
    static const enum memory_kind kinds[] = {MEMORY_DEVICE, MEMORY_HOST, MEMORY_PLAIN};
    struct peer *owner = peer_start();
    char *device = memory_alloc(LENGTH, MEMORY_DEVICE);
    char *pinned = memory_alloc(LENGTH, MEMORY_PINNED);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    for (unsigned i = 0; i < COUNT_OF(kinds); i++) {
        struct shared remote = share_kind(owner, BLOCK, kinds[i]);
        struct range there = {(char *)remote.ptr + OFFSET, LENGTH, 1};
        in_owner(owner, fill, there);
        /* The miss comes first, or its time might hide a write that did not wait. */
        expect_ok(ipccache_read(pinned, &remote.desc, OFFSET, LENGTH, IPCCACHE_SYNC));
        there.seed = 10 + i;
        memory_fill(device, LENGTH, there.seed, 0);
        expect_zero(kit->launch_spin(stream, 30));
        expect_zero(kit->copy_async(pinned, device, LENGTH, stream));
        expect_ok(ipccache_write(&remote.desc, OFFSET, pinned, LENGTH, stream));
        finish(stream);
        in_owner(owner, check, there);
    }
    expect_zero(kit->stream_destroy(stream));
}

struct bare_read {
    const struct shared *remote;
    void *local, *again;
};

static void read_and_copy(void *arg)
{
    const struct bare_read *read = arg;
    expect_ok(ipccache_read(read->local, &read->remote->desc, 0, BLOCK, IPCCACHE_SYNC));
    expect_ok(ipccache_copy(read->again, read->local, BLOCK, IPCCACHE_SYNC));
    /* With host memory at this end too, nothing says which device to map for. */
    if (kit_has(CAP_CONTEXTS))
        expect_status(ipccache_read(read->again, &read->remote->desc, 0, 1, IPCCACHE_SYNC),
                      IPCCACHE_ERR_NO_BACKEND);
}

TEST(a_thread_with_no_context_can_read_and_copy)
{
    struct shared remote = share(peer_start(), BLOCK);
    struct bare_read read = {&remote, memory_alloc(BLOCK, MEMORY_DEVICE),
                             memory_alloc(BLOCK, MEMORY_PLAIN)};
    thread_join(thread_start_bare(read_and_copy, &read));
    expect_contents(read.again, &remote);
}

static void expect_both(ipccache_status_t status, void *local, const ipccache_desc_t *desc,
                        size_t offset, size_t size)
{
    expect_status(ipccache_read(local, desc, offset, size, IPCCACHE_SYNC), status);
    expect_status(ipccache_write(desc, offset, local, size, IPCCACHE_SYNC), status);
}

static void refuses_bad_copies(struct peer *owner, enum memory_kind kind)
{
    struct shared remote = share_kind(owner, SAMPLE, kind);
    char *local = memory_alloc(2 * SAMPLE, MEMORY_PLAIN);
    memory_fill(local, 2 * SAMPLE, 0, 0);
    expect_both(IPCCACHE_ERR_INVALID, NULL, &remote.desc, 0, 1);
    expect_both(IPCCACHE_ERR_INVALID, local, NULL, 0, 1);
    expect_both(IPCCACHE_ERR_INVALID, local, &(ipccache_desc_t){{0}}, 0, 1);
    expect_both(IPCCACHE_ERR_INVALID, local, &remote.desc, 0, SAMPLE + 1);
    expect_error("4096");
    expect_both(IPCCACHE_ERR_INVALID, local, &remote.desc, SAMPLE, 1);
    expect_both(IPCCACHE_ERR_INVALID, local, &remote.desc, SIZE_MAX, 2);
    expect_both(IPCCACHE_ERR_INVALID, local, &remote.desc, 2, SIZE_MAX);
    expect_both(IPCCACHE_SUCCESS, local, &remote.desc, SAMPLE, 0);
    expect_pattern(local, 2 * SAMPLE, 0, 0);
    expect_zero(stats().mappings_in_use);

    expect_ok(ipccache_read(local, &remote.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_contents(local, &remote);
    expect_ok(share_revoke(owner, &remote, PATIENCE_MS, NULL));
    expect_both(IPCCACHE_ERR_STALE, local, &remote.desc, 0, 1);
}

TEST(a_copy_beyond_the_range_or_after_a_revoke_moves_nothing)
{
    struct peer *owner = peer_start();
    refuses_bad_copies(owner, MEMORY_DEVICE);
    refuses_bad_copies(owner, MEMORY_PLAIN);
}

TEST(a_local_copy_refuses_null_and_overlapping_ranges)
{
    char *ptr = memory_alloc(SAMPLE, MEMORY_DEVICE);
    memory_fill(ptr, SAMPLE, 1, 0);
    expect_status(ipccache_copy(NULL, ptr, 1, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_copy(ptr, NULL, 1, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_copy(ptr, ptr + 99, 100, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_error("overlap");
    expect_status(ipccache_copy(ptr + 99, ptr, 100, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_copy(ptr + 1, ptr, SIZE_MAX, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    expect_ok(ipccache_copy(ptr, ptr, 0, IPCCACHE_SYNC));
    expect_pattern(ptr, SAMPLE, 1, 0);
    expect_ok(ipccache_copy(ptr, ptr + 100, 100, IPCCACHE_SYNC));
    expect_pattern(ptr, 100, 1, 100);
}

TEST(a_copy_does_not_ask_the_driver_about_the_librarys_own_mapping, .needs = CAP_CUDA | CAP_DOUBLE)
{
    static const char query[] = "cuPointerGetAttributes";
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_HOST);
    char bytes[SAMPLE];
    expect_ok(ipccache_read(bytes, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    long before = DRIVER(calls)(query);
    expect_ok(ipccache_read(bytes, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_ok(ipccache_write(&buffer.desc, 0, bytes, SAMPLE, IPCCACHE_SYNC));
    expect_eq(DRIVER(calls)(query) - before, 2); /* each about `bytes` */
}
