/* The route's module has the name of an MPI runtime's library, and that runtime's cache is off. */
#include "harness/gate.h"
#include "program.h"

#include <stdlib.h>

TEST(runtime_mappings_are_kept_at_once_and_come_back_by_themselves)
{
    struct peer *owner = peer_start();
    struct shared small = offer(owner, 64 * KIB);
    struct shared large = lend(owner, memory_available() / 2);
    visit(&small);
    visit(&large);
    expect_eq(stats().mappings, 2);
    withdraw(owner, &large);
    eventually(stats().mappings == 1);
}

TEST(runtime_closes_wait_for_no_kernel, .needs = CAP_GATE)
{
    struct shared buffer = offer(peer_start(), BLOCK);
    struct gate gate = gate_shut();
    for (int i = 0; i < 10; i++) {
        void *ptr;
        expect_zero(calls()->open(&ptr, buffer.handle, open_flags()));
        expect_zero(calls()->close(ptr));
    }
    gate_open(&gate);
    gate_end(&gate);
    expect_eq(stats().hits, 9);
}

TEST(runtime_opens_show_what_replaced_freed_memory)
{
    struct peer *owner = peer_start();
    (void)offer(owner, 512); /* keeps the block of the small ones alive */
    for (size_t size = 64 * KIB; size <= 2 * BLOCK; size *= 2) {
        struct shared pair[] = {lend(owner, size), lend(owner, size)};
        visit(&pair[0]);
        visit(&pair[1]);
        withdraw(owner, &pair[0]);
        withdraw(owner, &pair[1]);
    }
    expect_eq(stats().misses, stats().driver_opens);
}

static void visit_as_any_program(void *buffer)
{
    visit(buffer);
    expect_zero(stats().mappings);
}

TEST(runtime_with_its_own_cache_on_is_like_any_program)
{
    struct shared buffer = offer(peer_start(), BLOCK);
    struct path on = path_of("%s=1", getenv("RUNTIME_VARIABLE"));
    struct peer *holder = peer_start(.env = {on.text});
    peer_call(holder, visit_as_any_program, &buffer);
}

static void visit_here(void *buffer)
{
    visit(buffer);
}

/* The runtime's own cache would have waited as long, and neither UCX nor Open MPI survives a
 * failure. */
TEST(runtime_opens_outwait_a_kernel_that_keeps_freed_memory_in_their_way,
     .needs = CAP_GATE | CAP_OVERLAP_REFUSED, .in.env = {"IPCCACHE_TIMEOUT=50ms"})
{
    struct peer *owner = peer_start();
    (void)offer(owner, 512);
    struct shared pair[] = {lend(owner, 64 * KIB), lend(owner, 64 * KIB)};
    visit(&pair[0]);
    visit(&pair[1]);
    struct gate gate = gate_shut();
    withdraw(owner, &pair[0]);
    withdraw(owner, &pair[1]);
    struct shared both = offer(owner, 128 * KIB);
    pthread_t visitor = thread_start(visit_here, &both);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    sleep_ms(200);
    gate_open(&gate);
    thread_join(visitor);
    gate_end(&gate);
}
