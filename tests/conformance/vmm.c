/* VMM memory: any range over any number of chunks maps contiguously, and follows its segment. */
#include "segment.h"

#include <stdlib.h>

static void ranges_map_contiguously(void)
{
    struct segment segment = reserve(3, MEMORY_VMM);
    map(segment, 0, 3, 1);
    const size_t ranges[][2] = {
        {0, bytes(3)},
        {bytes(1) - 1, bytes(2) + 1},
        {bytes(1), bytes(2)},
        {bytes(1) - 7, bytes(1)},
        {bytes(2) - 100, bytes(3)},
        {bytes(3) - 3, bytes(3)},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        size_t from = ranges[i][0];
        size_t to = ranges[i][1];
        ipccache_ref_t ref = acquire(export_bytes(segment, from, to));
        expect_eq(ref.size, to - from);
        /* One copy across each seam, cut to the range. */
        for (size_t seam = 0; seam <= bytes(3); seam += VMM_CHUNK) {
            size_t low = seam > from + SAMPLE ? seam - SAMPLE : from;
            size_t high = seam + SAMPLE < to ? seam + SAMPLE : to;
            if (low < high)
                expect_pattern((char *)ref.ptr + (low - from), high - low, 1, low);
        }
        let_go(NULL, ref);
    }
    unmap(segment, 0, 3);
}

TEST(any_range_over_vmm_chunks_maps_contiguously, .needs = CAP_VMM)
{
    ranges_map_contiguously();
}

TEST(vmm_chunks_need_no_ptrace_right_and_no_pidfd, .needs = CAP_VMM, .in.no_ptrace = true)
{
    ranges_map_contiguously();
}

TEST(a_repeated_vmm_export_is_a_hit, .needs = CAP_VMM)
{
    struct segment segment = reserve(4, MEMORY_VMM);
    map(segment, 0, 4, 1);
    for (int i = 0; i < 20; i++)
        let_go(NULL, acquire(export_bytes(segment, 0, bytes(4))));
    expect_eq(stats().misses, 1);
    expect_eq(stats().hits, 19);
    expect_eq(stats().mapped_bytes, bytes(4));
    expect_eq(stats_of(segment.owner).exports, 1);
    unmap(segment, 0, 4);
}

TEST(a_new_export_shows_a_swapped_vmm_chunk, .needs = CAP_VMM)
{
    struct segment segment = reserve(3, MEMORY_VMM);
    map(segment, 0, 3, 1);
    ipccache_desc_t old_desc = export_bytes(segment, 0, bytes(3));
    ipccache_ref_t old_ref = acquire(old_desc);
    unmap(segment, 1, 2);
    map(segment, 1, 2, 2);

    ipccache_ref_t new_ref = acquire(export_bytes(segment, 0, bytes(3)));
    for (size_t chunk = 0; chunk < 3; chunk++) {
        expect_chunk(new_ref, chunk, chunk == 1 ? 2 : 1);
        expect_chunk(old_ref, chunk, 1);
    }
    expect(is_stale(old_desc));
    let_go(NULL, old_ref);
    let_go(NULL, new_ref);
    eventually(stats().mappings == 1);
    unmap(segment, 0, 3);
}

TEST(a_revoke_waits_for_a_live_chunk_whose_neighbour_has_been_replaced, .needs = CAP_VMM)
{
    struct segment segment = reserve(3, MEMORY_VMM);
    map(segment, 0, 3, 1);
    ipccache_ref_t ref = acquire(export_bytes(segment, bytes(1), bytes(3)));
    unmap(segment, 2, 3);
    map(segment, 2, 3, 2);
    (void)export_bytes(segment, bytes(2), bytes(3)); /* so that the owner knows of the free */

    run(do_revoke, (struct job){.segment = segment, .from = 2, .to = 3});
    run(do_revoke_until_busy, (struct job){.segment = segment, .to = 2});
    let_go(NULL, ref);
    run(do_revoke, (struct job){.segment = segment, .to = 2});
    unmap(segment, 0, 3);
}

TEST(a_vmm_segment_that_grows_and_shrinks_stays_right, .needs = CAP_VMM)
{
    struct segment segment = reserve(4, MEMORY_VMM);
    map(segment, 0, 2, 1);
    ipccache_desc_t small = export_bytes(segment, 0, bytes(2));
    let_go(NULL, acquire(small));

    map(segment, 2, 4, 2);
    ipccache_desc_t large = export_bytes(segment, 0, bytes(4));
    ipccache_ref_t ref = acquire(large);
    expect_chunk(ref, 1, 1);
    expect_chunk(ref, 3, 2);
    let_go(NULL, ref);

    unmap(segment, 3, 4);
    eventually(stats().mapped_bytes < bytes(4));
    expect(is_stale(large));
    ref = acquire(small);
    expect_chunk(ref, 0, 1);
    expect_chunk(ref, 1, 1);
    let_go(NULL, ref);
    ref = acquire(export_bytes(segment, 0, bytes(3)));
    expect_chunk(ref, 2, 2);
    let_go(NULL, ref);
    unmap(segment, 0, 3);
}

