/* Stream-ordered memory: pointers are mapped only while in use, and their pool until it is dead. */
#include "harness/test.h"
#include "kits/hip.h"

#include <fcntl.h>

enum {
    CUDA_DOUBLE = CAP_POOLS | CAP_CUDA | CAP_DOUBLE
};

static void revoke_and_free(struct peer *owner, const struct shared *buffer)
{
    expect_ok(share_revoke(owner, buffer, PATIENCE_MS, NULL));
    share_free(owner, buffer);
}

static void pool_memory_is_shared(void)
{
    static const size_t sizes[] = {3, 5000, BLOCK, 40 * MIB};
    struct peer *owner = peer_start();
    ipccache_ref_t refs[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct shared buffer = share_kind(owner, sizes[i], MEMORY_POOL);
        refs[i] = hold(NULL, &buffer);
    }
    expect_eq(stats().mappings, COUNT_OF(sizes));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        let_go(NULL, refs[i]);
}

TEST(pool_memory_of_any_size_is_shared, .needs = CAP_POOLS)
{
    pool_memory_is_shared();
}

TEST(pool_memory_needs_no_ptrace_right_and_no_pidfd, .needs = CAP_POOLS, .in.no_ptrace = true)
{
    pool_memory_is_shared();
}

TEST(a_pool_pointer_is_mapped_until_its_last_release_and_no_longer, .needs = CAP_POOLS)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    ipccache_ref_t first = hold(NULL, &buffer);
    ipccache_ref_t second = hold(NULL, &buffer);
    expect(first.ptr == second.ptr);
    let_go(NULL, first);
    expect_ok(ipccache_trim());
    expect_contents(second.ptr, &buffer);
    let_go(NULL, second);
    eventually(stats().mappings == 0);
    touch(NULL, &buffer);
}

/* In another thread the driver's free would race the program's wait, which trims the pools. */
TEST(a_pool_pointer_is_freed_before_its_last_release_returns, .needs = CAP_POOLS | CAP_CUDA)
{
    struct shared buffers[3];
    ipccache_ref_t refs[COUNT_OF(buffers)];
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    for (unsigned long round = test_rounds(100, 10000); round > 0; round--) {
        for (size_t i = 0; i < COUNT_OF(buffers); i++)
            expect_ok(ipc_handle_acquire(&refs[i], &buffers[i].desc, 0));
        for (size_t i = 0; i < COUNT_OF(buffers); i++) {
            expect_ok(ipc_handle_release(&refs[i]));
            expect_eq(stats().mappings, COUNT_OF(buffers) - 1 - i);
            expect_zero(kit->stream_sync(stream));
        }
    }
    expect_zero(kit->stream_destroy(stream));
}

/* That wait would trim the pools beside other threads' imports and frees. */
TEST(once_a_pool_is_imported_the_librarys_copies_wait_for_no_stream, .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffers[] = {share_kind(owner, BLOCK, MEMORY_POOL), share(owner, BLOCK),
                               share_kind(owner, BLOCK, MEMORY_PLAIN)};
    char bytes[COUNT_OF(buffers)][SAMPLE];
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    long waits = DRIVER(calls)("cuStreamSynchronize");
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        bool plain = buffers[i].kind == MEMORY_PLAIN; /* whose read waits for the stream first */
        expect_ok(
            ipccache_read(bytes[i], &buffers[i].desc, 0, SAMPLE, plain ? stream : IPCCACHE_SYNC));
    }
    expect_eq(DRIVER(calls)("cuStreamSynchronize"), waits);
    expect_eq(DRIVER(calls)("cuEventSynchronize"), COUNT_OF(buffers));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        expect_pattern(bytes[i], SAMPLE, buffers[i].seed, 0);
    let_go(NULL, ref);
    expect_zero(kit->stream_destroy(stream));
}

