/* After a GPU fault, when the CUDA driver answers calls with that fault's code. */
#include "harness/test.h"

#include <string.h>

enum {
    NEEDS = CAP_CUDA | CAP_DOUBLE | CAP_POOLS | CAP_VMM,
    LAUNCH_FAILED = 719,
    UNKNOWN_ERROR = 999,
    CHUNKS = 3
};

static void fault(const char *call, bool on)
{
    DRIVER(fail)(call, 0, on ? -1 : 0, LAUNCH_FAILED);
}

static bool revoke_blames_the_close(struct peer *owner, const struct shared *buffer)
{
    char error[ERROR_SIZE];
    expect(share_revoke(owner, buffer, 10, error) != IPCCACHE_SUCCESS);
    return strstr(error, "its driver refuses the close") != NULL;
}

/* `call` may be NULL, for every call. */
static void fail_to_close(enum memory_kind kind, const char *call)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, kind);
    ipccache_ref_t ref = hold(NULL, &buffer);
    uint64_t closes = stats().driver_closes;
    fault(call, true);
    let_go(NULL, ref);
    eventually(revoke_blames_the_close(owner, &buffer));
    expect_eq(stats().mappings, 1);
    expect_eq(stats().pinned_bytes, BLOCK);
    expect_eq(stats().driver_closes, closes);
    expect_text(peer_output(NULL), "GPU fault");

    fault(call, false);
    expect_ok(ipccache_trim());
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(a_vmm_unmap_that_fails_is_reported_and_tried_again, .needs = NEEDS)
{
    fail_to_close(MEMORY_VMM, "cuMemUnmap");
    fail_to_close(MEMORY_VMM, NULL);
}

TEST(a_pool_free_that_fails_is_reported_and_tried_again, .needs = NEEDS)
{
    fail_to_close(MEMORY_POOL, NULL);
}

static void expect_freed_by(const char *call, const struct shared *buffer)
{
    uintptr_t current = kit->current();
    long calls = DRIVER(calls)(call);
    touch(NULL, buffer);
    expect_eq(DRIVER(calls)(call), calls + 1);
    expect_zero(stats().mappings + (uint64_t)DRIVER(count)(DOUBLE_MAPPINGS));
    expect(kit->current() == current);
}

/* The first is safe beside other threads' waits, and the second works after a fault. */
TEST(a_pool_pointer_is_freed_on_a_stream_and_after_a_fault_without_one, .needs = NEEDS)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    expect_freed_by("cuMemFreeAsync", &buffer);
    expect_zero(DRIVER(calls)("cuMemFree"));
    fault("cuMemFreeAsync", true);
    expect_freed_by("cuMemFree", &buffer);
    fault("cuMemFreeAsync", false);
}

TEST(a_pool_pointer_whose_free_has_failed_can_be_acquired_again, .needs = NEEDS)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    DRIVER(fail)("cuMemFreeAsync", 0, -1, UNKNOWN_ERROR);
    touch(NULL, &buffer);
    eventually(stats().pinned_bytes == BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    DRIVER(fail)("cuMemFreeAsync", 0, 0, 0);
    eventually(ipccache_trim() == IPCCACHE_SUCCESS && stats().pinned_bytes == 0);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(a_pool_that_could_not_be_destroyed_goes_at_a_later_trim, .needs = NEEDS)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    touch(NULL, &buffer);
    fault("cuMemPoolDestroy", true);
    expect_ok(ipccache_trim());
    expect_eq(DRIVER(count)(DOUBLE_IMPORTS), 1);
    expect_text(peer_output(NULL), "cuMemPoolDestroy");
    fault("cuMemPoolDestroy", false);
    expect_ok(ipccache_trim());
    expect_zero(DRIVER(count)(DOUBLE_IMPORTS));
}

static void fault_during_an_open(const char *first, const char *second)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, MEMORY_VMM);
    fault(first, true);
    fault(second, true);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_DRIVER);
    expect_error(first);
    expect_eq(stats().pinned_bytes, BLOCK);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    fault(first, false);
    fault(second, false);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(DRIVER(count)(DOUBLE_IMPORTS));
}

TEST(what_a_failed_vmm_open_could_not_undo_is_counted_until_it_is, .needs = NEEDS)
{
    fault_during_an_open("cuMemSetAccess", "cuMemUnmap");
    fault_during_an_open("cuMemMap", "cuMemRelease");
}

TEST(a_cuda_owners_gpu_fault_is_not_taken_for_a_free, .needs = NEEDS)
{
    struct peer *holder = peer_start();
    struct shared buffers[] = {share(NULL, BLOCK), {.size = (size_t)CHUNKS * VMM_CHUNK}};
    struct shared *run = &buffers[1];
    void *unexported = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_zero(kit->vmm_reserve(&run->ptr, run->size));
    for (size_t at = 0; at < run->size; at += VMM_CHUNK)
        expect_zero(kit->vmm_map((char *)run->ptr + at, VMM_CHUNK, MEMORY_VMM));
    memory_fill_ends(run->ptr, run->size, run->seed);
    expect_ok(ipc_handle_export(&run->desc, run->ptr, run->size));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        touch(holder, &buffers[i]);

    fault(NULL, true);
    eventually(DRIVER(count)(DOUBLE_INJECTED) > 20); /* by polling */
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, unexported, BLOCK), IPCCACHE_ERR_DRIVER);
    expect_error("GPU fault");
    expect_status(ipccache_reclaim(0), IPCCACHE_ERR_DRIVER);
    expect_eq(stats().exports, COUNT_OF(buffers));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        touch(holder, &buffers[i]);
    expect_eq(stats_of(holder).driver_opens, COUNT_OF(buffers));

    fault(NULL, false);
    expect_zero(kit->vmm_unmap(run->ptr, run->size));
    expect_zero(kit->vmm_unreserve(run->ptr, run->size));
}
