/* The library between two processes, where a real runtime has shown a fault or could hide one.
 * Whether memory has come back is asked of the simulated kernel driver, not of HIP. */
#include "harness/test.h"
#include "kfdsim/control.h"
#include "kits/hip.h"

#include <stdatomic.h>

enum {
    /* Far more than queues take, which come and go as HIP likes. Only touched pages cost memory. */
    LARGE = 1024 * MIB,
    /* In dma-buf mode ROCr gives up on an owner's answer after 10 s. */
    LONGER_THAN_ROCR_WAITS_MS = 12000
};

static const struct kfdsim_control *simulator(void)
{
    const struct kfdsim_control *control = kfdsim_find();
    expect(control);
    return control;
}

/* Gives the VRAM in use, of which the one buffer that this process has imported is LARGE. */
static uint64_t expect_one_large_import(void)
{
    uint64_t used = simulator()->vram_used(0);
    expect_eq(simulator()->foreign_buffers(), 1);
    expect(used >= LARGE);
    return used;
}

static void expect_large_import_comes_back(uint64_t used_before)
{
    eventually(stats().mappings == 0);
    eventually(simulator()->foreign_buffers() == 0);
    eventually(simulator()->vram_used(0) < used_before - LARGE / 2);
}

static void get_inner_handle(void *arg)
{
    struct shared *shared = arg;
    expect_ok(ipc_handle_get(shared->handle, (char *)shared->ptr + 100));
}

TEST(a_handle_and_a_descriptor_share_one_import)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, 4 * BLOCK);
    peer_call(owner, get_inner_handle, &buffer);
    void *base;
    expect_ok(ipc_handle_open(&base, buffer.handle));
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect(ref.ptr == base);
    expect_ok(ipc_handle_close(base));
    let_go(NULL, ref);
    touch(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(simulator()->foreign_buffers(), 1);
    expect(simulator()->is_mapped(0, base));
}

/* A small allocation is a fragment of a block that ROCr keeps. */
static void free_and_reallocate(void)
{
    struct peer *owner = peer_start();
    for (unsigned long round = 0; round < test_rounds(50, 2000); round++) {
        struct shared buffer = share(owner, round % 2 ? 2 * BLOCK : 1000);
        touch(NULL, &buffer);
        share_free(owner, &buffer);
    }
    eventually(ipccache_progress() == IPCCACHE_SUCCESS && stats().mappings == 0);
    eventually(simulator()->foreign_buffers() == 0);
}

TEST(an_address_that_is_allocated_again_shows_its_new_bytes)
{
    free_and_reallocate();
}

TEST(an_address_that_is_allocated_again_shows_its_new_bytes_with_manual_closes,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    free_and_reallocate();
}

static void kill_the_owner_of(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, LARGE, kind);
    touch(NULL, &buffer);
    uint64_t used = expect_one_large_import();
    peer_kill(owner);
    expect_large_import_comes_back(used);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_dead_owners_vram_comes_back, .alone = true)
{
    kill_the_owner_of(MEMORY_DEVICE);
}

TEST(a_dead_owners_vmm_chunk_comes_back, .needs = CAP_VMM, .alone = true)
{
    kill_the_owner_of(MEMORY_VMM);
}

/* HIP's last command on a stream keeps a reference to the memory that it used. */
static void copy_on_a_stream_and_free(int device)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, LARGE);
    ipccache_ref_t ref;
    void *stream;
    expect_zero(tools->set_device(device));
    void *copy = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_zero(kit->stream_create(&stream));
    expect_ok(ipc_handle_acquire(&ref, &buffer.desc, 0));
    void *mapped = ref.ptr;
    expect_zero(kit->copy_async(copy, mapped, MIB, stream));
    expect_zero(kit->stream_sync(stream));
    expect_pattern(copy, SAMPLE, buffer.seed, 0);
    expect_ok(ipc_handle_release(&ref));

    uint64_t used = expect_one_large_import();
    share_free(owner, &buffer);
    expect_large_import_comes_back(used);
    void *base = NULL;
    size_t size = 0;
    /* A queue that the close has made may lie there by now, but not the mapping. */
    expect(hip_api.hipMemGetAddressRange(&base, &size, mapped) != HIP_OK || size < LARGE);
    expect_zero(kit->stream_destroy(stream));
}

TEST(freed_vram_comes_back_after_a_copy_on_a_stream, .needs = CAP_HIP, .alone = true)
{
    copy_on_a_stream_and_free(0);
}

TEST(freed_vram_comes_back_after_a_copy_on_another_devices_stream,
     .needs = CAP_HIP | CAP_TWO_DEVICES, .alone = true)
{
    if (hip_api.version < HIP_RELEASE(6, 0))
        skip_test("HIP 5 refuses that copy, also with no library");
    copy_on_a_stream_and_free(1);
}

