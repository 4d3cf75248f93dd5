/* What each setting does to a running program, and where the log goes. */
#include "harness/test.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

TEST(with_the_cache_off_users_share_a_mapping_and_the_last_closes_it,
     .in.env = {"IPCCACHE_ENABLE=n"})
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (unsigned round = 1; round <= 3; round++) {
        ipccache_ref_t ref = hold(NULL, &buffer);
        touch_handle(NULL, &buffer);
        touch(NULL, &buffer);
        expect_eq(stats().driver_opens, round);
        let_go(NULL, ref);
        expect_eq(stats().driver_closes, round);
        expect_zero(stats().mappings);
    }
}

TEST(with_no_tracking_and_manual_closing_there_is_no_thread_socket_or_file, .needs = CAP_UNTRACKED,
     .in.env = {"IPCCACHE_TRACK=n", "IPCCACHE_CLOSE=manual", "IPCCACHE_IDLE_TIMEOUT=20ms"})
{
    struct peer *other = peer_start();
    struct shared mine = share(NULL, BLOCK);
    struct shared theirs = share(other, BLOCK);
    touch(other, &mine);
    touch(NULL, &theirs);
    touch_handle(NULL, &theirs);
    expect_zero(library_threads().closing);
    eventually(library_threads().count == 0); /* ROCm's relay thread ends just after its open */
    expect_zero(count_library_fds());
    expect_zero(scratch_count_files(scratch_path("ipccache").text));
    eventually(ipccache_progress() == IPCCACHE_SUCCESS && stats().mappings == 0);
}

TEST(with_no_tracking_host_memory_is_refused_with_the_cause, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_TRACK=n"})
{
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, memory_alloc(1, MEMORY_HOST), 1),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("IPCCACHE_TRACK");
    struct shared buffer = share(peer_start(.env = {"IPCCACHE_TRACK"}), BLOCK);
    expect(acquire_status(NULL, &buffer) != IPCCACHE_SUCCESS);
    expect_error("IPCCACHE_TRACK");
}

TEST(the_idle_timeout_spares_tracked_mappings, .in.env = {"IPCCACHE_IDLE_TIMEOUT=1ms"})
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    touch(NULL, &buffers[0]);
    touch_handle(NULL, &buffers[1]);
    sleep_ms(150);
    expect_ok(ipccache_progress());
    expect_eq(stats().mappings, 2);
}

TEST(with_the_host_back_end_chosen_gpu_memory_is_refused, .needs = CAP_GPU)
{
    struct peer *holder = peer_start(.env = {"IPCCACHE_BACKEND=host"});
    struct peer *named = peer_start(.env = {path_of("IPCCACHE_BACKEND=%s", kit->name).text});
    struct shared device = share(NULL, BLOCK);
    struct shared host = share_kind(NULL, BLOCK, MEMORY_HOST);
    touch(named, &device);
    touch(named, &host);
    expect_status(acquire_status(holder, &device), IPCCACHE_ERR_NO_BACKEND);
    expect_ok(acquire_status(holder, &host));
}

