/* Under the preload library, cached mappings keep no memory from a program that expects it back. */
#include "program.h"

enum {
    FREE_WAIT_MS = 5,
    ROOM_WAIT_MS = 10000
};

static size_t most_of_the_device(void)
{
    return memory_available() / 5 * 3 / BLOCK * BLOCK;
}

static void visit_in_peer(void *buffer)
{
    visit(buffer);
}

static void hold_closes(bool hold)
{
    DRIVER(hold)(kit->close_call, hold);
    if (the_route()->hip_version)
        DRIVER(hold)("hipFree", hold);
}

/* A loaded machine may use up the bound of a wait, so that is the only excuse. */
TEST(memory_is_unmapped_when_its_free_returns)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 5; round++) {
        struct shared buffer = lend(owner, BLOCK);
        visit(&buffer);
        uint64_t start_ms = now_ms();
        withdraw(owner, &buffer);
        expect(stats().mappings == 0 || now_ms() - start_ms >= FREE_WAIT_MS);
    }
}

TEST(memory_is_freed_without_waiting_for_a_holder_that_uses_it)
{
    struct peer *owner = peer_start();
    bool waited_it_out = true;
    for (int round = 0; round < 20 && waited_it_out; round++) {
        struct shared buffer = lend(owner, BLOCK);
        void *ptr = open_checked(&buffer);
        uint64_t start_ms = now_ms();
        withdraw(owner, &buffer);
        waited_it_out = now_ms() - start_ms >= FREE_WAIT_MS;
        expect_contents(ptr, &buffer);
        expect_zero(calls()->close(ptr));
        eventually(stats().mappings == 0);
    }
    expect(!waited_it_out);
}

TEST(memory_is_freed_though_a_holder_is_stopped)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    struct shared buffer = lend(owner, BLOCK);
    peer_call(holder, visit_in_peer, &buffer);
    peer_stop(holder);
    withdraw(owner, &buffer);
    peer_continue(holder);
    eventually(stats_of(holder).mappings == 0);
}

TEST(memory_that_this_process_pins_is_trimmed_for_an_allocation, .needs = CAP_UNIQUE_HANDLES,
     .alone = true, .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct peer *owner = plain_peer_start();
    struct shared buffer = lend(owner, most_of_the_device());
    visit(&buffer);
    withdraw(owner, &buffer);
    expect(memory_available() < buffer.size);

    void *ptr;
    expect_zero(the_route()->alloc(&ptr, buffer.size));
    expect_zero(the_route()->last_error());
    expect_zero(the_route()->free(ptr));
}

static void allocate_again(void *arg)
{
    struct shared *freed = arg;
    uint64_t start_ms = now_ms();
    if (the_route()->alloc(&freed->ptr, freed->size) != 0) {
        expect(now_ms() - start_ms >= ROOM_WAIT_MS);
        return;
    }
    expect_zero(the_route()->last_error());
    expect_zero(the_route()->free(freed->ptr));
}

TEST(memory_that_a_slow_holder_pins_is_reclaimed_for_an_allocation, .needs = CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, most_of_the_device());
    visit(&buffer);
    hold_closes(true);
    withdraw(owner, &buffer);
    expect(memory_available() < buffer.size);

    peer_begin(owner, allocate_again, &buffer);
    sleep_ms(50);
    hold_closes(false);
    peer_finish(owner);
}

TEST(memory_that_is_not_there_still_gives_the_vendors_error)
{
    void *ptr;
    expect_eq(the_route()->alloc(&ptr, (size_t)1 << 44), 2);
    expect_eq(the_route()->last_error(), the_route()->starts_itself ? 2 : 0);
}

TEST(memory_is_unmapped_before_a_reset, .needs = CAP_RESET)
{
    struct shared buffer = offer(peer_start(), BLOCK);
    visit(&buffer);
    expect_zero(the_route()->reset());
    expect_eq(stats().mappings, 0);
    expect_eq(stats().driver_closes, 1);
    expect_zero(tools->set_device(0));
    expect_zero(kit->reset());
    visit(&buffer);
}
