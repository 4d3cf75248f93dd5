/* Removing a killed process's files: when it is slow to die, and while this one exits. */
#include "ipc/sweep.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "ipc/dir.h"
#include "scratch.h"
#include "unit.h"

#include <dirent.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static _Thread_local bool stalls;
static sem_t stalled, resumed;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
ssize_t getdents64(int fd, void *buffer, size_t size)
{
    if (stalls) {
        stalls = false;
        sem_post(&stalled);
        sem_wait(&resumed);
    }
    return syscall(SYS_getdents64, fd, buffer, size);
}

static void *sweep_slowly(void *unused)
{
    stalls = true;
    (void)sweep_serve(clock_now());
    return unused;
}

static void count_file(uint64_t id, enum dir_file file, void *count)
{
    (void)id;
    (void)file;
    ++*(int *)count;
}

static int count_files(void)
{
    int count = 0;
    assert_int_equal(dir_scan(count_file, &count), 0);
    return count;
}

static void leave_a_dead_socket(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        process_init();
        _exit(dir_open() != IPCCACHE_SUCCESS || dir_listen(&(ino_t){0}) < 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void test_exit_finishes_a_sweep_that_another_thread_has_begun(void **state)
{
    (void)state;
    leave_a_dead_socket();
    assert_int_equal(dir_open(), IPCCACHE_SUCCESS);
    assert_int_equal(count_files(), 1);
    sweep_all_soon();
    pthread_t thread;
    assert_int_equal(sem_init(&stalled, 0, 0) | sem_init(&resumed, 0, 0), 0);
    assert_int_equal(pthread_create(&thread, NULL, sweep_slowly, NULL), 0);
    sem_wait(&stalled);

    sweep_at_exit();
    int left = count_files();
    sem_post(&resumed);
    pthread_join(thread, NULL);
    assert_int_equal(left, 0);
}

/* A socket of another identity, whose link to us has just ended. */
static int suspect_a_listener(void)
{
    assert_int_equal(dir_open(), IPCCACHE_SUCCESS);
    process_init();
    uint64_t id = process_id();
    int listener = dir_listen(&(ino_t){0});
    assert_true(listener >= 0);
    process_init();
    sweep_soon(id);
    return listener;
}

/* Skips the wait for the next look. False if none was planned. */
static bool look_next(void)
{
    uint64_t due = sweep_serve(0);
    if (due != CLOCK_NEVER)
        (void)sweep_serve(due);
    return due != CLOCK_NEVER;
}

static void test_a_process_that_listens_long_after_its_link_ended_is_swept(void **state)
{
    (void)state;
    int listener = suspect_a_listener();
    assert_true(look_next());
    assert_true(look_next());
    assert_int_equal(count_files(), 1);
    fd_close(listener);
    assert_true(look_next());
    assert_int_equal(count_files(), 0);
    assert_false(look_next());
}

static void test_a_process_that_lives_on_is_let_be_after_a_few_looks(void **state)
{
    (void)state;
    int listener = suspect_a_listener();
    int looks = 0;
    while (looks < 100 && look_next())
        looks++;
    assert_in_range(looks, 2, 5);
    assert_int_equal(count_files(), 1);
    fd_close(listener);
    sweep_all();
    assert_int_equal(count_files(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_exit_finishes_a_sweep_that_another_thread_has_begun),
        cmocka_unit_test(test_a_process_that_listens_long_after_its_link_ended_is_swept),
        cmocka_unit_test(test_a_process_that_lives_on_is_let_be_after_a_few_looks),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
