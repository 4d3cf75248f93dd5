/* Under the preload library, a kept mapping holds up no free, and fails no allocation. */
#include "harness/gate.h"
#include "program.h"

#include <string.h>
#include <unistd.h>

#define KEEP_PLENTY KEPT_FOR_GOOD, "IPCCACHE_KEEP=100%"
/* A wait that should not happen then hangs the test, and one that should is never cut short. */
#define WAIT_FOR_EVER "IPCCACHE_TIMEOUT=inf"

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    OUT_OF_MEMORY = 2,
    LAUNCH_FAILED = 719,
    HELPER_BYTES = 259 * MIB,
};

static size_t percent_of_free(unsigned percent)
{
    return memory_available() / 100 * percent / BLOCK * BLOCK;
}

static void leave_free(size_t bytes)
{
    (void)memory_alloc((memory_available() - bytes) / BLOCK * BLOCK, MEMORY_DEVICE);
}

static void allocate(void *size)
{
    void *ptr;
    expect_zero(the_route()->alloc(&ptr, *(size_t *)size));
    expect_zero(the_route()->last_error());
    expect_zero(the_route()->free(ptr));
}

/* Once it has answered, it has heard of each free so far, and has begun whatever it will do. */
static void let_the_cache_settle(void)
{
    (void)ps_output();
    sleep_ms(200);
}

TEST(memory_that_is_worth_a_close_comes_back_by_itself, .in.env = {KEEP_PLENTY})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, 260 * MIB);
    keep(&buffer);
    withdraw(owner, &buffer);
    eventually(stats().mappings == 0);
    struct shared orphan = offer(owner, 260 * MIB);
    keep(&orphan);
    peer_kill(owner);
    eventually(stats().mappings == 0);
}

TEST(memory_is_freed_without_waiting_for_a_holder_that_uses_it, .in.env = {WAIT_FOR_EVER})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, BLOCK);
    void *ptr = open_checked(&buffer);
    withdraw(owner, &buffer);
    expect_contents(ptr, &buffer);
    expect_zero(calls()->close(ptr));
    eventually(stats().mappings == 0);
}

TEST(memory_is_freed_beside_a_busy_holder, .needs = CAP_GATE,
     .in.env = {KEEP_PLENTY, WAIT_FOR_EVER, GATE_BESIDE_CLOSE})
{
    if (!first_close_unmaps())
        skip_test("this HIP blocks calls on a stream while a close waits for it");
    struct peer *owner = peer_start();
    struct shared buffers[8];
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = lend(owner, 64 * MIB);
        keep(&buffers[i]);
    }
    struct gate gate = gate_shut();
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        withdraw(owner, &buffers[i]);
    gate_open(&gate);
    gate_end(&gate);
    eventually(stats().mappings == 0);
}

/* Half a second for each, as in release 1.0, would be 50 s. */
TEST(memory_frees_share_one_wait_for_a_holder_that_is_stopped, .in.env = {KEEP_PLENTY})
{
    static struct shared buffers[100];
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = lend(owner, 4 * MIB);
        peer_call(holder, keep_here, &buffers[i]);
    }
    peer_stop(holder);
    uint64_t start_ms = now_ms();
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        withdraw(owner, &buffers[i]);
    expect(now_ms() - start_ms < PATIENCE_MS);
    peer_continue(holder);
    eventually(stats_of(holder).mappings == 0);
}

TEST(memory_that_this_process_pins_is_trimmed_for_an_allocation, .needs = CAP_UNIQUE_HANDLES,
     .alone = true, .in.env = {KEPT_FOR_GOOD, "IPCCACHE_KEEP=all", WAIT_FOR_EVER})
{
    struct peer *owner = plain_peer_start();
    struct shared buffer = lend(owner, percent_of_free(60));
    visit(&buffer);
    withdraw(owner, &buffer);
    expect(memory_available() < buffer.size);
    allocate(&buffer.size);
}

