/* A query answers from an export where it can, and then says what the driver would have. */
#include "harness/driver.h"
#include "harness/test.h"

struct answer {
    ipccache_memory_info_t info;
    long driver_calls;
};

static struct answer ask(const void *ptr, size_t size)
{
    struct answer answer;
    long before = DRIVER(calls)(NULL);
    expect_ok(ipccache_query(&answer.info, sizeof(answer.info), ptr, size));
    answer.driver_calls = DRIVER(calls)(NULL) - before;
    return answer;
}

static void expect_same(struct answer answer, struct answer first)
{
    expect_eq(answer.info.backend, first.info.backend);
    expect_eq(answer.info.kind, first.info.kind);
    expect_eq(answer.info.share, first.info.share);
    expect_eq(answer.info.device, first.info.device);
    expect(answer.info.base == first.info.base);
    expect_eq(answer.info.size, first.info.size);
    expect(!answer.info.remedy);
}

static void withdraw(ipccache_region_t *region, void *base, size_t size)
{
    expect_ok(ipccache_revoke(base, size, PATIENCE_MS));
    expect_ok(ipccache_deregister(region));
}

/* Asks about ranges all over the memory, before and while it is registered. */
static void check_registered(char *base, size_t size)
{
    const size_t ranges[][2] = {
        {0, 0}, {0, size}, {size - 1, 1}, {size / 2, 0}, {size / 3, size / 2}};
    struct answer first[COUNT_OF(ranges)];
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        first[i] = ask(base + ranges[i][0], ranges[i][1]);
    ipccache_region_t *region;
    expect_ok(ipccache_register(&region, base, size));
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        struct answer answer = ask(base + ranges[i][0], ranges[i][1]);
        expect_same(answer, first[i]);
        expect_zero(answer.driver_calls);
    }
    withdraw(region, base, size);
}

TEST(a_query_of_registered_memory_calls_no_driver, .needs = CAP_DOUBLE)
{
    check_registered(memory_alloc(3 * BLOCK, MEMORY_DEVICE), 3 * BLOCK);
    check_registered(memory_alloc(BLOCK, MEMORY_HOST), BLOCK);
    check_registered(memory_alloc(5000, MEMORY_PLAIN), 5000);
    if (!kit_has(CAP_VMM))
        return;
    void *run;
    expect_zero(kit->vmm_reserve(&run, 5 * VMM_CHUNK));
    for (size_t i = 0; i < 5; i++)
        expect_zero(kit->vmm_map((char *)run + i * VMM_CHUNK, VMM_CHUNK, MEMORY_VMM));
    check_registered(run, 5 * VMM_CHUNK);
}

TEST(a_query_of_a_region_with_unequal_chunks_gives_the_right_ones, .needs = CAP_VMM)
{
    void *run;
    expect_zero(kit->vmm_reserve(&run, 3 * VMM_CHUNK));
    char *second = (char *)run + VMM_CHUNK;
    expect_zero(kit->vmm_map(run, VMM_CHUNK, MEMORY_VMM));
    expect_zero(kit->vmm_map(second, 2 * VMM_CHUNK, MEMORY_VMM));
    ipccache_region_t *region;
    expect_ok(ipccache_register(&region, run, 3 * VMM_CHUNK));
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), second + VMM_CHUNK, 1));
    expect(info.base == second);
    expect_eq(info.size, 2 * VMM_CHUNK);
    withdraw(region, run, 3 * VMM_CHUNK);
}

/* Polling asks for ids too, so only the larger query is counted. */
TEST(a_query_asks_once_about_new_memory_and_only_for_an_exports_id, .needs = CAP_CUDA | CAP_DOUBLE)
{
    char *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    (void)ask(ptr, 1);
    struct answer first = ask(ptr + 100, 1000);
    expect_eq(first.driver_calls, 1);
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
    long before = DRIVER(calls)("cuPointerGetAttributes");
    expect_same(ask(ptr + BLOCK / 2, 1000), first);
    expect_eq(DRIVER(calls)("cuPointerGetAttributes"), before);
}

TEST(a_query_does_not_answer_from_the_export_of_freed_memory, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(NULL, BLOCK);
    ipccache_region_t *region;
    expect_ok(ipccache_register(&region, buffer.ptr, BLOCK));
    expect_ok(ipccache_deregister(region));
    share_free(NULL, &buffer);
    ipccache_memory_info_t info;
    expect_eq(ipccache_query(&info, sizeof(info), buffer.ptr, 1), IPCCACHE_ERR_INVALID);
}
