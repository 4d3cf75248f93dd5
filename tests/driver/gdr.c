/* The GDRCopy double's quirks. They come from GDRCopy's source, and have not met the real one. */
#include "fixture.h"
#include "gdr/api.h"

#include <errno.h>
#include <stdlib.h>

#define GDR(function) DOUBLE_FIND(library, function)

static void *library;

static gdr_t open_gdr(const char *persistent)
{
    setenv("DOUBLE_GDR_PERSISTENT", persistent, 1);
    library = dlopen(fixture.gdr_path, RTLD_NOW);
    assert_non_null(library);
    gdr_t gdr = GDR(gdr_open)();
    assert_non_null(gdr);
    return gdr;
}

static gdr_mh_t pin(gdr_t gdr, cu_ptr ptr)
{
    gdr_mh_t handle;
    OK(GDR(gdr_pin_buffer)(gdr, (uintptr_t)ptr, 100, 0, 0, &handle));
    return handle;
}

static void test_pins_are_rounded_and_only_aligned_ones_map(void **state)
{
    (void)state;
    gdr_t gdr = open_gdr("1");
    void *view = NULL;
    struct gdr_info_v2 info;
    gdr_mh_t unaligned = pin(gdr, fixture.scratch + GDR_PAGE_SIZE - 1);
    OK(GDR(gdr_get_info_v2)(gdr, unaligned, &info));
    assert_int_equal(sizeof(info), 48);
    assert_int_equal(info.common.va, (uintptr_t)fixture.scratch);
    assert_int_equal(info.common.mapped_size, 2 * GDR_PAGE_SIZE);
    assert_int_equal(GDR(gdr_map)(gdr, unaligned, &view, GDR_PAGE_SIZE), EINVAL);

    gdr_mh_t aligned = pin(gdr, fixture.scratch + GDR_PAGE_SIZE);
    assert_int_equal(GDR(gdr_copy_to_mapping)(aligned, view, "x", 1), EINVAL);
    assert_int_equal(GDR(gdr_map)(gdr, aligned, &view, 2 * GDR_PAGE_SIZE), EINVAL);
    OK(GDR(gdr_map)(gdr, aligned, &view, GDR_PAGE_SIZE));
    assert_int_equal(GDR(gdr_map)(gdr, aligned, &view, GDR_PAGE_SIZE), EAGAIN);
    OK(GDR(gdr_copy_to_mapping)(aligned, view, "x", 1));
    assert_int_equal(first_byte(fixture.scratch + GDR_PAGE_SIZE), 'x');
    OK(GDR(gdr_unmap)(gdr, aligned, view, GDR_PAGE_SIZE));
    assert_int_equal(GDR(gdr_unmap)(gdr, aligned, view, GDR_PAGE_SIZE), EINVAL);
    OK(GDR(gdr_unpin_buffer)(gdr, aligned));
    OK(GDR(gdr_close)(gdr));
    assert_int_equal(GDR(double_count)(DOUBLE_MAPPINGS), 0);

    GDR(double_fail)("gdr_open", 0, 1, ENODEV);
    assert_null(GDR(gdr_open)());
}

/* Gives the first byte through the pin, or -1 if the free took the mapping away. */
static int read_after_free(gdr_t gdr)
{
    void *view = NULL;
    int revoked = 0;
    unsigned char byte = 0;
    gdr_mh_t handle = pin(gdr, fixture.scratch);
    OK(GDR(gdr_map)(gdr, handle, &view, GDR_PAGE_SIZE));
    OK(cu.cuMemsetD8(fixture.scratch, 5, 1));
    OK(cu.cuMemFree(fixture.scratch));
    OK(cu.cuMemAlloc(&fixture.scratch, CHUNK));
    OK(GDR(gdr_get_callback_flag)(gdr, handle, &revoked));
    assert_int_equal(GDR(gdr_copy_from_mapping)(handle, &byte, view, 1), revoked ? EFAULT : 0);
    OK(GDR(gdr_close)(gdr));
    return revoked ? -1 : byte;
}

static void test_free_leaves_old_memory_or_takes_the_mapping_away(void **state)
{
    (void)state;
    assert_int_equal(read_after_free(open_gdr("1")), 5);
    assert_int_equal(read_after_free(open_gdr("0")), -1);
}

static int close_gdr(void *gdr)
{
    return GDR(gdr_close)(gdr);
}

static void test_concurrent_calls_are_a_violation(void **state)
{
    (void)state;
    gdr_t first = open_gdr("1");
    gdr_t second = open_gdr("1");
    long before = GDR(double_count)(DOUBLE_VIOLATIONS);
    GDR(double_hold)("gdr_close", true);
    struct job *job = job_start(NULL, close_gdr, first);
    EVENTUALLY(GDR(double_count)(DOUBLE_WAITING_CALLS) == 1);
    pin(second, fixture.scratch);
    GDR(double_hold)("gdr_close", false);
    OK(job_result(job));
    OK(close_gdr(second));
    assert_int_equal(GDR(double_count)(DOUBLE_VIOLATIONS), before + 1);
}

int run_gdr_tests(void)
{
    const struct CMUnitTest gdrcopy[] = {
        FACT(test_pins_are_rounded_and_only_aligned_ones_map),
        FACT(test_free_leaves_old_memory_or_takes_the_mapping_away),
        FACT(test_concurrent_calls_are_a_violation),
    };
    return cmocka_run_group_tests(gdrcopy, NULL, NULL);
}
