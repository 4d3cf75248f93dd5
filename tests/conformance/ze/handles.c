/* The library with each format of handle: reused fd numbers, pools, put, and what it refuses. */
#include "ze/raw.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static void expect_unshareable(void *ptr, const char *cause)
{
    ipccache_desc_t desc;
    ipccache_memory_info_t info;
    long gets = DRIVER(calls)("zeMemGetIpcHandle");
    expect_status(ipc_handle_export(&desc, ptr, 1), IPCCACHE_ERR_UNSUPPORTED);
    expect_error(cause);
    expect_status(ipc_handle_get(desc.bytes, ptr), IPCCACHE_ERR_UNSUPPORTED);
    expect_ok(ipccache_query(&info, sizeof(info), ptr, 0));
    expect_eq(info.share, IPCCACHE_SHARE_NONE);
    expect_text(info.remedy, cause);
    expect_eq(DRIVER(calls)("zeMemGetIpcHandle"), gets);
}

TEST(an_unknown_format_is_refused, ON_DOUBLE(RELEASE(9999)))
{
    expect_unshareable(memory_alloc(BLOCK, MEMORY_DEVICE), "format");
}

TEST(a_driver_that_never_closes_its_fds_is_refused, ON_DOUBLE(RELEASE(2313)))
{
    expect_unshareable(memory_alloc(BLOCK, MEMORY_DEVICE), "23.22 or later");
}

static void share_on_a_tile(void *arg)
{
    struct shared *buffer = arg;
    ze_device_handle_t tile;
    uint32_t count = 1;
    ze_context_handle_t context;
    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_device_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    expect_zero(ze.zeDeviceGetSubDevices(DEVICE(0), &count, &tile));
    expect_zero(ze.zeContextCreate(ze_tools_runtime.driver, &context_desc, &context));
    expect_zero(ze.zeMemAllocDevice(context, &desc, buffer->size, 0, tile, &buffer->ptr));
    expect_unshareable(buffer->ptr, "ipccache_ze_add_context");
    expect_ok(ipccache_ze_add_context(context, (void *[]){tile}, 1, NULL));
    memory_fill_ends(buffer->ptr, buffer->size, buffer->seed);
    expect_ok(ipc_handle_export(&buffer->desc, buffer->ptr, buffer->size));
}

TEST(memory_on_several_tiles_is_refused_and_on_one_is_shared, ON_DOUBLE("DOUBLE_ZE_TILES=1"))
{
    expect_unshareable(memory_alloc(BLOCK, MEMORY_DEVICE), "several tiles");
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK, .seed = 7};
    peer_call(owner, share_on_a_tile, &buffer);
    touch(NULL, &buffer);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
}

static void reclaim(void *unused)
{
    (void)unused;
    expect_ok(ipccache_reclaim(PATIENCE_MS));
}

static void a_reused_fd_number_gives_the_new_memory(void)
{
    struct peer *owner = peer_start(.no_ptrace = true);
    struct peer *holder = peer_start(.no_ptrace = true);
    struct shared before = {0};
    bool reused = false;
    for (int round = 0; round < 100 && !reused; round++) {
        struct shared buffer = share(owner, BLOCK);
        reused = round > 0 && handle_fd(buffer.handle) == handle_fd(before.handle);
        touch_handle(holder, &buffer);
        touch(holder, &buffer);
        void *ptr;
        if (round > 0)
            expect(ipc_handle_open(&ptr, before.handle) != IPCCACHE_SUCCESS);
        share_free(owner, &buffer);
        peer_run(owner, reclaim);
        before = buffer;
    }
    expect(reused);
}

#define WITH_RELEASE(number)                                                                       \
    TEST(a_reused_fd_number_gives_the_new_memory_with_##number,                                    \
         ON_DOUBLE(RELEASE(number), STALE_FDS))                                                    \
    {                                                                                              \
        a_reused_fd_number_gives_the_new_memory();                                                 \
    }
WITH_RELEASE(2243)
WITH_RELEASE(2322)
WITH_RELEASE(2422)
WITH_RELEASE(2609)
WITH_RELEASE(2614)
WITH_RELEASE(2618)

TEST(owners_whose_driver_bytes_are_equal_are_told_apart, ON_DOUBLE(RELEASE(2422)))
{
    struct shared buffers[] = {share(peer_start(), BLOCK), share(peer_start(), BLOCK)};
    /* Which number an owner's fd gets depends on what its other threads have open just then. */
    for (size_t i = 0; i < 8 && memcmp(buffers[0].handle, buffers[1].handle, 17) != 0; i++)
        buffers[i % 2] = share(peer_start(), BLOCK);
    expect_zero(memcmp(buffers[0].handle, buffers[1].handle, 17));
    for (size_t i = 0; i < 4; i++)
        touch_handle(NULL, &buffers[i % 2]);
    expect_eq(stats().driver_opens, 2);
}