TEST(freed_vmm_chunks_come_back_while_the_holder_sleeps, .needs = CAP_VMM, .alone = true)
{
    enum {
        CHUNKS = 32
    };
    struct segment segment = reserve(CHUNKS, MEMORY_VMM);
    map(segment, 0, CHUNKS, 0);
    let_go(NULL, acquire(export_bytes(segment, 0, bytes(CHUNKS))));
    size_t while_shared = memory_available();
    unmap(segment, 0, CHUNKS);
    if (kit_has(CAP_HIP)) /* 7.2 keeps even an unshared chunk for as long as its addresses. */
        run(do_unreserve, (struct job){.segment = segment});
    eventually(memory_available() >= while_shared + bytes(CHUNKS));
}

TEST(a_read_and_a_write_cross_from_one_chunk_into_the_next, .needs = CAP_VMM)
{
    struct segment segment = reserve(2, MEMORY_VMM);
    map(segment, 0, 2, 1);
    ipccache_desc_t desc = export_bytes(segment, 0, bytes(2));
    size_t at = bytes(1) - SAMPLE;
    size_t size = (size_t)2 * SAMPLE;
    const enum memory_kind kinds[] = {MEMORY_DEVICE, MEMORY_PLAIN};
    for (unsigned i = 0; i < COUNT_OF(kinds); i++) {
        char *local = memory_alloc(size, kinds[i]);
        expect_ok(ipccache_read(local, &desc, at, size, IPCCACHE_SYNC));
        expect_pattern(local, size, 1 + i, at);
        memory_fill(local, size, 2 + i, at);
        expect_ok(ipccache_write(&desc, at, local, size, IPCCACHE_SYNC));
    }
    ipccache_ref_t ref = acquire(desc);
    expect_pattern((char *)ref.ptr + at, SAMPLE, 3, at);
    expect_pattern((char *)ref.ptr + bytes(1), SAMPLE, 3, bytes(1));
    let_go(NULL, ref);
    unmap(segment, 0, 2);
}

TEST(a_vmm_range_with_a_hole_or_a_private_chunk_is_refused, .needs = CAP_VMM)
{
    struct segment segment = reserve(3, MEMORY_VMM);
    map(segment, 0, 1, 1);
    map(segment, 2, 3, 1);
    struct job whole = {.segment = segment, .to = bytes(3), .status = IPCCACHE_ERR_INVALID};
    run(do_export, whole);
    segment.kind = MEMORY_VMM_PRIVATE;
    map(segment, 1, 2, 1);
    whole.status = IPCCACHE_ERR_UNSUPPORTED;
    if (kit_has(CAP_PRIVATE_VMM))
        run(do_export, whole);
    expect_zero(stats_of(segment.owner).exports);
    unmap(segment, 0, 3);
}

TEST(four_thousand_vmm_chunks_map_with_1024_fds, .needs = CAP_VMM, .alone = true,
     .in = {.max_fds = 1024, .env = {"DOUBLE_DEVICE_MIB=16384"}})
{
    enum {
        CHUNKS = 4000,
        STEP = 100
    };
    struct segment segment = reserve(CHUNKS, MEMORY_VMM);
    if (memory_available() < bytes(CHUNKS + STEP))
        skip_test("the device has less than 8 GiB free");
    for (size_t first = 0; first < CHUNKS; first += STEP) {
        map(segment, first, first + STEP - 1, 0);
        map(segment, first + STEP - 1, first + STEP, 1);
    }
    ipccache_ref_t ref = acquire(export_bytes(segment, 0, bytes(CHUNKS)));
    for (size_t first = 0; first < CHUNKS; first += STEP)
        expect_chunk(ref, first + STEP - 1, 1);
    let_go(NULL, ref);
    unmap(segment, 0, CHUNKS);
}

static void do_export_too_many(void *arg)
{
    do_export(arg);
    expect_error("limit of 65536 chunks");
    expect_zero(stats().exports);
}

