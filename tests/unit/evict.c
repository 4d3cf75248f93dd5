/* Eviction after more misses than a test can make. */
#include "import/internal.h"
#include "unit.h"

#include <unistd.h>

static void test_a_mapping_half_a_turn_of_the_clock_old_is_still_chosen(void **state)
{
    (void)state;
    import_init();
    cache_lock();
    struct mapping *mapping = mapping_new(&(struct key){0}, IPCCACHE_KIND_HOST);
    assert_non_null(mapping);
    evict_admit(mapping);
    evict_list(mapping);
    mapping->last_use = evict_tick();
    hit_globals.clock += UINT32_C(3) << 30;

    alarm(30); /* the fault is an endless loop */
    (void)evict_some(1);
    assert_false(mapping->listed);
    evict_forget(mapping);
    mapping_free(mapping);
    cache_unlock();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_mapping_half_a_turn_of_the_clock_old_is_still_chosen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
