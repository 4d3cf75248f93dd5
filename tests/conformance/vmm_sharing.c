/* Ranges of VMM memory that overlap: each chunk is imported once, and counted once. */
#include "kits/hip.h"
#include "segment.h"

#include <stdatomic.h>
#include <stdlib.h>

static ipccache_desc_t export_chunks(struct segment segment, size_t from, size_t to)
{
    return export_bytes(segment, bytes(from), bytes(to));
}

/* The same ref, as if it started at the segment's first byte. */
static ipccache_ref_t from_start(ipccache_ref_t ref, size_t first_chunk)
{
    ref.ptr = (char *)ref.ptr - bytes(first_chunk);
    return ref;
}

static void expect_imports(long count)
{
    if (kit_has(CAP_DOUBLE))
        expect_eq(DRIVER(count)(DOUBLE_OPENS), count);
}

static void expect_mapped(size_t chunks)
{
    eventually(stats().mapped_bytes == bytes(chunks));
    if (kit_has(CAP_DOUBLE))
        eventually(DRIVER(count)(DOUBLE_MAPPINGS) == (long)chunks);
}

static struct segment filled(size_t chunks)
{
    struct segment segment = reserve(chunks, MEMORY_VMM);
    map(segment, 0, chunks, 1);
    return segment;
}

/* On a card: 1 to 200 MiB in 1.5 GiB. Doubles and simulators get an eighth of that. */
TEST(four_hundred_ranges_import_each_chunk_once, .needs = CAP_VMM, .alone = true)
{
    enum {
        RANGES = 400,
        MOST_CHUNKS = 768
    };
    bool on_card = !kit_has(CAP_DOUBLE) && !getenv("KFDSIM_DIR");
    size_t unit = (size_t)1 << (on_card ? 20 : 17);
    size_t chunks = 1536 * unit / VMM_CHUNK;
    struct segment segment = filled(chunks);
    bool covered[MOST_CHUNKS] = {0};
    size_t distinct = 0;
    const char *window = NULL;
    unsigned random = 1;
    for (int i = 0; i < RANGES; i++) {
        size_t size = (1 + (size_t)rand_r(&random) % 200) * unit;
        size_t from = (size_t)rand_r(&random) % ((bytes(chunks) - size) / unit + 1) * unit;
        if (i >= RANGES - 2) /* chance seldom covers the two ends */
            from = i % 2 ? 0 : bytes(chunks) - size;
        ipccache_ref_t ref = acquire(export_bytes(segment, from, from + size));
        window = window ? window : (char *)ref.ptr - from;
        expect(ref.ptr == window + from);
        for (size_t chunk = from / VMM_CHUNK; bytes(chunk) < from + size; chunk++) {
            distinct += !covered[chunk];
            if (!covered[chunk] || bytes(chunk) <= from)
                expect_pattern(window + bytes(chunk), SAMPLE, 1, bytes(chunk));
            covered[chunk] = true;
        }
        let_go(NULL, ref);
    }
    expect_eq(distinct, chunks);
    expect_imports((long)chunks);
    expect_eq(stats().mapped_bytes, bytes(chunks));
    expect_eq(stats().idle_bytes, bytes(chunks));
    /* As the GPU's total, the owner's exports and our mappings; as mapped and idle in their row. */
    expect_eq(count_occurrences(ps_output(), on_card ? " 1.50 GiB" : " 192 MiB"), 5);
    unmap(segment, 0, chunks);
    expect_mapped(0);
}

TEST(a_range_whose_chunks_are_all_mapped_needs_no_owner, .needs = CAP_VMM)
{
    struct segment segment = filled(4);
    let_go(NULL, acquire(export_chunks(segment, 0, 2)));
    let_go(NULL, acquire(export_chunks(segment, 2, 4)));
    ipccache_desc_t descs[] = {export_chunks(segment, 1, 4), export_chunks(segment, 1, 2)};
    peer_stop(segment.owner);
    for (size_t i = 0; i < COUNT_OF(descs); i++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_try_acquire(&ref, &descs[i], 0));
        expect_chunk(from_start(ref, 1), 1, 1);
        let_go(NULL, ref);
    }
    peer_continue(segment.owner);
    expect_imports(4);
    unmap(segment, 0, 4);
}

