/* Eviction after more misses than a test can make. */
#include "import/internal.h"
#include "unit.h"

#include <unistd.h>

static void test_a_mapping_half_a_turn_of_the_clock_old_is_still_chosen(void **state)
{
    (void)state;
    import_init();
    cache_lock();
    struct import_request request = {.kind = backend_host.native_kind};
    struct context *context;
    assert_int_equal(context_get(&backend_host, &request.ctx, true, &context), IPCCACHE_SUCCESS);
    struct entry *entry = entry_new(&(struct key){0}, context, &request);
    assert_non_null(entry);
    entry_opened(entry, &(struct backend_mapping){.kind = request.kind, .size = 1});
    entry_admit(entry, CALLER_API, RETAIN_CACHED);
    evict_list(entry);
    entry->last_use = evict_tick();
    cache.closing_in_caller = true; /* nothing is mapped, so no thread must close it */
    hit_globals.clock += UINT32_C(3) << 30;

    alarm(30); /* the fault is an endless loop */
    assert_int_equal(evict_some(1), 1);
    assert_int_equal(entry->state, ENTRY_QUEUED);
    cache_unlock();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_mapping_half_a_turn_of_the_clock_old_is_still_chosen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
