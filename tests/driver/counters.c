/* Facts about registered host memory, and about the streams that write and wait for it. */
#include "fixture.h"

#include <sys/mman.h>

enum {
    PAGE = 4096,
    PORTABLE_AND_MAPPED = 3
};

#define RELEASE (UINT64_C(1) << 62)

static _Atomic uint64_t *new_page(void)
{
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(page, MAP_FAILED);
    return page;
}

static cu_ptr register_page(void *page)
{
    cu_ptr mapped = NULL;
    OK(cu.cuMemHostRegister(page, PAGE, PORTABLE_AND_MAPPED));
    OK(cu.cuMemHostGetDevicePointer(&mapped, page, 0));
    return mapped;
}

static void test_a_stream_waits_for_64_bits_until_the_cpu_sets_bit_62(void **state)
{
    (void)state;
    _Atomic uint64_t *page = new_page();
    cu_ptr counter = register_page(page);
    OK(cu.cuStreamWriteValue64(fixture.stream, counter, UINT32_MAX, 0));
    OK(cu.cuStreamWaitValue64(fixture.stream, counter, UINT64_C(1) << 32, 0));
    OK(cu.cuStreamWaitValue64(fixture.stream, counter, RELEASE - 1, 0));
    EVENTUALLY(*page == UINT32_MAX);
    pause_ms(20);
    int waiting = cu.cuStreamQuery(fixture.stream);
    *page |= RELEASE;
    assert_int_equal(waiting, CU_NOT_READY);
    EVENTUALLY(cu.cuStreamQuery(fixture.stream) == CU_OK);
    OK(cu.cuMemHostUnregister(page));
    munmap(page, PAGE);
}

static void test_a_registration_is_needed_and_ends_with_a_reset(void **state)
{
    _Atomic uint64_t *page = new_page();
    cu_ptr mapped = NULL;
    assert_int_equal(cu.cuMemHostGetDevicePointer(&mapped, page, 0), CU_INVALID_VALUE);
    assert_int_equal(cu.cuStreamWriteValue64(fixture.stream, (cu_ptr)page, 1, 0), CU_INVALID_VALUE);
    register_page(page);
    assert_int_equal(cu.cuMemHostRegister(page, PAGE, PORTABLE_AND_MAPPED),
                     CU_HOST_MEMORY_ALREADY_REGISTERED);
    assert_int_equal(fixture_teardown(state), 0);
    assert_int_equal(fixture_setup(state), 0);
    assert_int_equal(cu.cuMemHostUnregister(page), CU_HOST_MEMORY_NOT_REGISTERED);
    munmap(page, PAGE);
}

static int unregister_page(void *page)
{
    return cu.cuMemHostUnregister(page);
}

/* Nothing else shows the library that a stream has passed a wait. */
static void test_unregistering_waits_for_every_stream_and_registering_for_none(void **state)
{
    (void)state;
    _Atomic uint64_t *page = new_page();
    block_stream();
    cu_ptr counter = register_page(page);
    assert_int_equal(cu.cuStreamQuery(fixture.stream), CU_NOT_READY);
    OK(cu.cuStreamWaitValue64(fixture.stream, counter, 0, 0));
    struct job *job = job_start(fixture.context, unregister_page, page);
    job_expect_waiting(job);
    open_gate();
    OK(job_result(job));
    OK(cu.cuStreamSynchronize(fixture.stream));
    munmap(page, PAGE);
}

int run_counter_facts(void)
{
    const struct CMUnitTest counters[] = {
        FACT(test_a_stream_waits_for_64_bits_until_the_cpu_sets_bit_62),
        FACT(test_a_registration_is_needed_and_ends_with_a_reset),
        FACT(test_unregistering_waits_for_every_stream_and_registering_for_none),
    };
    return cmocka_run_group_tests(counters, NULL, NULL);
}
