/* Plain memory in the cache, when both sides have XPMEM. */
#include "common.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

TEST(plain_memory_is_mapped_once_and_then_hits)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_eq(ref.size, BLOCK);
    memory_fill(ref.ptr, BLOCK, ++buffer.seed, 0);
    peer_call(owner, pages_check, &buffer);
    peer_call(owner, pages_refill, &buffer);
    touch(NULL, &buffer);
    ipccache_stats_t now = stats();
    expect_eq(now.driver_opens, 1);
    expect_eq(now.hits, 1);
    expect_eq(now.mappings_in_use, 1);
    expect_eq(now.mapped_bytes, BLOCK);
    let_go(NULL, ref);
    expect_eq(stats().idle_bytes, BLOCK);
    expect_text(ps_output(), "2 MiB");
    revoke_plain(owner, &buffer);
}

TEST(the_handle_of_mappable_plain_memory_is_as_released)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    uint64_t handle[3];
    memcpy(handle, buffer.desc.bytes + 96, sizeof(handle));
    expect_eq(buffer.desc.bytes[47], 24);
    expect_eq(handle[0], (uintptr_t)buffer.ptr);
    expect_eq(handle[2], 1);
    revoke_plain(owner, &buffer);
}

TEST(try_acquire_does_not_wait_for_the_owner_of_plain_memory)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    ipccache_ref_t ref;
    peer_stop(owner);
    expect_status(ipc_handle_try_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_AGAIN);
    peer_continue(owner);
    eventually(ipc_handle_try_acquire(&ref, &buffer.desc, 0) == IPCCACHE_SUCCESS);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    revoke_plain(owner, &buffer);
}

TEST(a_try_at_plain_memory_can_be_cancelled)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    ipccache_ref_t ref;
    expect_ok(ipccache_configure("TIMEOUT", "60s"));
    expect_ok(ipccache_configure("MAX_BYTES", "1"));
    expect_status(ipc_handle_try_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_AGAIN);
    eventually(stats().mappings == 1);
    expect_ok(ipc_handle_cancel_acquire(&buffer.desc, 0));
    eventually(stats().mappings == 0);
    revoke_plain(owner, &buffer);
}

TEST(copies_and_acquires_of_one_export_go_side_by_side)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    char local[SAMPLE];
    for (unsigned round = 0; round < 2; round++) {
        expect_ok(ipccache_read(local, &buffer.desc, 7, SAMPLE, IPCCACHE_SYNC));
        expect_pattern(local, SAMPLE, buffer.seed, 7);
        expect_eq(stats().mappings, round);
        touch(NULL, &buffer);
    }
    expect_eq(stats().copies_cma, 2);
    revoke_plain(owner, &buffer);
}

TEST(overlapping_ranges_of_any_alignment_show_the_same_bytes)
{
    const size_t ranges[][2] = {
        {0, 1},        {PAGE - 1, 1},    {PAGE - 1, 2},           {PAGE, PAGE},
        {1, 3 * PAGE}, {PAGE, 2 * PAGE}, {PAGE + 1, 3 * PAGE - 1}};
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, 4 * PAGE);
    ipccache_ref_t refs[COUNT_OF(ranges)];
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        struct shared range = range_of(owner, &pages, ranges[i][0], ranges[i][1]);
        refs[i] = hold(NULL, &range);
    }
    peer_call(owner, pages_refill, &pages);
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        expect_pattern(refs[i].ptr, ranges[i][1], pages.seed, ranges[i][0]);
        let_go(NULL, refs[i]);
    }
    revoke_plain(owner, &pages);
    expect_zero(stats().mappings);
}

TEST(mappings_of_plain_memory_are_evicted, .in.env = {"IPCCACHE_MAX_MAPPINGS=4"})
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, 4 * PAGE);
    for (size_t i = 0; i < 50; i++) {
        struct shared range = range_of(owner, &pages, 8 * i, 2 * PAGE);
        touch(NULL, &range);
    }
    expect_eq(stats().evictions, 46);
    eventually(stats().mappings == 4);
    revoke_plain(owner, &pages);
}

