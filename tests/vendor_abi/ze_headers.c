/* Holds our declarations of Level Zero against the vendor's headers. */
#include "backend/ze/functions.h"
#include "kits/ze_functions.h"
#include "ze_facts.h"

#include <level_zero/ze_api.h>
#include <level_zero/zes_api.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Another signature does not compile. An optional function is checked if the header has it. */
#define SAME(name, ...)                                                                            \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), ze_result_t(__VA_ARGS__)), #name);
#define REDECLARE(name, ...) ze_result_t name(__VA_ARGS__);
ZE_ALL_REQUIRED(SAME)
ZE_ALL_OPTIONAL(REDECLARE) /* NOLINT(readability-redundant-declaration) */

static void test_level_zero_has_our_sizes_offsets_and_values(void **state)
{
    (void)state;
    static const struct fact real[] = {ZE_FACTS};
    const struct fact *ours = our_facts();
    for (const struct fact *fact = real; fact < real + sizeof(real) / sizeof(*real); fact++, ours++)
        if (fact->value != ours->value)
            fail_msg("%s: the header has %zu, we have %zu", fact->name, fact->value, ours->value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_level_zero_has_our_sizes_offsets_and_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
