/* Which mappings stay after an unmodified program has closed them. */
#include "harness/gate.h"
#include "program.h"

static void need_a_close_that_unmaps(void)
{
    if (!first_close_unmaps())
        skip_test("this HIP's own close gives no memory back, so every mapping is kept");
}

static void expect_not_kept(const struct shared *buffer)
{
    for (int i = 0; i < 3; i++) {
        visit(buffer);
        expect_zero(stats().mappings);
    }
}

TEST(keeping_nothing_that_was_opened_only_once)
{
    need_a_close_that_unmaps();
    struct peer *owner = peer_start();
    for (int i = 0; i < 4; i++) {
        struct shared buffer = offer(owner, BLOCK);
        visit(&buffer);
        expect_zero(stats().mappings);
    }
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

TEST(keeping_nothing_that_came_back_too_late, .in.env = {"IPCCACHE_IDLE_TIMEOUT=1ms"})
{
    need_a_close_that_unmaps();
    struct shared buffer = offer(peer_start(), BLOCK);
    visit(&buffer);
    sleep_ms(5);
    visit(&buffer);
    expect_zero(stats().mappings);
}

TEST(keeping_nothing_that_is_untracked, .in.env = {KEPT_FOR_GOOD})
{
    need_a_close_that_unmaps();
    struct shared buffer = offer(peer_start(.env = {"IPCCACHE_TRACK=n"}), BLOCK);
    expect_not_kept(&buffer);
}

TEST(keeping_no_more_than_a_share_of_the_free_memory, .alone = true, .in.env = {KEPT_FOR_GOOD})
{
    need_a_close_that_unmaps();
    struct peer *owner = peer_start();
    (void)offer(owner, BLOCK); /* so that its context is counted */
    size_t two_percent = memory_available() / 50 / BLOCK * BLOCK;
    struct shared first = offer(owner, two_percent);
    struct shared second = offer(owner, two_percent);
    keep(&first);
    visit(&second);
    visit(&second);
    expect_eq(stats().mappings, 1);
    expect_ok(ipccache_configure("KEEP", "10%"));
    visit(&second);
    expect_eq(stats().mappings, 2);
}

TEST(keeping_all_is_as_for_the_api, .needs = CAP_UNIQUE_HANDLES,
     .in.env = {"IPCCACHE_KEEP=all", KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(.env = {"IPCCACHE_TRACK=n"}), 64 * KIB);
    visit(&buffer);
    expect_eq(stats().mappings, 1);
}

TEST(keeping_ends_after_the_timeout_and_needs_no_helper_context)
{
    need_a_close_that_unmaps();
    struct peer *owner = peer_start();
    struct shared buffer = offer(owner, BLOCK);
    struct shared small = offer(owner, 64 * KIB);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "inf"));
    keep(&buffer);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "10ms"));
    /* On CUDA it goes with the program's next close. */
    eventually(((void)(kit_has(CAP_CUDA) && (visit(&small), true)), stats().mappings == 0));
    if (kit_has(CAP_CUDA | CAP_DOUBLE))
        expect_zero(DRIVER(calls)("cuCtxCreate"));
}

/* With an idle mapping in its way, the open would wait for the kernel, and then fail. */
TEST(keeping_delays_no_open_of_the_memory_that_replaced_it, .needs = CAP_GATE,
     .in.env = {KEPT_FOR_GOOD, "IPCCACHE_TIMEOUT=inf", GATE_BESIDE_CLOSE})
{
    need_a_close_that_unmaps();
    static const size_t sizes[][2] = {{64 * KIB, 256 * KIB},
                                      {MIB, BLOCK},
                                      {BLOCK, BLOCK},
                                      {BLOCK, 2 * BLOCK},
                                      {3 * MIB, 4 * MIB}};
    struct peer *owner = peer_start();
    (void)offer(owner, 512); /* keeps the block of the small ones alive */
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct shared old[] = {lend(owner, sizes[i][0]), lend(owner, sizes[i][0])};
        for (size_t visits = 0; visits < 4; visits++)
            visit(&old[visits % 2]);
        struct gate gate = gate_shut();
        withdraw(owner, &old[0]);
        withdraw(owner, &old[1]);
        struct shared fresh = lend(owner, sizes[i][1]);
        void *ptr;
        expect_zero(calls()->open(&ptr, fresh.handle, open_flags()));
        gate_open(&gate);
        gate_end(&gate);
        expect_contents(ptr, &fresh);
        expect_zero(calls()->close(ptr));
        withdraw(owner, &fresh);
        expect_ok(ipccache_trim());
    }
}

TEST(keeping_nothing_once_a_second_context_has_opened, .needs = CAP_CONTEXTS,
     .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    expect_zero(kit->context_create());
    expect_not_kept(&buffer);
    expect_zero(kit->context_destroy());
    expect_not_kept(&buffer);
}

TEST(keeping_survives_a_bad_handle_that_waits_for_nothing, .needs = CAP_CUDA | CAP_DOUBLE,
     .in.env = {KEPT_FOR_GOOD, "IPCCACHE_TIMEOUT=inf"})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    struct gate gate = gate_shut();
    void *ptr;
    buffer.handle[IPCCACHE_HANDLE_SIZE - 1] ^= 1;
    expect(calls()->open(&ptr, buffer.handle, open_flags()) != 0);
    gate_open(&gate);
    gate_end(&gate);
    expect_eq(stats().mappings, 1);
}
