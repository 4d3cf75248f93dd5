/* How the benchmarks judge a figure. */
#include "figure.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static enum verdict judge(double value, double peer_value, enum rule rule, double limit)
{
    return figure_verdict(
        &(struct figure){.value = value, .peer_value = peer_value, .rule = rule, .limit = limit});
}

static void test_each_rule_is_met_at_its_limit_and_missed_past_it(void **state)
{
    static const struct {
        enum rule rule;
        double limit, met, missed; /* beside a peer of 100 */
    } cases[] = {{AT_MOST, 10, 10, 10.1},
                 {AT_LEAST, 70, 70, 69.9},
                 {TIMES_FASTER, 4, 25, 25.1},
                 {TIMES_PEER, 1.5, 150, 150.1},
                 {ADDS_AT_MOST, 5, 105, 105.1}};
    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_int_equal(judge(cases[i].met, 100, cases[i].rule, cases[i].limit), VERDICT_MET);
        assert_int_equal(judge(cases[i].missed, 100, cases[i].rule, cases[i].limit),
                         VERDICT_MISSED);
    }
}

static void test_what_was_not_measured_is_never_met(void **state)
{
    (void)state;
    assert_int_equal(judge(NAN, 1, AT_MOST, 1), VERDICT_UNKNOWN);
    assert_int_equal(judge(1, NAN, TIMES_FASTER, 1), VERDICT_UNKNOWN);
    assert_int_equal(judge(1, 1, TIMES_PEER, NAN), VERDICT_UNKNOWN);
    assert_int_equal(judge(INFINITY, 1, AT_MOST, 1), VERDICT_MISSED);
    assert_int_equal(judge(1, 1, NO_TARGET, 0), VERDICT_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_rule_is_met_at_its_limit_and_missed_past_it),
        cmocka_unit_test(test_what_was_not_measured_is_never_met),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