TEST(an_owner_and_a_holder_may_have_different_drivers, ON_DOUBLE(RELEASE(2322)))
{
    struct peer *newer = peer_start(.env = {RELEASE(2618), POOLS});
    struct shared *pooled = share_many(newer, 2, SAMPLE);
    touch(NULL, &pooled[1]);
    touch_handle(NULL, &pooled[0]);
    struct shared plain = share(NULL, BLOCK);
    touch(newer, &plain);
}

static void open_with_the_vendor(void *arg)
{
    const struct shared *buffer = arg;
    struct raw raw = {.size = buffer->size, .seed = buffer->seed};
    memcpy(&raw.handle, buffer->handle, sizeof(raw.handle));
    expect(raw_leads_to(raw.handle, &raw));
}

TEST(the_vendor_opens_our_opaque_handle, ON_DOUBLE(RELEASE(2618), POOLS))
{
    struct shared *buffers = share_many(NULL, 2, SAMPLE);
    struct peer *holder = peer_start();
    peer_call(holder, open_with_the_vendor, &buffers[1]);
}

TEST(the_vendor_opens_our_plain_handle_where_its_fd_is_valid, ON_DOUBLE(RELEASE(2422)))
{
    struct shared buffer = share(NULL, BLOCK);
    open_with_the_vendor(&buffer);
}

TEST(a_foreign_plain_handle_never_reaches_the_driver, ON_DOUBLE(RELEASE(2422)))
{
    struct raw theirs = raw_share(peer_start(), BLOCK);
    void *ptr;
    expect_status(ipc_handle_open(&ptr, &theirs.handle), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("means nothing in this process");
    /* Nor when what the driver left unwritten reads as an opaque handle. */
    int pid = getpid();
    memset(theirs.handle.data + 16, 0, 48);
    memcpy(theirs.handle.data + 16, &pid, sizeof(pid));
    expect_status(ipc_handle_open(&ptr, &theirs.handle), IPCCACHE_ERR_UNSUPPORTED);
    expect_zero(DRIVER(calls)("zeMemOpenIpcHandle"));
}

static void touch_raw(const struct raw *raw)
{
    void *ptr;
    expect_ok(ipc_handle_open(&ptr, &raw->handle));
    expect_contents(ptr, raw);
    expect_ok(ipc_handle_close(ptr));
}

TEST(a_foreign_opaque_handle_gives_the_memory_that_it_names_now,
     ON_DOUBLE(RELEASE(2609), STALE_FDS, POOLS))
{
    struct peer *owner = peer_start();
    struct raw first = raw_share(owner, BLOCK);
    peer_need_pidfds(owner);
    touch_raw(&first);
    raw_free(owner, &first);
    void *ptr;
    expect_status(ipc_handle_open(&ptr, &first.handle), IPCCACHE_ERR_STALE);
    struct raw second = raw_share(owner, BLOCK);
    expect_zero(memcmp(&first.handle, &second.handle, sizeof(first.handle)));
    touch_raw(&second);
    struct raw pooled[] = {raw_share(owner, SAMPLE), raw_share(owner, SAMPLE)};
    touch_raw(&pooled[1]);
}

TEST(a_dead_owners_foreign_handle_does_not_map_a_local_fd, ON_DOUBLE(RELEASE(2609)))
{
    struct peer *owner = peer_start();
    struct raw theirs = raw_share(owner, BLOCK);
    struct raw ours = raw_share(NULL, BLOCK);
    peer_need_pidfds(owner);
    peer_kill(owner);
    memcpy(&theirs.handle, &ours.handle, sizeof(int));
    void *ptr;
    expect_status(ipc_handle_open(&ptr, &theirs.handle), IPCCACHE_ERR_UNREACHABLE);
    expect_zero(DRIVER(calls)("zeMemOpenIpcHandle"));
}

static void expect_no_right(void *arg)
{
    void *ptr;
    expect_status(ipc_handle_open(&ptr, arg), IPCCACHE_ERR_ACCESS);
    expect_error("ptrace");
}

TEST(a_foreign_opaque_handle_needs_the_right_to_trace_and_its_own_fd, ON_DOUBLE(RELEASE(2618)))
{
    struct raw raw = raw_share(NULL, BLOCK);
    struct peer *holder = peer_start(.no_ptrace = true);
    peer_call(holder, expect_no_right, &raw.handle);
    raw.handle.data[0]++;
    void *ptr;
    expect_status(ipc_handle_open(&ptr, &raw.handle), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("was changed");
}

TEST(a_pool_offset_outside_the_buffer_is_refused, ON_DOUBLE(RELEASE(2609), POOLS))
{
    struct peer *owner = peer_start();
    struct raw raw = raw_share(owner, SAMPLE);
    peer_need_pidfds(owner);
    uint64_t offset = BLOCK;
    memcpy(raw.handle.data + 8, &offset, sizeof(offset));
    void *ptr;
    expect_status(ipc_handle_open(&ptr, &raw.handle), IPCCACHE_ERR_INVALID);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(pooled_neighbours_are_separate_exports, ON_DOUBLE(RELEASE(2618), POOLS))
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, SAMPLE);
    expect_eq(handle_fd(buffers[0].handle), handle_fd(buffers[2].handle));
    expect_eq(stats_of(owner).exports, 3);
    for (size_t i = 0; i < 3; i++) {
        touch(NULL, &buffers[i]);
        touch_handle(NULL, &buffers[i]);
    }
    share_free(owner, &buffers[1]);
    eventually(acquire_status(NULL, &buffers[1]) == IPCCACHE_ERR_STALE);
    expect_ok(ipccache_trim());
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[2]);
}