TEST(try_acquire_collects_only_the_missing_chunks, .needs = CAP_VMM)
{
    enum {
        CHUNKS = 80
    };
    struct segment segment = filled(CHUNKS);
    for (size_t first = 1; first < CHUNKS; first += 20)
        let_go(NULL, acquire(export_chunks(segment, first, first + 3)));
    ipccache_desc_t desc = export_chunks(segment, 0, CHUNKS);
    ipccache_ref_t ref;
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(&ref, &desc, 0)) != IPCCACHE_ERR_AGAIN);
    expect_ok(status);
    for (size_t chunk = 0; chunk < CHUNKS; chunk++)
        expect_chunk(ref, chunk, 1);
    expect_imports(CHUNKS);
    let_go(NULL, ref);
    unmap(segment, 0, CHUNKS);
}

TEST(a_chunk_is_idle_only_if_no_range_over_it_is_in_use, .needs = CAP_VMM)
{
    struct segment segment = filled(6);
    let_go(NULL, acquire(export_chunks(segment, 0, 6)));
    ipccache_ref_t refs[] = {acquire(export_chunks(segment, 1, 3)),
                             acquire(export_chunks(segment, 2, 4))};
    expect_eq(stats().idle_bytes, bytes(3));
    expect_ok(ipccache_trim());
    expect_mapped(3);
    expect_zero(stats().idle_bytes);
    let_go(NULL, refs[0]);
    expect_mapped(2);
    expect_chunk(from_start(refs[1], 2), 2, 1);
    let_go(NULL, refs[1]);
    expect_mapped(0);
    unmap(segment, 0, 6);
}

TEST(max_bytes_counts_a_shared_chunk_once, .needs = CAP_VMM, .in.env = {"IPCCACHE_MAX_BYTES=8M"})
{
    struct segment segment = filled(6);
    for (size_t to = 1; to <= 4; to++)
        let_go(NULL, acquire(export_chunks(segment, 0, to)));
    expect_zero(stats().evictions);
    let_go(NULL, acquire(export_chunks(segment, 4, 6)));
    eventually(stats().mapped_bytes <= bytes(4));
    expect(stats().evictions > 0);
    unmap(segment, 0, 6);
}

TEST(a_revoke_unmaps_its_chunks_from_every_range_over_them, .needs = CAP_VMM)
{
    struct segment segment = filled(5);
    ipccache_ref_t low = acquire(export_chunks(segment, 0, 3));
    let_go(NULL, acquire(export_chunks(segment, 0, 2)));
    let_go(NULL, acquire(export_chunks(segment, 1, 4)));
    ipccache_ref_t high = acquire(export_chunks(segment, 2, 5));
    run(do_revoke_until_busy, (struct job){.segment = segment, .to = 2});
    let_go(NULL, low);
    run(do_revoke, (struct job){.segment = segment, .to = 2});
    expect_eq(stats().mapped_bytes, bytes(3));
    if (kit_has(CAP_DOUBLE))
        expect_eq(DRIVER(count)(DOUBLE_MAPPINGS), 3);
    expect_chunk(from_start(high, 2), 2, 1);
    let_go(NULL, high);
    unmap(segment, 0, 5);
}

TEST(freed_chunks_come_back_though_their_neighbours_stay, .needs = CAP_VMM, .alone = true)
{
    enum {
        FREED = 32
    };
    struct segment segment = filled(FREED + 2);
    ipccache_ref_t refs[] = {acquire(export_chunks(segment, 0, 1)),
                             acquire(export_chunks(segment, FREED + 1, FREED + 2))};
    ipccache_desc_t whole = export_chunks(segment, 0, FREED + 2);
    let_go(NULL, acquire(whole));
    /* Unless its owner frees the addresses, the real 7.2 keeps even a chunk that was not shared. */
    bool measurable = !kit_has(CAP_HIP) || kit_has(CAP_DOUBLE);
    size_t while_shared = memory_available();
    unmap(segment, 1, FREED + 1);
    expect_mapped(2);
    eventually(!measurable || memory_available() >= while_shared + bytes(FREED));

    /* The same addresses serve the chunks that follow them, on both sides, where that is safe. */
    map(segment, 1, FREED + 1, 2);
    ipccache_ref_t ref = acquire(export_chunks(segment, 0, FREED + 2));
    expect_eq(ref.ptr == refs[0].ptr, !kit_has(CAP_HIP) || hip_from(6, 4));
    for (size_t chunk = 0; chunk < FREED + 2; chunk++)
        expect_chunk(ref, chunk, chunk == 0 || chunk > FREED ? 1 : 2);
    expect_imports(2 * FREED + 2);
    expect(is_stale(whole));
    let_go(NULL, ref);
    let_go(NULL, refs[0]);
    let_go(NULL, refs[1]);
    unmap(segment, 0, FREED + 2);
}