TEST(the_environment_wins_over_configure, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_MAX_MAPPINGS= '2'\r"})
{
    expect_ok(ipccache_configure("MAX_MAPPINGS", "100"));
    struct shared *buffers = share_many(peer_start(), 4, BLOCK);
    for (size_t i = 0; i < 4; i++)
        touch(NULL, &buffers[i]);
    eventually(stats().mappings == 2);
}

TEST(configure_refuses_a_bad_value_or_name_and_changes_nothing, .needs = CAP_HOST)
{
    expect_status(ipccache_configure("MAX_BYTES", "1,5G"), IPCCACHE_ERR_INVALID);
    expect_error("MAX_BYTES");
    expect_error("GiB");
    expect_status(ipccache_configure("TIMEOUT", "5"), IPCCACHE_ERR_INVALID);
    expect_error("unit");
    expect_status(ipccache_configure("MAX_BYTE", "1"), IPCCACHE_ERR_INVALID);
    expect_error("did you mean MAX_BYTES");
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    expect_ok(ipccache_progress());
    expect_eq(stats().mappings, 1);
}

TEST(the_directory_can_be_configured_until_sharing_begins, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_DIR"})
{
    struct path chosen = scratch_path("ipccache");
    expect_ok(ipccache_configure("DIR", chosen.text));
    share(NULL, BLOCK);
    expect(scratch_count_files(chosen.text) > 0);
    const char *const changes[][2] = {{"DIR", "/proc/other"}, {"TRACK", "n"}, {"BACKEND", "hip"}};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        expect_status(ipccache_configure(changes[i][0], changes[i][1]), IPCCACHE_ERR_INVALID);
        expect_error(changes[i][0]);
    }
}

TEST(a_bad_or_misspelt_variable_gets_one_warning_and_the_default, .needs = CAP_HOST)
{
    struct peer *holder = peer_start(.env = {"IPCCACHE_MAX_BYTES=1,5G", "IPCCACHE_ENABEL=n"});
    struct shared buffer = share(NULL, BLOCK);
    for (int i = 0; i < 3; i++)
        touch(holder, &buffer);
    expect_eq(stats_of(holder).driver_opens, 1);
    const char *output = peer_output(holder);
    expect_eq(count_occurrences(output, "\n"), 2);
    expect_text(output, "IPCCACHE_MAX_BYTES");
    expect_text(output, "did you mean IPCCACHE_ENABLE");
}

static void fail_a_call(void *unused)
{
    (void)unused;
    expect_status(ipc_handle_close(NULL), IPCCACHE_ERR_INVALID);
}

TEST(each_log_level_prints_more_than_the_one_before, .needs = CAP_HOST)
{
    static const char *const levels[] = {"off", "warn", "info", "debug"};
    struct shared buffer = share(NULL, BLOCK);
    unsigned lines[COUNT_OF(levels)];
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        struct peer *holder =
            peer_start(.env = {path_of("IPCCACHE_LOG=%s", levels[i]).text, "IPCCACHE_STATS=what"});
        touch(holder, &buffer);
        peer_run(holder, fail_a_call);
        lines[i] = count_occurrences(peer_output(holder), "\n");
        expect(i == 0 ? lines[i] == 0 : lines[i] > lines[i - 1]);
    }
}

struct heard {
    atomic_uint lines;
    ipccache_log_level_t level;
    char text[ERROR_SIZE];
};

static void hear(ipccache_log_level_t level, const char *message, void *arg)
{
    struct heard *heard = arg;
    heard->level = level;
    snprintf(heard->text, sizeof(heard->text), "%s", message);
    heard->lines++;
}

TEST(a_log_callback_takes_the_place_of_stderr_until_it_is_removed, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_LOG=info"})
{
    struct heard heard = {0};
    expect_ok(ipccache_set_log(hear, &heard));
    expect_status(ipccache_configure("CLOSE", "%s\n\033[2J"), IPCCACHE_ERR_INVALID);
    expect_eq(heard.lines, 1);
    expect_eq(heard.level, IPCCACHE_LOG_INFO);
    expect_text(heard.text, "%s");
    expect(!strpbrk(heard.text, "\n\033"));
    expect_zero(strlen(peer_output(NULL)));

    expect_ok(ipccache_set_log(NULL, NULL));
    fail_a_call(NULL);
    expect_eq(heard.lines, 1);
    expect_text(peer_output(NULL), "ipc_handle_close");
}

static void hear_slowly(ipccache_log_level_t level, const char *message, void *arg)
{
    (void)level, (void)message;
    atomic_uint *stage = arg;
    *stage = 1;
    sleep_ms(100);
    *stage = 2;
}

TEST(removing_a_log_callback_waits_for_it_to_return, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_LOG=info"})
{
    atomic_uint stage = 0;
    expect_ok(ipccache_set_log(hear_slowly, &stage));
    pthread_t thread = thread_start(fail_a_call, NULL);
    eventually(atomic_load(&stage) != 0);
    expect_ok(ipccache_set_log(NULL, NULL));
    expect_eq(stage, 2);
    thread_join(thread);
}

TEST(stats_prints_one_summary_line_at_exit, .needs = CAP_HOST)
{
    struct peer *holder = peer_start(.env = {"IPCCACHE_STATS=y", "IPCCACHE_LOG=off"});
    struct shared buffer = share(NULL, BLOCK);
    for (int i = 0; i < 38; i++)
        touch(holder, &buffer);
    expect_zero(strlen(peer_output(holder)));
    peer_exit(holder);
    expect_eq(count_occurrences(peer_output(holder), "\n"), 1);
    expect_text(peer_output(holder), "hits=37 misses=1 ");
}