/* The holder is in a kernel for as long as the allocation has not had to wait for it. */
static void allocate_beside_a_busy_holder(struct peer *owner, struct peer *allocator)
{
    if (!first_close_unmaps())
        skip_test("this HIP blocks calls on a stream while a close waits for it");
    peer_call(allocator, allocate, &(size_t){BLOCK});
    struct shared buffer = lend(owner, percent_of_free(40));
    keep(&buffer);
    size_t size = memory_available() + buffer.size / 2;
    struct gate gate = gate_shut();
    withdraw(owner, &buffer);
    peer_begin(allocator, allocate, &size);
    expect(!peer_answers_within(allocator, 300));
    gate_open(&gate);
    gate_end(&gate);
    peer_finish(allocator);
}

TEST(memory_that_a_busy_holder_pins_comes_back_for_its_owners_allocation, .needs = CAP_GATE,
     .alone = true, .in.env = {KEEP_PLENTY, WAIT_FOR_EVER, GATE_BESIDE_CLOSE})
{
    struct peer *owner = peer_start();
    allocate_beside_a_busy_holder(owner, owner);
}

TEST(memory_that_a_busy_holder_pins_comes_back_for_a_third_process, .needs = CAP_GATE,
     .alone = true, .in.env = {KEEP_PLENTY, WAIT_FOR_EVER, GATE_BESIDE_CLOSE})
{
    allocate_beside_a_busy_holder(peer_start(), peer_start());
}

TEST(memory_that_is_not_there_gives_the_vendors_error_and_waits_for_no_kernel, .needs = CAP_GATE,
     .in.env = {KEEP_PLENTY, WAIT_FOR_EVER, GATE_BESIDE_CLOSE})
{
    if (!first_close_unmaps())
        skip_test("this HIP blocks calls on a stream while a close waits for it");
    struct peer *owner = peer_start();
    struct shared live = offer(owner, BLOCK);
    struct shared freed = lend(owner, BLOCK);
    keep(&live);
    keep(&freed);
    struct gate gate = gate_shut();
    withdraw(owner, &freed);
    void *ptr;
    expect_eq(the_route()->alloc(&ptr, (size_t)1 << 44), OUT_OF_MEMORY);
    expect_eq(the_route()->last_error(), the_route()->starts_itself ? OUT_OF_MEMORY : 0);
    gate_open(&gate);
    gate_end(&gate);
    uint64_t opens = stats().driver_opens;
    visit(&live);
    expect_eq(stats().driver_opens, opens);
}

TEST(memory_that_its_owner_still_has_is_not_waited_for, .needs = CUDA_DOUBLE,
     .in.env = {WAIT_FOR_EVER})
{
    struct shared live = offer(peer_start(), BLOCK);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "inf"));
    keep(&live);
    struct gate gate = gate_shut();
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "1ms"));
    eventually(strstr(ps_output(), "closing"));
    void *ptr;
    expect_eq(the_route()->alloc(&ptr, memory_available() + BLOCK), OUT_OF_MEMORY);
    gate_open(&gate);
    gate_end(&gate);
}

TEST(memory_less_than_a_helper_context_takes_waits_for_a_revoke, .needs = CUDA_DOUBLE,
     .in.env = {KEPT_FOR_GOOD})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, BLOCK);
    keep(&buffer);
    withdraw(owner, &buffer);
    let_the_cache_settle();
    expect_zero(DRIVER(calls)("cuCtxCreate"));
    expect_eq(stats().mappings, 1);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
    expect_zero(DRIVER(count)(DOUBLE_STALLED_LAUNCHES));
}

TEST(memory_a_little_less_than_a_helper_context_takes_comes_back_in_time, .needs = CUDA_DOUBLE,
     .in.env = {KEEP_PLENTY})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, 250 * MIB);
    keep(&buffer);
    withdraw(owner, &buffer);
    eventually(stats().mappings == 0);
}