TEST(a_pooled_export_outlives_the_fd_that_a_neighbours_free_closed,
     ON_DOUBLE(RELEASE(2618), POOLS, HIGH_FDS))
{
    struct shared buffer = share(NULL, SAMPLE);
    memory_free(memory_alloc(SAMPLE, MEMORY_DEVICE));
    int fd = handle_fd(buffer.handle);
    expect(!fd_is_open(fd));
    struct shared other = share(NULL, BLOCK);
    expect_eq(handle_fd(other.handle), fd);
    struct peer *holder = peer_start();
    touch(holder, &buffer);
    touch_handle(holder, &buffer);
    /* Its end must not put what has the number now. */
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
    eventually(stats().exports == 1);
    expect(fd_is_open(fd));
    touch(holder, &other);
}

TEST(a_revoke_puts_our_get_and_not_the_programs, ON_DOUBLE(RELEASE(2422), HIGH_FDS))
{
    need_new_loader();
    struct shared buffer = share(NULL, BLOCK);
    ze_ipc_mem_handle_t own;
    expect_zero(ze.zeMemGetIpcHandle(CONTEXT, buffer.ptr, &own));
    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
    eventually(DRIVER(calls)("zeMemPutIpcHandle") == 1);
    expect(fd_is_open(handle_fd(&own)));
    expect_zero(ze.zeMemPutIpcHandle(CONTEXT, own));
    expect(!fd_is_open(handle_fd(&own)));
}

static atomic_bool revoked;

static void revoke_and_say_so(void *ptr)
{
    expect_ok(ipccache_revoke(ptr, 0, PATIENCE_MS));
    revoked = true;
}

/* Until then an fd may pin the memory. */
TEST(a_revoke_waits_until_the_handle_is_put, ON_DOUBLE(RELEASE(2422)))
{
    need_new_loader();
    struct shared buffer = share(NULL, BLOCK);
    touch(peer_start(), &buffer);
    DRIVER(hold)("zeMemPutIpcHandle", true);
    pthread_t thread = thread_start(revoke_and_say_so, buffer.ptr);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    sleep_ms(100);
    expect(!revoked);
    DRIVER(hold)("zeMemPutIpcHandle", false);
    thread_join(thread);
}

TEST(nothing_is_put_after_a_free, ON_DOUBLE(RELEASE(2422), HIGH_FDS))
{
    struct shared buffer = share(NULL, BLOCK);
    share_free(NULL, &buffer);
    struct raw other = raw_share(NULL, BLOCK);
    expect_eq(handle_fd(&other.handle), handle_fd(buffer.handle));
    reclaim(NULL);
    eventually(stats().exports == 0);
    expect_zero(DRIVER(calls)("zeMemPutIpcHandle"));
    expect(raw_leads_to(other.handle, &other));
}

TEST(memory_is_shared_again_after_a_revoke_with_or_without_put, ON_DOUBLE(RELEASE(2422)))
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    for (int round = 0; round < 3; round++) {
        touch(NULL, &buffer);
        expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
        share_again(owner, &buffer);
    }
}

TEST(the_fd_of_a_driver_that_makes_one_per_get_is_closed, ON_DOUBLE(RELEASE(2243)))
{
    size_t available = memory_available();
    struct shared buffer = share(NULL, BLOCK);
    share_free(NULL, &buffer);
    reclaim(NULL);
    eventually(memory_available() == available);
}

TEST(exports_stop_before_the_fds_run_out, .needs = CAP_DOUBLE, .in.max_fds = 128)
{
    struct shared first = share(NULL, BLOCK);
    ipccache_desc_t desc;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (int i = 0; i < 64 && status == IPCCACHE_SUCCESS; i++)
        status = ipc_handle_export(&desc, memory_alloc(BLOCK, MEMORY_DEVICE), 1);
    expect_status(status, IPCCACHE_ERR_NO_RESOURCES);
    expect_error("ulimit -n");
    touch(peer_start(), &first);
}