TEST(a_chunk_that_is_swapped_under_a_range_in_use_shows_in_no_later_range, .needs = CAP_VMM)
{
    struct segment segment = filled(4);
    ipccache_ref_t old = acquire(export_chunks(segment, 0, 4));
    unmap(segment, 1, 2);
    map(segment, 1, 2, 2);
    const size_t ranges[][2] = {{1, 2}, {0, 2}, {1, 3}, {0, 3}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        ipccache_ref_t ref = acquire(export_chunks(segment, ranges[i][0], ranges[i][1]));
        for (size_t chunk = ranges[i][0]; chunk < ranges[i][1]; chunk++)
            expect_chunk(from_start(ref, ranges[i][0]), chunk, chunk == 1 ? 2 : 1);
        let_go(NULL, ref);
    }
    expect_imports(4 + 3);
    expect_chunk(old, 1, 1);
    let_go(NULL, old);
    expect_mapped(3);
    unmap(segment, 0, 4);
}

static void do_map_unequal(void *arg)
{
    const struct job *job = arg;
    for (size_t at = 0, size = bytes(1); at < bytes(6); at += size, size += bytes(1)) {
        expect_zero(kit->vmm_map(job->segment.base + at, size, MEMORY_VMM));
        memory_fill(job->segment.base + at, SAMPLE, 1, at);
    }
}

static void do_unmap_unequal(void *arg)
{
    const struct job *job = arg;
    for (size_t at = 0, size = bytes(1); at < bytes(6); at += size, size += bytes(1))
        expect_zero(kit->vmm_unmap(job->segment.base + at, size));
}

TEST(ranges_over_chunks_of_unequal_sizes_stay_right, .needs = CAP_VMM)
{
    struct segment segment = reserve(6, MEMORY_VMM);
    run(do_map_unequal, (struct job){.segment = segment});
    const size_t ranges[][2] = {{1, 3}, {0, 1}, {3, 6}, {1, 6}, {0, 6}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        ipccache_ref_t ref = acquire(export_chunks(segment, ranges[i][0], ranges[i][1]));
        expect_pattern(ref.ptr, SAMPLE, 1, bytes(ranges[i][0]));
        let_go(NULL, ref);
    }
    if (kit_has(CAP_CUDA))
        expect_imports(3);
    run(do_unmap_unequal, (struct job){.segment = segment});
    expect_mapped(0);
}

enum {
    RACERS = 4,
    RACE_CHUNKS = 12,
    RACE_WIDTH = 5
};

struct race {
    ipccache_desc_t descs[RACE_CHUNKS - RACE_WIDTH + 1];
    atomic_uint next;
    unsigned rounds;
};

static void race_through(void *arg)
{
    struct race *race = arg;
    for (unsigned turn; (turn = race->next++) < race->rounds * COUNT_OF(race->descs);) {
        size_t first = (size_t)turn * 3 % COUNT_OF(race->descs);
        ipccache_ref_t ref = acquire(race->descs[first]);
        for (size_t chunk = first; chunk < first + RACE_WIDTH; chunk += RACE_WIDTH - 1)
            expect_chunk(from_start(ref, first), chunk, 1);
        let_go(NULL, ref);
    }
}

static void race_over(struct segment segment, unsigned rounds)
{
    struct race race = {.rounds = rounds};
    for (size_t i = 0; i < COUNT_OF(race.descs); i++)
        race.descs[i] = export_chunks(segment, i, i + RACE_WIDTH);
    threads_run(RACERS, race_through, &race);
}

TEST(threads_that_miss_on_overlapping_ranges_share_their_imports, .needs = CAP_VMM)
{
    struct segment segment = filled(RACE_CHUNKS);
    race_over(segment, 1);
    expect_imports(RACE_CHUNKS);
    expect_mapped(RACE_CHUNKS);
    unmap(segment, 0, RACE_CHUNKS);
}