TEST(a_revoke_waits_for_a_mapping_of_plain_memory_and_does_not_pull_it_away)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect(share_revoke(owner, &buffer, 50, NULL) != IPCCACHE_SUCCESS);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    revoke_plain(owner, &buffer);
    expect_zero(stats().mappings);
    share_again(owner, &buffer);
    touch(NULL, &buffer);
    revoke_plain(owner, &buffer);
}

TEST(a_dead_owners_plain_memory_is_unmapped_and_no_read_of_it_crashes)
{
    struct peer *owner = peer_start();
    struct shared idle = share_plain(owner);
    struct shared held = share_plain(owner);
    char local[SAMPLE];
    touch(NULL, &idle);
    ipccache_ref_t ref = hold(NULL, &held);
    peer_kill(owner);
    eventually(signal_from_reading(ref.ptr) == SIGBUS);
    expect_status(ipccache_read(local, &held.desc, 0, SAMPLE, IPCCACHE_SYNC),
                  IPCCACHE_ERR_UNREACHABLE);
    eventually(stats().mappings == 1);
    expect_status(acquire_status(NULL, &idle), IPCCACHE_ERR_UNREACHABLE);
    let_go(NULL, ref);
    eventually(stats().mappings == 0);
}

TEST(a_cached_mapping_shows_what_was_allocated_in_place_of_unrevoked_memory)
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, BLOCK);
    struct shared buffer = range_of(owner, &pages, 0, BLOCK);
    touch(NULL, &buffer);
    peer_call(owner, pages_replace, &buffer);
    share_again(owner, &buffer);
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
    revoke_plain(owner, &buffer);
}

TEST(a_process_acquires_its_own_plain_memory_in_place)
{
    struct shared buffer = share_plain(NULL);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect(ref.ptr == buffer.ptr);
    let_go(NULL, ref);
    revoke_plain(NULL, &buffer);
}

static void map_afresh(void *buffer)
{
    touch(NULL, buffer);
    expect_eq(stats().driver_opens, 1);
    expect_zero(stats().hits);
}

TEST(a_forked_holder_maps_plain_memory_for_itself)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    ipccache_ref_t ref = hold(NULL, &buffer);
    run_forked(map_afresh, &buffer);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    revoke_plain(owner, &buffer);
}

static void lend_afresh(void *holder)
{
    struct shared buffer = share_plain(NULL);
    touch(holder, &buffer);
    revoke_plain(NULL, &buffer);
}

TEST(a_forked_owner_exposes_its_own_memory_and_spares_its_parents)
{
    struct peer *holder = peer_start();
    struct shared buffer = share_plain(NULL);
    touch(holder, &buffer);
    run_forked(lend_afresh, holder);
    pages_refill(&buffer);
    touch(holder, &buffer);
    expect_eq(stats_of(holder).driver_opens, 2);
    revoke_plain(NULL, &buffer);
}

struct race {
    struct shared buffer;
    atomic_uint acquired;
};

static void acquire_until_stale(void *arg)
{
    struct race *race = arg;
    ipccache_ref_t ref;
    ipccache_status_t status;
    while ((status = ipc_handle_acquire(&ref, &race->buffer.desc, 0)) == IPCCACHE_SUCCESS) {
        expect_contents(ref.ptr, &race->buffer);
        expect_ok(ipc_handle_release(&ref));
        race->acquired++;
    }
    expect_status(status, IPCCACHE_ERR_STALE);
}

TEST(revokes_beside_acquires_of_plain_memory_raise_no_signal, .in.env = {"IPCCACHE_MAX_BYTES=1"})
{
    struct peer *owner = peer_start();
    struct race race = {.buffer = share_plain(owner)};
    for (unsigned round = 0; round < test_rounds(10, 500); round++) {
        race.acquired = 0;
        share_again(owner, &race.buffer);
        pthread_t first = thread_start(acquire_until_stale, &race);
        pthread_t second = thread_start(acquire_until_stale, &race);
        eventually(race.acquired > round % 10);
        revoke_plain(owner, &race.buffer);
        thread_join(first);
        thread_join(second);
    }
}

/* ---- Regions ---- */

struct registered {
    struct shared whole, range;
    ipccache_region_t *region;
};