static ipccache_status_t try_until_answered(ipccache_ref_t *ref, const struct shared *buffer)
{
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(ref, &buffer->desc, 0)) != IPCCACHE_ERR_AGAIN);
    return status;
}

TEST(try_acquire_imports_a_pool_in_the_background_and_its_pointer_in_the_caller,
     .needs = CUDA_DOUBLE)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    ipccache_ref_t ref;
    expect_status(ipc_handle_try_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_AGAIN);
    eventually(DRIVER(calls)(kit->pool_import_call) == 1);
    sleep_ms(100);
    expect_eq(DRIVER(calls)("cuMemPoolImportPointer"), 0);
    expect_ok(try_until_answered(&ref, &buffer));
    expect_contents(ref.ptr, &buffer);
    expect_eq(DRIVER(calls)(kit->pool_import_call), 1);
    expect_eq(stats().misses, 1);
    let_go(NULL, ref);
}

/* In another thread the driver's first import into a pool can deadlock with the program's wait. */
TEST(a_program_may_wait_for_its_stream_between_tries_of_pool_memory, .needs = CAP_POOLS | CAP_CUDA)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    for (unsigned long round = test_rounds(50, 10000); round > 0; round--) {
        ipccache_ref_t ref;
        ipccache_status_t status;
        while ((status = ipc_handle_try_acquire(&ref, &buffer.desc, 0)) == IPCCACHE_ERR_AGAIN)
            for (int wait = 0; wait < 100; wait++)
                expect_zero(kit->stream_sync(stream));
        expect_ok(status);
        expect_contents(ref.ptr, &buffer);
        let_go(NULL, ref);
        expect_ok(ipccache_trim());
    }
    expect_zero(kit->stream_destroy(stream));
}

TEST(a_pool_pointer_is_freed_after_a_reset_of_its_context, .needs = CAP_POOLS | CAP_CUDA)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    touch(NULL, &buffer);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_zero(kit->reset());
    let_go(NULL, ref);
    touch(NULL, &buffer);
    eventually(stats().mappings == 0);
}

TEST(try_acquire_reports_a_pointer_that_its_pool_refuses, .needs = CUDA_DOUBLE)
{
    enum {
        INVALID_VALUE = 1
    };
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    ipccache_ref_t ref;
    DRIVER(fail)("cuMemPoolImportPointer", 0, -1, INVALID_VALUE);
    expect(try_until_answered(&ref, &buffer) != IPCCACHE_SUCCESS);
    expect_eq(ipccache_last_driver_error(), INVALID_VALUE);
    DRIVER(fail)("cuMemPoolImportPointer", 0, 0, 0);
    expect_ok(try_until_answered(&ref, &buffer));
    let_go(NULL, ref);
}

static void reacquire(void *arg)
{
    for (unsigned long round = test_rounds(200, 20000); round > 0; round--)
        touch(NULL, arg);
}

TEST(a_pool_pointer_that_is_imported_during_its_close_stays_mapped, .needs = CAP_POOLS)
{
    struct shared buffer = share_kind(peer_start(), SAMPLE, MEMORY_POOL);
    threads_run(2, reacquire, &buffer);
}

TEST(two_devices_share_a_pool_import_and_release_it_apart, .needs = CAP_POOL_KIND | CAP_TWO_DEVICES)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    ipccache_ref_t other;
    ipccache_status_t status = ipc_handle_acquire(&other, &buffer.desc, 1);
    if (status == IPCCACHE_ERR_ACCESS && !kit_has(CAP_DOUBLE))
        skip_test("devices 0 and 1 are not peers");
    expect_ok(status);
    ipccache_ref_t ref = hold(NULL, &buffer);
    let_go(NULL, other);
    eventually(stats().mappings == 1);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
}

TEST(a_reused_pool_address_shows_the_new_allocation, .needs = CAP_POOLS)
{
    skip_on_hip(5, 2, "hangs in hipStreamDestroy while a pool has a free block");
    struct peer *owner = peer_start();
    for (size_t round = 1; round <= 10; round++) {
        struct shared buffer = share_kind(owner, round * 100 * KIB, MEMORY_POOL);
        touch(NULL, &buffer);
        revoke_and_free(owner, &buffer);
        expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
    }
}

