/* Values as people type them. */
#include "base/parse.h"
#include "unit.h"

#define GIB (UINT64_C(1) << 30)
#define MS UINT64_C(1000000)

typedef const char *parser(const char *text, uint64_t *value);

static const char *read_with(parser *parse, const char *text, uint64_t *value)
{
    char trimmed[64];
    assert_true(parse_trim(text, trimmed, sizeof(trimmed)));
    return parse(trimmed, value);
}

static void test_each_form_gives_its_value(void **state)
{
    (void)state;
    // clang-format off
    static const struct { parser *parse; const char *text; uint64_t value; } cases[] = {
        {parse_bytes, "4096", 4096}, {parse_bytes, "0", 0}, {parse_bytes, "0.0", 0},
        {parse_bytes, "4G", 4 * GIB}, {parse_bytes, "4 GiB", 4 * GIB}, {parse_bytes, "4gi", 4 * GIB},
        {parse_bytes, "1.5gb", 3 * GIB / 2}, {parse_bytes, ".5K", 512}, {parse_bytes, "+2k", 2048},
        {parse_bytes, "010", 10}, {parse_bytes, "16 bytes", 16}, {parse_bytes, "2T", 2048 * GIB},
        {parse_bytes, " \"4G\" \r\n", 4 * GIB}, {parse_bytes, "'4 g'", 4 * GIB},
        {parse_bytes, "\u201c4G\u201d", 4 * GIB}, {parse_bytes, "\ufeff4\u00a0G\u00a0", 4 * GIB},
        {parse_bytes, "INF", PARSE_INF}, {parse_bytes, "Unlimited", PARSE_INF},
        {parse_bytes, "18446744073709551614", UINT64_MAX - 1},
        {parse_bytes, "18446744073709551615", PARSE_INF}, {parse_count, "18446744073709551615", PARSE_INF},
        {parse_time, "18446744073709551615", PARSE_INF}, {parse_count, "+18446744073709551615", PARSE_INF},
        {parse_time, "250ms", 250 * MS}, {parse_time, "2S", 2000 * MS}, {parse_time, "0", 0},
        {parse_time, "0.25 s", 250 * MS}, {parse_time, "1.5 min", 90000 * MS},
        {parse_time, "10 seconds", 10000 * MS}, {parse_time, "500\u00b5s", MS / 2},
        {parse_time, "1h", 3600000 * MS}, {parse_time, "inf", PARSE_INF},
        {parse_bytes, "4096.0", 4096}, {parse_count, "12.00", 12},
        {parse_share, "3%", 300}, {parse_share, "12.5 %", 1250}, {parse_share, "0", 0},
        {parse_share, "100 percent", PARSE_WHOLE}, {parse_share, "All", PARSE_INF},
        {parse_share, "unlimited", PARSE_INF}, {parse_share, "never", 0},
        {parse_count, "100", 100}, {parse_count, "\t7\r", 7}, {parse_count, "inf", PARSE_INF},
    };
    // clang-format on
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint64_t value = 1;
        const char *wrong = read_with(cases[i].parse, cases[i].text, &value);
        if (wrong || value != cases[i].value)
            fail_msg("\"%s\" gave %llu: %s", cases[i].text, (unsigned long long)value, wrong);
    }
}

static void test_bad_and_ambiguous_forms_name_their_cause(void **state)
{
    (void)state;
    // clang-format off
    static const struct { parser *parse; const char *text, *cause; } cases[] = {
        {parse_bytes, "1,5G", "comma"}, {parse_bytes, "1,024", "comma"},
        {parse_bytes, "4.000", "fraction"}, {parse_count, "12.000", "whole"},
        {parse_bytes, "1.024", "fraction"}, {parse_bytes, "-1", "negative"},
        {parse_bytes, "4X", "unit"}, {parse_bytes, "4 G B", "unit"}, {parse_bytes, "0x10", "unit"},
        {parse_bytes, "1e6", "unit"}, {parse_bytes, "1 000", "unit"}, {parse_bytes, "1.2.3G", "unit"},
        {parse_bytes, "G", "not a number"}, {parse_bytes, ".", "not a number"},
        {parse_bytes, "99999999P", "too large"}, {parse_bytes, "18446744073709551616", "digits"},
        {parse_share, "3", "no unit"}, {parse_share, "0.03", "no unit"}, {parse_share, "4G", "unit"},
        {parse_share, "101%", "100%"}, {parse_share, "2,5%", "comma"},
        {parse_time, "5", "no unit"}, {parse_time, "0.5", "no unit"}, {parse_time, "1m30s", "unit"},
        {parse_count, "1.5", "whole"}, {parse_count, "10k", "whole"}, {parse_count, "1,000", "whole"},
    };
    // clang-format on
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint64_t value;
        const char *wrong = read_with(cases[i].parse, cases[i].text, &value);
        if (!wrong || !strstr(wrong, cases[i].cause))
            fail_msg("\"%s\" gave \"%s\"", cases[i].text, wrong);
    }
}

static void test_what_is_printed_reads_back_the_same(void **state)
{
    (void)state;
    static const struct {
        parser *parse;
        void (*print)(uint64_t value, char *text, size_t size);
    } kinds[] = {{parse_bytes, parse_print_bytes},
                 {parse_time, parse_print_time},
                 {parse_count, parse_print_count}};
    uint64_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        uint64_t value = next_random(&seed) % 5000;
        for (uint64_t factors = next_random(&seed) % 5; factors > 0; factors--)
            value *= round % 2 ? 1000 : 1024;
        char text[32];
        uint64_t again = 0;
        kinds[round % 3].print(value, text, sizeof(text));
        assert_null(kinds[round % 3].parse(text, &again));
        assert_int_equal(again, value);
    }
}

static void test_distance_counts_changed_letters_in_any_case(void **state)
{
    (void)state;
    assert_int_equal(parse_distance("max_bytes", "MAX_BYTES"), 0);
    assert_int_equal(parse_distance("MAXBYTE", "MAX_BYTES"), 2);
    assert_int_equal(parse_distance("", "LOG"), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_form_gives_its_value),
        cmocka_unit_test(test_bad_and_ambiguous_forms_name_their_cause),
        cmocka_unit_test(test_what_is_printed_reads_back_the_same),
        cmocka_unit_test(test_distance_counts_changed_letters_in_any_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
