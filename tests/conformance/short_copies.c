/* Short copies by the CPU, through the GDRCopy double. */
#include "harness/test.h"

#include <errno.h>

/* GDR(count)(DOUBLE_OPENS) is the pins so far, and DOUBLE_MAPPINGS those that exist. */
#define GDR(name) DOUBLE_FIND(gdr_library, double_##name)

enum {
    NEEDS = CAP_CUDA | CAP_DOUBLE,
    PAGE = 64 * KIB
};

static void *gdr_library;

/* The library then finds it by its soname. */
static void install(void)
{
    gdr_library = dlopen(GDR_DOUBLE_PATH, RTLD_NOW);
    expect(gdr_library);
}

/* Writes a new pattern and reads it back, and checks both through the driver. */
static void round_trip(char *device, size_t size)
{
    static _Atomic unsigned seeds;
    unsigned seed = ++seeds;
    char out[2 * SAMPLE];
    char back[2 * SAMPLE] = {0};
    memory_fill(out, size, seed, 0);
    expect_ok(ipccache_copy(device, out, size, IPCCACHE_SYNC));
    expect_pattern(device, size, seed, 0);
    expect_ok(ipccache_copy(back, device, size, IPCCACHE_SYNC));
    expect_pattern(back, size, seed, 0);
}

static void expect_copies(unsigned by_gdr, unsigned by_vendor)
{
    expect_eq(stats().copies_gdr, by_gdr);
    expect_eq(stats().copies_vendor, by_vendor);
}

TEST(short_copies_reach_any_spot_of_every_kind_of_device_memory, .needs = NEEDS)
{
    static const enum memory_kind kinds[] = {MEMORY_DEVICE, MEMORY_VMM, MEMORY_POOL,
                                             MEMORY_DEFAULT_POOL};
    static const size_t spots[][2] = {{0, 1}, {1001, SAMPLE}, {PAGE - 1, 2}, {BLOCK - 3, 3}};
    install();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char *device = memory_alloc(BLOCK, kinds[i]);
        for (size_t j = 0; j < COUNT_OF(spots); j++)
            round_trip(device + spots[j][0], spots[j][1]);
    }
    for (int i = 0; i < 2; i++)
        round_trip(memory_alloc(100, MEMORY_DEVICE), 100);
    expect_copies(2 * (COUNT_OF(kinds) * COUNT_OF(spots) + 2), 0);
    eventually(GDR(count)(DOUBLE_MAPPINGS) == 0);
}

TEST(a_pin_is_cached, .needs = NEEDS)
{
    install();
    char *device = memory_alloc(BLOCK, MEMORY_DEVICE);
    for (size_t i = 0; i < 100; i++)
        round_trip(device + i * 100, 100);
    expect_copies(200, 0);
    /* One, unless this process stood still for seconds. */
    expect_range(GDR(count)(DOUBLE_OPENS), 1, 3);
}

static void copy_over_many_pages(void *arg)
{
    (void)arg;
    char *device = memory_alloc(100 * PAGE, MEMORY_DEVICE);
    for (size_t page = 0; page < 100; page++) {
        round_trip(device + page * PAGE, 8);
        expect_range(GDR(count)(DOUBLE_MAPPINGS), 0, 128);
    }
}

TEST(threads_take_turns_at_gdrcopy_and_its_pins_are_limited, .needs = NEEDS)
{
    install();
    threads_run(4, copy_over_many_pages, NULL);
    expect_copies(800, 0);
}

static void follows_the_allocation(enum memory_kind kind)
{
    char *first = memory_alloc(BLOCK, kind);
    round_trip(first, 100);
    memory_free(first);
    char *second = memory_alloc(BLOCK, kind);
    expect(second == first);
    round_trip(second, 100);
    memory_free(second);
    eventually(GDR(count)(DOUBLE_MAPPINGS) == 0);
}

static void pins_follow_allocations(void)
{
    install();
    follows_the_allocation(MEMORY_DEVICE);
    follows_the_allocation(MEMORY_POOL);
    expect_copies(8, 0);
}

TEST(a_pin_that_outlives_a_free_is_not_used_again, .needs = NEEDS)
{
    pins_follow_allocations();
}

TEST(a_pin_that_a_free_tears_down_is_not_used_again, .needs = NEEDS,
     .in.env = {"DOUBLE_GDR_PERSISTENT=0"})
{
    pins_follow_allocations();
}

static void check_contents(void *arg)
{
    const struct shared *buffer = arg;
    expect_contents(buffer->ptr, buffer);
}

TEST(short_reads_and_writes_pin_a_mapping_until_it_is_closed, .needs = NEEDS)
{
    install();
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, SAMPLE);
    char local[SAMPLE];
    expect_ok(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_contents(local, &buffer);
    memory_fill(local, SAMPLE, ++buffer.seed, 0);
    expect_ok(ipccache_write(&buffer.desc, 0, local, SAMPLE, IPCCACHE_SYNC));
    peer_call(owner, check_contents, &buffer);
    expect_copies(2, 0);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(GDR(count)(DOUBLE_MAPPINGS));
}

TEST(the_driver_copies_whatever_is_not_short_and_synchronous, .needs = NEEDS)
{
    install();
    char *device = memory_alloc(BLOCK, MEMORY_DEVICE);
    round_trip(device, SAMPLE + 1);
    round_trip(memory_alloc(BLOCK, MEMORY_MANAGED), 8);
    expect_ok(ipccache_copy(device, device + 8, 8, IPCCACHE_SYNC));
    expect_ok(ipccache_copy(device, memory_alloc(8, MEMORY_PINNED), 8, NULL));
    expect_zero(kit->stream_sync(NULL));
    expect_ok(ipccache_configure("SHORT_COPY", "0"));
    round_trip(device, 1);
    expect_copies(0, 8);
    expect_zero(GDR(calls)(NULL));

    expect_ok(ipccache_configure("SHORT_COPY", "8K"));
    round_trip(device, 2 * SAMPLE);
    expect_copies(2, 8);
    char local[2];
    expect_status(ipccache_copy(local, device + BLOCK - 1, 2, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
}

TEST(the_driver_copies_whenever_a_pin_fails, .needs = NEEDS)
{
    static const char *const calls[] = {"gdr_pin_buffer", "gdr_map"};
    install();
    char *device = memory_alloc(BLOCK, MEMORY_DEVICE);
    for (unsigned i = 0; i < COUNT_OF(calls); i++) {
        GDR(fail)(calls[i], 0, -1, ENOMEM);
        round_trip(device + i * PAGE, 100);
        expect_copies(0, 2 * (i + 1));
        expect_zero(GDR(count)(DOUBLE_MAPPINGS));
        GDR(fail)(calls[i], 0, 0, 0);
    }
    /* A failure is not remembered for long. */
    eventually((round_trip(device, 100), stats().copies_gdr > 0));
}

TEST(the_driver_copies_if_gdrcopy_does_not_open, .needs = NEEDS)
{
    install();
    GDR(fail)("gdr_open", 0, -1, ENODEV);
    round_trip(memory_alloc(BLOCK, MEMORY_DEVICE), 100);
    expect_copies(0, 2);
    expect_eq(GDR(calls)(NULL), 1);
}