TEST(overlapping_ranges_open_beside_each_others_closes, .needs = CAP_VMM,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=1"})
{
    struct segment segment = filled(RACE_CHUNKS);
    race_over(segment, (unsigned)test_rounds(8, 500));
    expect_ok(ipccache_trim());
    expect_mapped(0);
    unmap(segment, 0, RACE_CHUNKS);
}

TEST(each_device_imports_a_chunk_for_itself, .needs = CAP_VMM | CAP_TWO_DEVICES | CAP_DOUBLE)
{
    struct segment segment = filled(3);
    for (int device = 0; device < 2; device++) {
        for (size_t first = 0; first < 2; first++) {
            ipccache_desc_t desc = export_chunks(segment, first, first + 2);
            ipccache_ref_t ref;
            expect_ok(ipc_handle_acquire(&ref, &desc, device));
            expect(DRIVER(can_access)(device, ref.ptr));
            let_go(NULL, ref);
        }
    }
    expect_imports(6);
    unmap(segment, 0, 3);
}

TEST(peer_access_follows_shared_chunks, .needs = CAP_VMM | CAP_TWO_DEVICES | CAP_DOUBLE)
{
    struct segment segment = filled(4);
    ipccache_ref_t refs[3] = {acquire(export_chunks(segment, 1, 2))};
    expect_ok(ipccache_peer_enable(0, 1));
    refs[1] = acquire(export_chunks(segment, 0, 3));
    for (size_t chunk = 0; chunk < 3; chunk++)
        expect(DRIVER(can_access)(1, (char *)refs[1].ptr + bytes(chunk)));
    expect_ok(ipccache_peer_disable(0, 1));
    refs[2] = acquire(export_chunks(segment, 0, 4));
    for (size_t chunk = 0; chunk < 4; chunk++)
        expect(!DRIVER(can_access)(1, (char *)refs[2].ptr + bytes(chunk)));
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        let_go(NULL, refs[i]);
    unmap(segment, 0, 4);
}

TEST(a_failed_open_takes_no_chunk_from_another_range, .needs = CAP_VMM | CAP_DOUBLE)
{
    struct segment segment = filled(4);
    ipccache_ref_t held = acquire(export_chunks(segment, 1, 2));
    ipccache_desc_t desc = export_chunks(segment, 0, 4);
    ipccache_ref_t ref;
    DRIVER(limit_mappings)(3);
    expect_status(ipc_handle_acquire(&ref, &desc, 0), IPCCACHE_ERR_NO_RESOURCES);
    DRIVER(limit_mappings)(-1);
    expect_chunk(from_start(held, 1), 1, 1);
    expect_mapped(1);
    ref = acquire(desc);
    expect_chunk(ref, 3, 1);
    expect_mapped(4);
    let_go(NULL, ref);
    let_go(NULL, held);
    unmap(segment, 0, 4);
}

TEST(a_chunk_that_will_not_unmap_serves_no_later_range, .needs = CAP_VMM | CAP_CUDA | CAP_DOUBLE)
{
    enum {
        LAUNCH_FAILED = 719
    };
    struct segment segment = filled(3);
    ipccache_ref_t held = acquire(export_chunks(segment, 2, 3));
    let_go(NULL, acquire(export_chunks(segment, 0, 3)));
    DRIVER(fail)("cuMemUnmap", 0, -1, LAUNCH_FAILED);
    expect_ok(ipccache_trim());
    expect_eq(stats().pinned_bytes, bytes(2));
    ipccache_ref_t ref = acquire(export_chunks(segment, 0, 2));
    DRIVER(fail)("cuMemUnmap", 0, 0, 0);
    eventually(stats().pinned_bytes == 0);
    expect_mapped(3);
    expect_chunk(ref, 0, 1);
    expect_chunk(from_start(held, 2), 2, 1);
    let_go(NULL, ref);
    let_go(NULL, held);
    unmap(segment, 0, 3);
}

static void acquire_and_fail(void *desc)
{
    ipccache_ref_t ref;
    expect(ipc_handle_acquire(&ref, desc, 0) != IPCCACHE_SUCCESS);
}

/* Chunk 0 is idle, and its range closes while an open of chunks `from` to 1 is in its window. */
static void fail_an_open_across_a_close(struct segment segment, size_t from)
{
    enum {
        UNKNOWN = 999
    };
    const char *import = "hipMemImportFromShareableHandle";
    let_go(NULL, acquire(export_chunks(segment, 0, 1)));
    ipccache_desc_t desc = export_chunks(segment, from, 2);
    DRIVER(fail)(import, 0, -1, UNKNOWN);
    DRIVER(hold)(import, true);
    pthread_t opener = thread_start(acquire_and_fail, &desc);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    expect_ok(ipccache_trim());
    DRIVER(hold)(import, false);
    thread_join(opener);
    expect_mapped(0);
}

TEST(a_failed_open_does_not_free_a_used_window_at_once, .needs = CAP_VMM | CAP_HIP | CAP_DOUBLE)
{
    if (hip_from(7, 3))
        skip_test("after 7.2 no window is kept");
    struct segment segment = filled(2);
    fail_an_open_across_a_close(segment, 1);
    expect_zero(DRIVER(calls)("hipMemAddressFree"));
    unmap(segment, 0, 2);
}

/* Only a close calls hipFree, which waits for the GPU. */
TEST(a_failed_open_leaves_a_used_chunk_to_a_close, .needs = CAP_VMM | CAP_HIP | CAP_DOUBLE)
{
    if (hip_from(7, 3))
        skip_test("after 7.2 a close and an undo make the same call");
    struct segment segment = filled(2);
    fail_an_open_across_a_close(segment, 0);
    expect_zero(DRIVER(calls)("hipMemUnmap"));
    expect_eq(DRIVER(calls)("hipFree"), 1);
    unmap(segment, 0, 2);
}

/* As PyTorch's expandable segments have. */
TEST(a_reservation_larger_than_the_card_is_mirrored_for_each_owner, .needs = CAP_VMM | CAP_CUDA)
{
    enum {
        OWNERS = 3,
        CHUNKS = 48 << 10 /* 96 GiB. A double has the addresses for only two of those. */
    };
    struct segment segments[OWNERS];
    for (size_t i = 0; i < OWNERS; i++) {
        segments[i] = reserve(CHUNKS, MEMORY_VMM);
        map(segments[i], 0, 2, 1 + (unsigned)i);
        let_go(NULL, acquire(export_chunks(segments[i], 0, 2)));
    }
    for (size_t i = 0; i < OWNERS; i++) {
        ipccache_ref_t ref = acquire(export_chunks(segments[i], 1, 2));
        expect_chunk(from_start(ref, 1), 1, 1 + (unsigned)i);
        let_go(NULL, ref);
    }
    expect_mapped((size_t)2 * OWNERS);
    for (size_t i = 0; i < OWNERS; i++)
        unmap(segments[i], 0, 2);
}

TEST(a_range_opens_where_its_owners_reservation_does_not_fit, .needs = CAP_VMM | CAP_DOUBLE)
{
    enum {
        OUT_OF_MEMORY = 2
    };
    struct segment segment = filled(4);
    DRIVER(fail)
    (kit_has(CAP_CUDA) ? "cuMemAddressReserve" : "hipMemAddressReserve", 0, 1, OUT_OF_MEMORY);
    const size_t ranges[][2] = {{1, 3}, {2, 3}, {0, 4}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        ipccache_ref_t ref = acquire(export_chunks(segment, ranges[i][0], ranges[i][1]));
        expect_chunk(from_start(ref, ranges[i][0]), 2, 1);
        let_go(NULL, ref);
    }
    expect_eq(DRIVER(count)(DOUBLE_INJECTED), 1);
    expect_zero(stats().evictions);
    expect_imports(2 + 4);
    unmap(segment, 0, 4);
}

static void do_count_creates(void *arg)
{
    *(long *)arg = DRIVER(calls)("cuMemCreate");
}

TEST(an_owners_spare_chunk_goes_once_nobody_asks, .needs = CAP_VMM | CAP_CUDA | CAP_DOUBLE)
{
    struct segment segment = filled(2);
    size_t available = memory_available();
    let_go(NULL, acquire(export_chunks(segment, 0, 2)));
    long creates = 0;
    for (uint64_t since = now_ms(); creates <= 2; keep_waiting(HERE, "a spare chunk", since))
        peer_call(segment.owner, do_count_creates, &creates);
    eventually(memory_available() == available);
    unmap(segment, 0, 2);
}
