/* The settings table: origins, paths, and what is said about a bad name or value. */
#include "base/settings.h"
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char warnings[4096];

static void collect(ipccache_log_level_t level, const char *message, void *arg)
{
    (void)arg;
    size_t used = strlen(warnings);
    (void)snprintf(warnings + used, sizeof(warnings) - used, "%d %s\n", level, message);
}

static void expect_setting(enum setting setting, const char *value, const char *origin)
{
    struct setting_info info;
    settings_describe(setting, &info);
    assert_string_equal(info.value, value);
    assert_string_equal(info.origin, origin);
}

static void test_the_environment_is_read_once_and_each_fault_gets_one_line(void **state)
{
    (void)state;
    expect_setting(SETTING_MAX_BYTES, "1536M", "environment");
    expect_setting(SETTING_TIMEOUT, "10s", "default");
    expect_setting(SETTING_STATS, "n", "default");
    assert_string_equal(
        warnings,
        "2 IPCCACHE_TIMEOUT=\"5??[2J\" is ignored (unknown unit); it takes a time such as 250ms, "
        "2s or 1min; 0, or inf. Using the default, 10s\n"
        "2 IPCCACHE_MAXMAPPINGS is not a setting; did you mean IPCCACHE_MAX_MAPPINGS?\n"
        "2 ipccache_log is not a setting; did you mean IPCCACHE_LOG?\n");
}

static void test_the_environment_wins_unless_its_value_was_bad(void **state)
{
    (void)state;
    assert_int_equal(ipccache_configure("MAX_BYTES", "1K"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_MAX_BYTES, "1536M", "environment");
    assert_int_equal(ipccache_configure(" ipccache_timeout ", "250 ms"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_TIMEOUT, "250ms", "ipccache_configure");
    assert_int_equal(ipccache_configure("TIMEOUT", " "), IPCCACHE_SUCCESS);
    expect_setting(SETTING_TIMEOUT, "10s", "default");
}

static void test_a_refused_call_changes_nothing_and_says_why(void **state)
{
    (void)state;
    char huge[2 * PATH_MAX] = "/";
    memset(huge + 1, 'x', sizeof(huge) - 2);
    assert_int_equal(ipccache_configure("MIN_SIZE", "1,5G"), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "MIN_SIZE=\"1,5G\" is refused (ambiguous");
    expect_setting(SETTING_MIN_SIZE, "0", "default");
    assert_int_equal(ipccache_configure("IDLE_TIME", "1s"), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "did you mean IDLE_TIMEOUT?");
    assert_int_equal(ipccache_configure("DIR", huge), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "too long");
    assert_int_equal(ipccache_configure(huge, "y"), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "too long");
}

static void test_a_path_keeps_its_case_and_becomes_absolute(void **state)
{
    (void)state;
    assert_int_equal(ipccache_configure("DIR", "\"/Scratch/My Job\"\r"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_DIR, "/Scratch/My Job", "ipccache_configure");
    assert_int_equal(ipccache_configure("DIR", "~/ipc"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_DIR, "/home/someone/ipc", "ipccache_configure");
    assert_int_equal(chdir("/usr"), 0);
    assert_int_equal(ipccache_configure("DIR", "ipc"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_DIR, "/usr/ipc", "ipccache_configure");
    /* As relative paths, these would part ranks that run in different directories. */
    assert_int_equal(ipccache_configure("DIR", "$TMPDIR/ipc"), IPCCACHE_ERR_INVALID);
    assert_int_equal(ipccache_configure("DIR", "~someone/ipc"), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "no shell has expanded");
}

static void test_once_frozen_a_fixed_setting_takes_only_the_value_it_has(void **state)
{
    (void)state;
    settings_freeze();
    assert_int_equal(ipccache_configure("TRACK", "yes"), IPCCACHE_SUCCESS);
    assert_int_equal(ipccache_configure("TRACK", "no"), IPCCACHE_ERR_INVALID);
    assert_int_equal(ipccache_configure("BACKEND", "hip"), IPCCACHE_ERR_INVALID);
    assert_int_equal(ipccache_configure("DIR", "/elsewhere"), IPCCACHE_ERR_INVALID);
    assert_contains(ipccache_last_error(), "after sharing has begun");
    assert_int_equal(ipccache_configure("CLOSE", "Manual"), IPCCACHE_SUCCESS);
    expect_setting(SETTING_CLOSE, "manual", "ipccache_configure");
}

int main(void)
{
    static char *environment[] = {"IPCCACHE_MAX_BYTES= '1.5 gb'\r",
                                  "IPCCACHE_TIMEOUT=5\n\033[2J",
                                  "IPCCACHE_STATS=",
                                  "IPCCACHE_MAXMAPPINGS=4",
                                  "ipccache_log=off",
                                  "HOME=/home/someone",
                                  NULL};
    environ = environment;
    (void)ipccache_set_log(collect, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_environment_is_read_once_and_each_fault_gets_one_line),
        cmocka_unit_test(test_the_environment_wins_unless_its_value_was_bad),
        cmocka_unit_test(test_a_refused_call_changes_nothing_and_says_why),
        cmocka_unit_test(test_a_path_keeps_its_case_and_becomes_absolute),
        cmocka_unit_test(test_once_frozen_a_fixed_setting_takes_only_the_value_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