TEST(memory_of_a_nearly_full_device_goes_to_no_helper_context, .needs = CUDA_DOUBLE,
     .in.env = {KEEP_PLENTY, WAIT_FOR_EVER, "IPCCACHE_LOG=error"})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, 300 * MIB);
    keep(&buffer);
    leave_free(700 * MIB);
    withdraw(owner, &buffer);
    let_the_cache_settle();
    peer_call(owner, allocate, &(size_t){600 * MIB});
    expect_eq(stats().mappings, 1);
    peer_call(owner, allocate, &(size_t){1000 * MIB});
    expect_zero(stats().mappings);
    expect_zero(DRIVER(calls)("cuCtxCreate"));
}

TEST(memory_of_a_helper_context_goes_to_an_allocation_that_fails, .needs = CUDA_DOUBLE,
     .in.env = {KEEP_PLENTY, WAIT_FOR_EVER})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, 300 * MIB);
    keep(&buffer);
    size_t all = memory_available() + buffer.size;
    DRIVER(hold)("cuCtxDestroy", true);
    withdraw(owner, &buffer);
    eventually(stats().mappings == 0);
    expect_eq(memory_available() + HELPER_BYTES, all);
    peer_begin(owner, allocate, &all);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    DRIVER(hold)("cuCtxDestroy", false);
    peer_finish(owner);
}

TEST(memory_that_a_spoilt_context_pins_is_reported, .needs = CUDA_DOUBLE,
     .in.env = {KEPT_FOR_GOOD, "IPCCACHE_LOG=off"})
{
    struct peer *owner = peer_start();
    struct shared kept = offer(owner, BLOCK);
    struct shared used = offer(owner, BLOCK);
    keep(&kept);
    void *ptr = open_checked(&used);
    DRIVER(fail)(kit->close_call, 0, -1, LAUNCH_FAILED);
    expect_eq(calls()->close(ptr), LAUNCH_FAILED);
    eventually(share_revoke(owner, &used, 20, NULL) == IPCCACHE_ERR_BUSY);
    char error[ERROR_SIZE];
    eventually(share_revoke(owner, &kept, 20, error) == IPCCACHE_ERR_BUSY);
    expect_text(error, "refuses the close");
    expect_eq(stats().pinned_bytes, BLOCK);
    DRIVER(fail)(kit->close_call, 0, 0, 0);
    expect_zero(calls()->close(ptr));
}

static void lock_for_a_checkpoint(void *pid)
{
    int (*lock)(int, void *) =
        (int (*)(int, void *))dlsym(driver_library, "cuCheckpointProcessLock");
    expect_zero(lock(*(int *)pid, NULL));
}

TEST(memory_is_unmapped_before_a_checkpoint, .needs = CUDA_DOUBLE,
     .in.env = {KEPT_FOR_GOOD, WAIT_FOR_EVER})
{
    struct peer *owner = peer_start();
    struct shared buffer = offer(owner, BLOCK);
    int pid = getpid();
    keep(&buffer);
    peer_call(owner, lock_for_a_checkpoint, &pid);
    expect_zero(stats().mappings);
    expect_zero(DRIVER(count)(DOUBLE_CONTEXTS));
    keep(&buffer);
    lock_for_a_checkpoint(&pid);
    expect_zero(stats().mappings);
}

TEST(memory_is_unmapped_before_a_reset, .needs = CAP_RESET, .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    expect_zero(the_route()->reset());
    expect_eq(stats().mappings, 0);
    expect_eq(stats().driver_closes, stats().driver_opens);
    expect_zero(tools->set_device(0));
    expect_zero(kit->reset());
    visit(&buffer);
}

TEST(memory_of_one_context_stays_mapped_when_another_is_destroyed, .needs = CAP_CONTEXTS,
     .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    expect_zero(kit->context_create());
    expect_zero(kit->context_destroy());
    expect_eq(stats().mappings, 1);
}
