/* When a mapping that is already there serves another open, and when it must not. */
#include "harness/test.h"

#include <string.h>
#include <unistd.h>

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    CAP_UNTRACKED_IDLE = CAP_GPU | CAP_UNTRACKED | CAP_UNIQUE_HANDLES
};

TEST(a_mapping_whose_peer_access_failed_serves_no_later_acquire,
     .needs = CUDA_DOUBLE | CAP_VMM | CAP_TWO_DEVICES, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_VMM);
    expect_ok(ipccache_peer_enable(0, 1));
    DRIVER(fail)("cuMemSetAccess", 1, 1, kit->open_failure); /* the first is for device 0 */
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_DRIVER);
    expect_eq(stats().mappings, 1);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect(DRIVER(can_access)(1, ref.ptr));
    let_go(NULL, ref);
}

/* No holder can tell whose handle this is. */
static void get_from_the_driver(void *arg)
{
    struct shared *buffer = arg;
    buffer->ptr = memory_alloc(buffer->size, buffer->kind);
    memory_fill_ends(buffer->ptr, buffer->size, buffer->seed);
    expect_zero(tools->get(buffer->handle, buffer->ptr));
}

static void export_only(void *arg)
{
    struct shared *buffer = arg;
    expect_ok(ipc_handle_export(&buffer->desc, buffer->ptr, buffer->size));
}

/* Every such owner has the same pid for the double, and so the same handle for its buffer. */
static struct peer *start_namesake(struct shared *buffer, unsigned seed)
{
    struct path same_pid = path_of("DOUBLE_PID=%d", (1 << 22) + getpid());
    struct peer *owner = peer_start(.env = {same_pid.text});
    *buffer = (struct shared){.size = BLOCK, .kind = MEMORY_DEVICE, .seed = seed};
    peer_call(owner, get_from_the_driver, buffer);
    return owner;
}

static void expect_same_handle_shows_new_memory(const struct shared *old)
{
    struct shared new;
    start_namesake(&new, old->seed + 1);
    expect_zero(memcmp(new.handle, old->handle, sizeof(new.handle)));
    touch_handle(NULL, &new);
}

TEST(a_dead_owners_mapping_does_not_serve_an_untracked_handle_with_the_same_bytes,
     .needs = CUDA_DOUBLE, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct shared old;
    struct peer *owner = start_namesake(&old, 1);
    peer_call(owner, export_only, &old);
    touch(NULL, &old);
    peer_kill(owner);
    eventually(acquire_status(NULL, &old) != IPCCACHE_SUCCESS);
    expect_eq(stats().mappings, 1);
    expect_same_handle_shows_new_memory(&old);
}

static void acquire_from_the_dead(void *buffer)
{
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_mapping_whose_owner_dies_during_its_open_serves_no_handle_with_the_same_bytes,
     .needs = CUDA_DOUBLE, .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct shared old;
    struct peer *owner = start_namesake(&old, 1);
    peer_call(owner, export_only, &old);
    struct shared other = share(owner, BLOCK);
    DRIVER(hold)("cuPointerGetAttributes", true); /* it follows the open */
    pthread_t opener = thread_start(acquire_from_the_dead, &old);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    peer_kill(owner);
    acquire_from_the_dead(&other); /* so this process knows of the death */
    DRIVER(hold)("cuPointerGetAttributes", false);
    thread_join(opener);
    expect_eq(stats().mappings, 1);
    expect_same_handle_shows_new_memory(&old);
}

static void reclaim(void *unused)
{
    (void)unused;
    expect_ok(ipccache_reclaim(PATIENCE_MS));
}

/* A small CUDA allocation that is made again has the same handle, and so the same mapping. */
TEST(a_reclaim_does_not_wait_for_a_mapping_that_a_live_allocation_has_taken_over,
     .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    share(owner, KIB); /* keeps the driver's block */
    struct shared old = share(owner, KIB);
    ipccache_ref_t old_ref = hold(NULL, &old);
    share_free(owner, &old);
    struct shared new = share(owner, KIB);
    ipccache_ref_t new_ref = hold(NULL, &new);
    expect_eq(stats().driver_opens, 1);
    let_go(NULL, old_ref);
    peer_run(owner, reclaim);
    let_go(NULL, new_ref);
}

TEST(a_revoke_closes_a_mapping_that_was_also_opened_untracked,
     .needs = CAP_UNTRACKED_IDLE | CAP_RAW_IPC, .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK, .kind = MEMORY_DEVICE};
    peer_call(owner, get_from_the_driver, &buffer);
    touch_handle(NULL, &buffer);
    expect_eq(stats().mappings_untracked, 1);
    peer_call(owner, export_only, &buffer);
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

static bool only_hits_for(unsigned ms, const struct shared *buffer)
{
    touch(NULL, buffer);
    uint64_t misses = stats().misses;
    for (uint64_t since = now_ms(); now_ms() - since < ms; sleep_ms(5))
        expect_ok(acquire_status(NULL, buffer));
    return stats().misses == misses;
}

/* A stall of this process can leave the mapping idle for that long, so it has several tries. */
TEST(hits_keep_an_untracked_mapping_past_the_idle_timeout, .needs = CAP_UNTRACKED_IDLE,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=200ms"})
{
    struct shared buffer = share(peer_start(.env = {"IPCCACHE_TRACK=n"}), BLOCK);
    eventually(only_hits_for(800, &buffer));
    eventually(stats().mappings == 0);
}
