/* Holds our declarations of the CUDA driver against the toolkit's cuda.h. */
#include "backend/cuda/symbols.h"
#include "cuda_facts.h"

/* Declares every version of each function under the name that the driver exports. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void test_sizes_offsets_and_values_are_the_real_ones(void **state)
{
    (void)state;
    static const struct fact real[] = {CUDA_FACTS};
    const struct fact *ours = our_facts();
    for (size_t i = 0; i < sizeof(real) / sizeof(*real); i++)
        if (ours[i].value != real[i].value)
            fail_msg("%s is %zu, not %zu", ours[i].name, real[i].value, ours[i].value);
}

static void test_signatures_are_the_real_ones(void **state)
{
    (void)state;
#define MATCHES(name, version, parameters)                                                         \
    {#name #version, __builtin_types_compatible_p(__typeof__(name##version), CUresult parameters)},
    static const struct fact matches[] = {CUDA_SYMBOLS(MATCHES) CUDA_TOOLS_SYMBOLS(MATCHES)};
    for (size_t i = 0; i < sizeof(matches) / sizeof(*matches); i++)
        if (!matches[i].value)
            fail_msg("%s has another signature", matches[i].name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes_offsets_and_values_are_the_real_ones),
        cmocka_unit_test(test_signatures_are_the_real_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