TEST(a_range_past_the_limit_of_chunks_is_refused, .needs = CAP_VMM | CAP_CUDA | CAP_DOUBLE,
     .seconds = 900, .in.env = {"DOUBLE_DEVICE_MIB=140000"})
{
    enum {
        MOST_CHUNKS = 1 << 16,
        STEP = 256
    };
    if (!test_rounds(false, true))
        skip_test("the double is slow with so many chunks; set CONFORMANCE_FULL=1");
    struct segment segment = reserve(MOST_CHUNKS + STEP, MEMORY_VMM);
    for (size_t first = 0; first < segment.chunks; first += STEP)
        map(segment, first, first + STEP, 0);
    run(do_export_too_many, (struct job){.segment = segment,
                                         .to = bytes(MOST_CHUNKS) + 1,
                                         .status = IPCCACHE_ERR_UNSUPPORTED});
    (void)export_bytes(segment, 0, bytes(MOST_CHUNKS));
    for (size_t first = 0; first < segment.chunks; first += STEP)
        unmap(segment, first, first + STEP);
}

TEST(try_acquire_collects_many_vmm_chunks, .needs = CAP_VMM)
{
    enum {
        CHUNKS = 150
    };
    struct segment segment = reserve(CHUNKS, MEMORY_VMM);
    map(segment, 0, CHUNKS, 1);
    ipccache_desc_t desc = export_bytes(segment, 0, bytes(CHUNKS));
    ipccache_ref_t ref;
    peer_stop(segment.owner);
    expect_status(ipc_handle_try_acquire(&ref, &desc, 0), IPCCACHE_ERR_AGAIN);
    peer_continue(segment.owner);
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(&ref, &desc, 0)) != IPCCACHE_ERR_AGAIN);
    expect_ok(status);
    for (size_t chunk = 0; chunk < CHUNKS; chunk++)
        expect_chunk(ref, chunk, 1);
    let_go(NULL, ref);
    unmap(segment, 0, CHUNKS);
}

TEST(a_vmm_open_that_fails_halfway_leaves_nothing, .needs = CAP_VMM | CAP_DOUBLE)
{
    struct segment segment = reserve(3, MEMORY_VMM);
    map(segment, 0, 3, 1);
    ipccache_desc_t desc = export_bytes(segment, 0, bytes(3));
    ipccache_ref_t ref;
    DRIVER(limit_mappings)(2);
    expect_status(ipc_handle_acquire(&ref, &desc, 0), IPCCACHE_ERR_NO_RESOURCES);
    expect(DRIVER(count)(DOUBLE_OPENS) > 0);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
    DRIVER(limit_mappings)(-1);
    ref = acquire(desc);
    expect_chunk(ref, 2, 1);
    let_go(NULL, ref);
    unmap(segment, 0, 3);
}

TEST(vmm_memory_maps_again_after_a_reset, .needs = CAP_VMM | CAP_RESET)
{
    struct shared buffer = share_kind(peer_start(), VMM_CHUNK, MEMORY_VMM);
    touch(NULL, &buffer);
    expect_zero(kit->reset());
    touch(NULL, &buffer);
    eventually(stats().mappings == 1);
}

TEST(fabric_chunks_open_untracked_with_no_link_to_the_owner, .needs = CAP_FABRIC)
{
    struct segment segment = reserve(3, MEMORY_VMM_FABRIC);
    map(segment, 0, 3, 1);
    /* This process has not read its settings yet. */
    expect_zero(setenv("IPCCACHE_DIR", scratch_path("another-node").text, 1));

    ipccache_ref_t ref = acquire(export_bytes(segment, 0, bytes(2)));
    expect_chunk(ref, 0, 1);
    expect_chunk(ref, 1, 1);
    expect_eq(stats().mappings_untracked, 1);
    let_go(NULL, ref);

    /* A descriptor has room for two handles. */
    ipccache_desc_t three = export_bytes(segment, 0, bytes(3));
    expect_status(ipc_handle_acquire(&ref, &three, 0), IPCCACHE_ERR_UNREACHABLE);
    expect_ok(ipccache_trim());
    unmap(segment, 0, 3);
}

TEST(on_one_node_any_number_of_fabric_chunks_opens_tracked, .needs = CAP_FABRIC)
{
    struct segment segment = reserve(5, MEMORY_VMM_FABRIC);
    map(segment, 0, 5, 1);
    for (size_t chunks = 1; chunks <= 5; chunks++) {
        ipccache_ref_t ref = acquire(export_bytes(segment, 0, bytes(chunks)));
        expect_chunk(ref, chunks - 1, 1);
        expect_zero(stats().mappings_untracked);
        let_go(NULL, ref);
    }
    unmap(segment, 0, 5);
    eventually(stats().mappings == 0);
}
