/* Several log callbacks in one process. */
#include "harness/test.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define LOGGING .needs = CAP_HOST, .in.env = {"IPCCACHE_LOG=info"}

static void count_line(ipccache_log_level_t level, const char *message, void *lines)
{
    expect(level == IPCCACHE_LOG_INFO && *message);
    ++*(atomic_uint *)lines;
}

static void log_a_line(void *unused)
{
    expect_status(ipc_handle_close(unused), IPCCACHE_ERR_INVALID);
}

TEST(each_log_callback_gets_every_line_and_stderr_only_those_that_none_gets, LOGGING)
{
    atomic_uint first = 0;
    atomic_uint second = 0;
    atomic_uint set = 0;
    expect_ok(ipccache_add_log(count_line, &first));
    expect_ok(ipccache_set_log(count_line, &set));
    expect_ok(ipccache_add_log(count_line, &second));
    log_a_line(NULL);
    expect_ok(ipccache_set_log(NULL, NULL));
    log_a_line(NULL);
    expect_ok(ipccache_remove_log(count_line, &first));
    log_a_line(NULL);
    expect_zero(strlen(peer_output(NULL)));
    expect_ok(ipccache_remove_log(count_line, &second));
    log_a_line(NULL);
    expect_eq(count_occurrences(peer_output(NULL), "ipc_handle_close"), 1);
    expect_eq(set, 1);
    expect_eq(first, 2);
    expect_eq(second, 3);
}

TEST(a_null_repeated_or_unknown_log_callback_is_refused, LOGGING)
{
    atomic_uint added = 0;
    atomic_uint set = 0;
    expect_status(ipccache_add_log(NULL, &added), IPCCACHE_ERR_INVALID);
    expect_error("ipccache_add_log: callback is NULL");
    expect_status(ipccache_remove_log(NULL, &added), IPCCACHE_ERR_INVALID);
    expect_error("ipccache_remove_log: callback is NULL");
    expect_ok(ipccache_add_log(count_line, &added));
    expect_ok(ipccache_set_log(count_line, &set));
    expect_status(ipccache_add_log(count_line, &added), IPCCACHE_ERR_ALREADY);
    expect_error("added already");
    expect_status(ipccache_remove_log(count_line, &set), IPCCACHE_ERR_INVALID);
    expect_error("has not been added");
    expect(added == 2 && set == 2);
    expect_ok(ipccache_remove_log(count_line, &added));
    expect_status(ipccache_remove_log(count_line, &added), IPCCACHE_ERR_INVALID);
    expect_ok(ipccache_set_log(NULL, NULL));
}

static void count_line_twice(ipccache_log_level_t level, const char *message, void *stage)
{
    count_line(level, message, stage);
    sleep_ms(50);
    count_line(level, message, stage);
}

TEST(an_added_log_callback_has_returned_by_the_time_it_is_removed, LOGGING)
{
    atomic_uint stage = 0;
    expect_ok(ipccache_add_log(count_line_twice, &stage));
    pthread_t thread = thread_start(log_a_line, NULL);
    eventually(atomic_load(&stage) > 0);
    expect_ok(ipccache_remove_log(count_line_twice, &stage));
    expect_eq(stage, 2);
    thread_join(thread);
}

static void add_log_and_remove(void *unused)
{
    for (int i = 0; i < 50; i++) {
        atomic_uint lines = 0;
        expect_ok(ipccache_add_log(count_line, &lines));
        log_a_line(unused);
        expect_ok(ipccache_remove_log(count_line, &lines));
        expect(lines > 0);
    }
}

TEST(threads_add_and_remove_log_callbacks_while_others_log, LOGGING)
{
    threads_run(4, add_log_and_remove, NULL);
    expect_zero(strlen(peer_output(NULL)));
}

static void log_in_child(void *lines)
{
    log_a_line(NULL);
    expect_eq(*(atomic_uint *)lines, 1);
    expect_ok(ipccache_remove_log(count_line, lines));
}

TEST(a_forked_child_keeps_the_log_callbacks, LOGGING)
{
    atomic_uint lines = 0;
    expect_ok(ipccache_add_log(count_line, &lines));
    in_forked_child(log_in_child, &lines, _exit);
    expect_ok(ipccache_remove_log(count_line, &lines));
}