TEST(revoking_pool_memory_waits_for_its_release, .needs = CAP_POOLS)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t ref = hold(NULL, &buffer);
    eventually(share_revoke(owner, &buffer, 20, NULL) == IPCCACHE_ERR_BUSY);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    revoke_and_free(owner, &buffer);
}

TEST(a_pool_is_imported_once_for_all_its_pointers, .needs = CAP_POOL_KIND | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 5; round++) {
        struct shared buffer = share_kind(owner, BLOCK, MEMORY_POOL);
        touch(NULL, &buffer);
        revoke_and_free(owner, &buffer);
    }
    expect_eq(DRIVER(calls)(kit->pool_import_call), 1);
}

/* A driver that counts imports would never unmap a pointer that is imported twice and freed once.
 */
TEST(a_pool_pointer_is_imported_once_for_all_its_exports, .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t first = hold(NULL, &buffer);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    share_again(owner, &buffer);
    ipccache_ref_t second = hold(NULL, &buffer);
    expect_eq(DRIVER(calls)("cuMemPoolImportPointer"), 1);
    let_go(NULL, first);
    eventually(stats().mappings == 1);
    expect_contents(second.ptr, &buffer);
    let_go(NULL, second);
}

static void trim(void *unused)
{
    (void)unused;
    expect_ok(ipccache_trim());
}

/* https://github.com/NVIDIA/cuda-python/issues/2784 */
TEST(no_pool_is_exported_while_another_is_being_destroyed, .needs = CUDA_DOUBLE)
{
    struct peer *other = peer_start();
    struct shared theirs = share_kind(other, BLOCK, MEMORY_POOL);
    struct shared mine = share_kind(NULL, BLOCK, MEMORY_POOL);
    touch(NULL, &theirs);
    eventually(stats().mappings == 0);
    DRIVER(hold)("cuMemPoolDestroy", true);
    pthread_t trimmer = thread_start(trim, NULL);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    peer_begin(other, touch_here, &mine);
    expect(!peer_answers_within(other, 200));
    DRIVER(hold)("cuMemPoolDestroy", false);
    peer_finish(other);
    thread_join(trimmer);
}

TEST(an_imported_pool_does_not_keep_a_dead_owners_memory, .needs = CAP_POOLS, .alone = true)
{
    enum {
        SIZE = 1024 * MIB
    };
    size_t before = memory_available();
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, SIZE, MEMORY_POOL);
    touch(NULL, &buffer);
    expect(memory_available() + SIZE <= before);
    peer_kill(owner);
    eventually(memory_available() + SIZE / 2 > before);
}

static void destroy_pool(void *unused)
{
    (void)unused;
    expect_zero(kit->pool_destroy());
}

TEST(a_new_pool_is_not_mistaken_for_a_destroyed_one, .needs = CAP_POOLS | CAP_CUDA)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 8; round++) {
        struct shared buffer = share_kind(owner, BLOCK, MEMORY_POOL);
        ipccache_ref_t ref;
        expect_ok(round % 2 ? try_until_answered(&ref, &buffer)
                            : ipc_handle_acquire(&ref, &buffer.desc, 0));
        expect_contents(ref.ptr, &buffer);
        let_go(NULL, ref);
        revoke_and_free(owner, &buffer);
        peer_run(owner, destroy_pool);
    }
}

static int count_inheritable_fds(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

TEST(no_fd_of_a_pool_survives_an_exec, .needs = CAP_POOLS | CAP_CUDA)
{
    struct shared theirs = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    memory_free(memory_alloc(BLOCK, MEMORY_POOL));
    int before = count_inheritable_fds();
    touch(NULL, &theirs);
    expect_eq(count_inheritable_fds(), before);
}
