/* Which repeated exports are found with no lock. */
#include "export/export.h"
#include "scratch.h"
#include "unit.h"

#include <sys/mman.h>

enum {
    MANY = 100000,
    SIZE = 4096,
    ALIGNMENT = 512,
    MOST_GAPS = 64
};

static const size_t SPAN = (size_t)MANY * (SIZE + MOST_GAPS * ALIGNMENT);

static int map_span(void **state)
{
    *state = mmap(NULL, SPAN, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *state == MAP_FAILED;
}

static int unmap_span(void **state)
{
    return ipccache_revoke(*state, SPAN, 0) != IPCCACHE_SUCCESS || munmap(*state, SPAN) != 0;
}

static ipccache_status_t refuse(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    (void)desc;
    (void)ptr;
    (void)size;
    (void)native;
    return IPCCACHE_ERR_AGAIN;
}

static bool is_found(const char *ptr, size_t size, const ipccache_desc_t *first)
{
    ipccache_desc_t again;
    memset(&again, 0xa5, sizeof(again));
    if (export_repeat(&again, ptr, size, refuse) != IPCCACHE_SUCCESS)
        return false;
    assert_memory_equal(&again, first, sizeof(again));
    return true;
}

/* Of MANY ranges, each followed by fewer than `gaps` unused blocks. */
static size_t count_found(const char *at, unsigned gaps)
{
    static const char *starts[MANY];
    static ipccache_desc_t descs[MANY];
    uint64_t random = 1;
    for (size_t i = 0; i < MANY; i++) {
        starts[i] = at;
        assert_int_equal(ipc_handle_export(&descs[i], at, SIZE), IPCCACHE_SUCCESS);
        at += SIZE + next_random(&random) % gaps * ALIGNMENT;
    }
    size_t found = 0;
    for (size_t i = 0; i < MANY; i++)
        found += is_found(starts[i], SIZE, &descs[i]);
    return found;
}

static void test_evenly_spaced_exports_are_all_found(void **state)
{
    assert_int_equal(count_found(*state, 1), MANY);
}

static void test_scattered_exports_are_nearly_all_found(void **state)
{
    assert_in_range(count_found(*state, MOST_GAPS), MANY / 100 * 99, MANY);
}

static void test_sizes_at_one_address_are_told_apart(void **state)
{
    ipccache_desc_t descs[4];
    for (size_t i = 0; i < COUNT(descs); i++)
        assert_int_equal(ipc_handle_export(&descs[i], *state, i + 1), IPCCACHE_SUCCESS);
    for (size_t i = 0; i < COUNT(descs); i++)
        assert_true(is_found(*state, i + 1, &descs[i]));
    assert_false(is_found(*state, COUNT(descs) + 1, descs));
    assert_int_equal(ipccache_revoke(*state, SIZE, 0), IPCCACHE_SUCCESS);
    assert_false(is_found(*state, 1, descs));
}

int main(void)
{
#define IN_SPAN(test) cmocka_unit_test_setup_teardown(test, map_span, unmap_span)
    const struct CMUnitTest tests[] = {
        IN_SPAN(test_evenly_spaced_exports_are_all_found),
        IN_SPAN(test_scattered_exports_are_nearly_all_found),
        IN_SPAN(test_sizes_at_one_address_are_told_apart),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