/* In dma-buf mode ROCr 6.3 keeps the size in a signed 32-bit word. */
TEST(an_allocation_of_two_gib_opens, .alone = true)
{
    struct shared buffer = share(peer_start(), (size_t)2048 * MIB);
    touch(NULL, &buffer);
}

static void get_handle_and_free(void *handle)
{
    void *ptr = NULL;
    expect_zero(tools->alloc(&ptr, 32 * BLOCK));
    expect_zero(tools->get(handle, ptr));
    expect_zero(tools->free(ptr));
}

TEST(an_untracked_handle_of_freed_memory_does_not_open)
{
    struct peer *owner = peer_start();
    struct hip_handle handle = {0};
    void *ptr;
    peer_call(owner, get_handle_and_free, &handle);
    expect(ipc_handle_open(&ptr, &handle) != IPCCACHE_SUCCESS);
    expect_zero(simulator()->foreign_buffers());
}

TEST(a_descriptor_of_memory_that_was_just_freed_is_stale)
{
    struct peer *owner = peer_start();
    for (unsigned long round = 0; round < test_rounds(50, 2000); round++) {
        struct shared buffer = share(owner, 32 * BLOCK);
        share_free(owner, &buffer);
        expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
    }
}

/* With a large BAR, ROCr keeps a freed block, and the CPU's view of it. */
TEST(freed_vram_is_not_exported_as_plain_memory)
{
    struct shared buffer = share(NULL, BLOCK);
    share_free(NULL, &buffer);
    expect_status(ipc_handle_export(&buffer.desc, buffer.ptr, buffer.size), IPCCACHE_ERR_INVALID);
}

struct miss {
    struct shared buffer;
    atomic_bool returned;
};

static void miss_or_time_out(void *arg)
{
    struct miss *miss = arg;
    ipccache_ref_t ref;
    ipccache_status_t status = ipc_handle_acquire(&ref, &miss->buffer.desc, 0);
    if (status == IPCCACHE_SUCCESS) {
        expect_contents(ref.ptr, &miss->buffer);
        expect_ok(ipc_handle_release(&ref));
    } else {
        expect_status(status, IPCCACHE_ERR_TIMEOUT);
    }
    miss->returned = true;
}

/* ROCr's thread in the owner dies of SIGPIPE if it answers a holder that has given up. It answers
 * in turn, so it has done that before it serves the last buffer. */
TEST(an_owner_survives_a_miss_while_it_is_stopped)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, 2 * BLOCK);
    struct miss miss = {.buffer = buffers[1]};
    touch(NULL, &buffers[0]);
    peer_stop(owner);
    uint64_t stopped_ms = now_ms();
    pthread_t thread = thread_start(miss_or_time_out, &miss);
    eventually(miss.returned || now_ms() - stopped_ms > LONGER_THAN_ROCR_WAITS_MS);
    peer_continue(owner);
    thread_join(thread);
    touch(NULL, &buffers[2]);
    share_free(owner, &buffers[2]);
}

/* One thread, which allocates while the library closes an evicted mapping in the background. */
TEST(an_allocation_beside_a_background_close_is_sound, .needs = CAP_HIP,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=0"})
{
    struct shared buffer = share(peer_start(), 2 * BLOCK);
    for (unsigned long round = 0; round < test_rounds(300, 20000); round++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &buffer.desc, 0));
        expect_ok(ipc_handle_release(&ref));
        uint64_t released_ms = now_ms();
        do { /* So the next open overlaps no close. */
            void *own = NULL;
            void *base = NULL;
            size_t size = 0;
            expect_zero(hip_api.hipMalloc(&own, 2 * BLOCK));
            expect_zero(hip_api.hipMemGetAddressRange(&base, &size, own));
            expect(base == own && size == 2 * BLOCK);
            expect_zero(hip_api.hipFree(own));
            expect_ok(ipccache_progress());
            expect_range(now_ms() - released_ms, 0, PATIENCE_MS);
        } while (stats().driver_closes <= round);
    }
}

/* Nothing is freed until the close is over, so one allocation may get the chunk's addresses. */
TEST(allocations_beside_a_background_close_of_a_chunk_stay_known_to_hip, .needs = CAP_VMM,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=0"})
{
    struct shared buffer = share_kind(peer_start(), 2 * BLOCK, MEMORY_VMM);
    for (unsigned long round = 0; round < test_rounds(30, 2000); round++) {
        expect_ok(acquire_status(NULL, &buffer));
        void *own[32];
        size_t count = 0;
        for (; count < COUNT_OF(own) && stats().driver_closes <= round; count++)
            expect_zero(hip_api.hipMalloc(&own[count], 2 * BLOCK));
        eventually(stats().driver_closes > round);
        while (count-- > 0) {
            void *base = NULL;
            size_t size = 0;
            expect_zero(hip_api.hipMemGetAddressRange(&base, &size, own[count]));
            expect(base == own[count]);
            expect_zero(hip_api.hipFree(own[count]));
        }
    }
}