static void do_register(void *arg)
{
    struct registered *it = arg;
    expect_ok(ipccache_register(&it->region, it->whole.ptr, it->whole.size));
}

static void do_export_range(void *arg)
{
    struct registered *it = arg;
    pages_refill(&it->range);
    expect_ok(ipc_handle_export_region(&it->range.desc, it->region, it->range.ptr, it->range.size));
}

static void do_deregister(void *arg)
{
    expect_ok(ipccache_deregister(((struct registered *)arg)->region));
}

static void share_a_region(struct peer *holder)
{
    struct peer *owner = peer_start();
    struct registered it = {.whole = pages_of(owner, BLOCK)};
    it.whole.ptr = (char *)it.whole.ptr + 77;
    it.whole.size -= 100;
    it.range = it.whole;
    peer_call(owner, do_register, &it);
    for (size_t i = 0; i < 20; i++) {
        it.range.ptr = (char *)it.whole.ptr + i * 1001;
        it.range.size = SAMPLE + i * 777;
        peer_call(owner, do_export_range, &it);
        peer_call(holder, read_and_touch, &it.range);
    }
    expect_eq(stats_of(holder).driver_opens, 1);
    ipccache_ref_t ref = hold(holder, &it.range);
    peer_call(owner, do_deregister, &it);
    expect_status(acquire_status(holder, &it.range), IPCCACHE_ERR_STALE);
    it.range.ptr = ref.ptr;
    peer_call(holder, pages_check, &it.range);
    let_go(holder, ref);
    eventually(stats_of(holder).mappings == 0);
}

TEST(all_ranges_of_a_region_of_plain_memory_share_one_mapping)
{
    share_a_region(peer_start());
}

/* The copies then go through the mapping too. */
TEST(all_ranges_of_a_region_share_one_mapping_across_pid_namespaces)
{
    share_a_region(peer_start(.container = true));
}

/* ---- What is exposed ---- */

/* Gives the id that the process's next segment will have. */
static void next_segment(void *id)
{
    int64_t made = XPMEM(make)(NULL, PAGE, XPMEM_PERMIT_MODE, NULL);
    expect_zero(XPMEM(remove)(made));
    *(int64_t *)id = made + XPMEM_ID_STEP;
}

/* What another user of XPMEM gets for so many bytes of a segment: 0, or the error. */
static int attach_error(int64_t id, size_t size)
{
    int64_t permit = XPMEM(get)(id, XPMEM_RDWR, XPMEM_PERMIT_MODE, NULL);
    if (permit == -1)
        return errno;
    int failure =
        (intptr_t)XPMEM(attach)((struct xpmem_addr){permit, 0}, size, NULL) == -1 ? errno : 0;
    expect_zero(XPMEM(release)(permit));
    return failure;
}

TEST(only_the_pages_under_a_range_are_exposed_from_its_first_acquire_until_its_revoke)
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, 8 * PAGE);
    struct shared first = range_of(owner, &pages, 0, 1);
    int64_t id;
    peer_call(owner, next_segment, &id);
    struct shared range = range_of(owner, &pages, 3 * PAGE - 1, PAGE + 2);
    char byte;
    expect_ok(ipccache_read(&byte, &range.desc, 0, 1, IPCCACHE_SYNC));
    expect_eq(attach_error(id, PAGE), ENOENT);

    touch(NULL, &range);
    touch(peer_start(), &range);
    expect_zero(attach_error(id, 3 * PAGE));
    expect_eq(attach_error(id, 4 * PAGE), EINVAL);
    expect_eq(attach_error(id + XPMEM_ID_STEP, PAGE), ENOENT);
    revoke_plain(owner, &range);
    eventually(attach_error(id, PAGE) == ENOENT);
    revoke_plain(owner, &first);
}

TEST(another_user_cannot_attach_an_exported_range)
{
    if (geteuid() != 0)
        skip_test("only root can become another user");
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    int64_t id;
    peer_call(owner, next_segment, &id);
    touch(NULL, &buffer);
    expect_zero(seteuid(65534));
    int failure = attach_error(id, PAGE);
    expect_zero(seteuid(0));
    expect_eq(failure, EACCES);
    revoke_plain(owner, &buffer);
}
