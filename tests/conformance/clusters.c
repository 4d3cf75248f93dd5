/* What clusters, batch systems, containers and daemons do to a process and to its directory. */
#include "harness/filter.h"
#include "harness/test.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct path directory(void)
{
    return path_of("%s", getenv("IPCCACHE_DIR"));
}

static void share_and_revoke(struct peer *owner, struct peer *holder)
{
    struct shared buffer = share(owner, BLOCK);
    touch(holder, &buffer);
    touch_handle(holder, &buffer);
    expect_zero(stats_of(holder).mappings_untracked);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats_of(holder).mappings);
}

/* As systemd's RemoveIPC does at a logout, and a cleaner of old files in a long job. */
TEST(a_deleted_directory_is_made_again_and_old_holders_stay_tracked)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    peer_stop(owner);
    size_t files = scratch_count_files(directory().text);
    scratch_remove(directory().text);
    peer_continue(owner);
    eventually(scratch_count_files(directory().text) == files - 1); /* all but our own socket */

    struct peer *newcomer = peer_start();
    touch_handle(newcomer, &buffers[1]);
    touch(NULL, &buffers[1]);
    expect_zero(stats_of(newcomer).mappings_untracked);
    expect(share_revoke(owner, &buffers[0], 0, NULL) != IPCCACHE_SUCCESS);
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_STALE);
    let_go(NULL, ref);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_ok(share_revoke(owner, &buffers[1], PATIENCE_MS, NULL));
    expect_zero(stats().mappings + stats_of(newcomer).mappings);
}

TEST(a_deleted_liveness_page_is_kept_only_while_a_holder_reads_it, .needs = CAP_HOST)
{
    struct shared first = share(NULL, BLOCK);
    struct peer *lasting = peer_start();
    touch(lasting, &first);
    for (int deletion = 0; deletion < 5; deletion++) {
        scratch_remove(directory().text);
        struct shared later = share(NULL, BLOCK);
        touch(lasting, &later);
    }
    eventually(count_fds(".live") == 2 && count_maps(".live") == 2);
    expect_ok(share_revoke(NULL, &first, PATIENCE_MS, NULL));
    expect_status(acquire_status(lasting, &first), IPCCACHE_ERR_STALE);
    peer_exit(lasting);
    eventually(count_fds(".live") == 1 && count_maps(".live") == 1);
}

/* It has mapped the old page, and the owner has yet to hear from it. */
static void link_just_before_a_deletion(struct peer *owner)
{
    struct shared *buffers = share_many(owner, 2, BLOCK);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    peer_stop(owner);
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_STALE);
    scratch_remove(directory().text);
    peer_continue(owner);
    /* The owner lets go of unread pages when it accepts a connection, as for the first miss. */
    for (int i = 0; i < 3; i++) {
        struct shared later = share(owner, BLOCK);
        touch(NULL, &later);
    }
}

TEST(a_holder_that_links_just_before_a_deletion_stays_tracked, .needs = CAP_HOST)
{
    link_just_before_a_deletion(peer_start());
}

/* As in another IPC namespace, where the owner's System V segment is out of reach. */
TEST(a_holder_that_maps_the_pages_file_just_before_a_deletion_stays_tracked, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    filter_calls((const unsigned[]){SYS_shmat}, 1, SECCOMP_RET_ERRNO | EINVAL, SECCOMP_RET_ALLOW);
    link_just_before_a_deletion(owner);
    expect_eq(count_maps(".live"), 1);
}

TEST(an_export_just_after_the_directory_is_deleted_can_be_acquired, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    share_and_revoke(owner, NULL);
    scratch_remove(directory().text);
    share_and_revoke(owner, NULL);
}

TEST(a_directory_may_be_longer_than_a_sockets_path_and_lack_its_parents, .needs = CAP_HOST)
{
    struct path setting =
        path_of("IPCCACHE_DIR=%s/job 42/%0150d/ipc", scratch_path("long").text, 0);
    struct peer *owner = peer_start(.env = {setting.text});
    share_and_revoke(owner, peer_start(.env = {setting.text}));
}

TEST(a_directory_reached_by_a_symbolic_link_is_the_same_directory, .needs = CAP_HOST)
{
    struct shared mine = share(NULL, BLOCK);
    expect_zero(symlink(directory().text, scratch_path("alias").text));
    struct peer *other =
        peer_start(.env = {path_of("IPCCACHE_DIR=%s/", scratch_path("alias").text).text});
    touch(other, &mine);
    peer_kill(other);
    expect_ok(share_revoke(NULL, &mine, PATIENCE_MS, NULL));
}

TEST(a_directory_that_others_can_write_to_or_a_file_is_refused_with_the_cause, .needs = CAP_HOST)
{
    ipccache_desc_t desc;
    void *memory = memory_alloc(BLOCK, MEMORY_HOST);
    (void)rmdir(directory().text);
    expect_zero(close(open(directory().text, O_CREAT | O_WRONLY | O_CLOEXEC, 0600)));
    expect(ipc_handle_export(&desc, memory, 1) != IPCCACHE_SUCCESS);
    expect_error("Not a directory");
    expect_zero(unlink(directory().text) || mkdir(directory().text, 0700) ||
                chmod(directory().text, 0777));
    expect_status(ipc_handle_export(&desc, memory, 1), IPCCACHE_ERR_ACCESS);
    expect_error("mode 0700");
    expect_zero(chmod(directory().text, 0755));
    share_and_revoke(NULL, peer_start());
}

/* On a shared file system another node's sockets refuse us, though their owners are alive. */
TEST(a_sweep_spares_other_nodes_files_and_whatever_is_not_ours, .needs = CAP_HOST)
{
    static const char *const names[] = {"00000000-0123456789abcdef.sock",
                                        "00000000-0123456789abcdef.live", "notes.sock"};
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_zero(mknod(path_of("%s/%s", directory().text, names[i]).text, S_IFREG | 0600, 0));
    peer_kill(owner);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
    eventually(scratch_count_files(directory().text) == COUNT_OF(names) + 1);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_zero(unlink(path_of("%s/%s", directory().text, names[i]).text));
}

static void become_a_daemon(void *arg)
{
    (void)arg;
    expect_zero(chdir(scratch_path("").text));
    expect_ok(ipccache_configure("DIR", "relative"));
    expect_zero(chdir("/"));
    umask(0777);
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
}

static void reopen_standard_streams(void *arg)
{
    (void)arg;
    expect_eq(open("/dev/null", O_RDWR | O_CLOEXEC), STDIN_FILENO);
    expect_eq(dup2(STDIN_FILENO, STDOUT_FILENO), STDOUT_FILENO);
    struct stat made;
    expect_zero(stat(scratch_path("relative").text, &made));
    expect_eq(made.st_mode & 0777, 0700);
}

TEST(a_daemon_may_change_its_directory_and_umask_and_close_its_standard_streams, .needs = CAP_HOST)
{
    struct peer *owner = peer_start(.env = {"IPCCACHE_DIR"});
    struct peer *holder = peer_start(.env = {"IPCCACHE_DIR"});
    peer_run(owner, become_a_daemon);
    peer_run(holder, become_a_daemon);
    share_and_revoke(owner, holder);
    peer_run(owner, reopen_standard_streams);
    peer_run(holder, reopen_standard_streams);
    share_and_revoke(owner, holder);
}

enum {
    FILES = 32
};

static void expect_files_untouched(const int *files)
{
    for (int i = 0; i < FILES; i++)
        expect_zero(lseek(files[i], 0, SEEK_END));
}

static void stand_by(void *arg)
{
    (void)arg;
    for (;;)
        pause();
}

static void close_every_fd(void *arg)
{
    /* The service thread ends, perhaps before the fork. ThreadSanitizer cannot see a detached
     * thread end, and in the child of a lone thread it would take that thread for a rival. */
    thread_start_bare(stand_by, NULL);
    struct shared *theirs = arg;
    struct shared mine = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(NULL, theirs);
    /* A step that is under way cannot notice. The raw calls hide from ThreadSanitizer the race for
     * these numbers, which is the very misuse under test. */
    eventually(library_is_at_rest());
    for (int fd = SPAWN_CHANNEL + 1; fd < 256; fd++)
        syscall(SYS_close, fd);
    int files[FILES];
    for (int i = 0; i < FILES; i++)
        files[i] = (int)syscall(SYS_openat, AT_FDCWD, scratch_path("").text,
                                O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (files[0] < 0)
        exit(EXIT_SKIPPED);

    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, &desc, 1), IPCCACHE_ERR_DRIVER);
    expect_error("closed the library's file descriptors");
    expect_status(ipccache_revoke(mine.ptr, 0, 0), IPCCACHE_ERR_DRIVER);
    expect_contents(ref.ptr, theirs);
    expect_ok(ipc_handle_release(&ref));
    expect_ok(ipccache_trim());
    memory_free(mine.ptr);
    pid_t child = fork();
    expect_files_untouched(files);
    if (child == 0)
        _exit(0);
    int status = -1;
    expect_eq(waitpid(child, &status, 0), child);
    _exit(status);
}

TEST(a_program_that_closes_our_fds_is_told_and_its_new_files_are_not_touched, .needs = CAP_HOST)
{
    struct peer *careless = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    peer_begin(careless, close_every_fd, &buffer);
    int status = peer_wait_exit(careless);
    if (status == EXIT_SKIPPED)
        skip_test("the scratch directory has no O_TMPFILE");
    expect_zero(status);
    expect_ok(share_revoke(NULL, &buffer, PATIENCE_MS, NULL));
    eventually(scratch_count_files(directory().text) == 2); /* our socket and page */
}

static void replace_the_program(void *arg)
{
    (void)arg;
    execl("/bin/sleep", "sleep", "100", (char *)NULL);
    fail_test("cannot exec");
}

TEST(an_owner_that_execs_is_gone_though_its_pid_lives_on)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    peer_send(owner, replace_the_program, NULL, 0);
    eventually(stats().mappings == 0 && scratch_count_files(directory().text) == 1);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
    peer_kill(owner);
}

static void forbid_large_files(void *arg)
{
    (void)arg;
    static char plain;
    struct rlimit before;
    expect_zero(getrlimit(RLIMIT_FSIZE, &before));
    expect_zero(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2048, before.rlim_max}));
    void *memory;
    ipccache_desc_t desc;
    expect_status(ipccache_host_alloc(&memory, BLOCK), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("ulimit -f");
    expect_status(ipc_handle_export(&desc, &plain, 1), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("File too large");
    expect_zero(setrlimit(RLIMIT_FSIZE, &before));
}

TEST(a_limit_on_file_size_is_an_error_and_no_signal, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    peer_run(owner, forbid_large_files);
    share_and_revoke(owner, NULL);
}

TEST(a_warning_to_a_closed_pipe_raises_no_signal_and_errno_is_kept, .needs = CAP_HOST)
{
    int ends[2];
    int saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    expect(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    expect_ok(ipccache_configure("LOG", "info"));
    expect_zero(pipe2(ends, O_CLOEXEC) || dup2(ends[1], STDERR_FILENO) < 0);
    expect_zero(close(ends[0]) || close(ends[1]));
    errno = EDOM;
    ipccache_status_t status = ipc_handle_close(&saved);
    int after = errno;
    expect_zero(dup2(saved, STDERR_FILENO) < 0 || close(saved));
    expect_status(status, IPCCACHE_ERR_INVALID);
    expect_eq(after, EDOM);
}

static void isolate(void *arg)
{
    *(bool *)arg = unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) == 0 &&
                   mount("none", "/proc/sys/vm", "tmpfs", 0, NULL) == 0;
}

TEST(containers_need_share_no_network_and_no_sysctl, .needs = CAP_HOST)
{
    struct peer *owner = peer_start(.container = true);
    bool isolated = false;
    peer_call(owner, isolate, &isolated);
    if (!isolated)
        skip_test("it needs network namespaces");
    share_and_revoke(owner, NULL);
    share_and_revoke(NULL, owner);
}

/* The library's threads inherit the rank's one core, on which it polls without a pause. */
TEST(memory_comes_back_from_a_rank_that_spins_on_its_only_core)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    expect_zero(sched_setaffinity(0, sizeof(one), &one));
    touch(NULL, &buffer);
    share_free(owner, &buffer);
    for (uint64_t start = now_ms(); stats().mappings > 0;)
        expect_range(now_ms() - start, 0, PATIENCE_MS);
}

static void *revoke_until_cancelled(void *ptr)
{
    expect_ok(ipccache_revoke(ptr, 0, PATIENCE_MS));
    for (;;)
        pthread_testcancel();
    return NULL;
}

TEST(a_cancelled_thread_finishes_its_call_and_leaves_no_lock_held, .needs = CAP_HOST)
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(holder, &buffer);
    pthread_t thread;
    expect_zero(pthread_create(&thread, NULL, revoke_until_cancelled, buffer.ptr));
    eventually(stats().exports == 0);
    expect_zero(pthread_cancel(thread));
    let_go(holder, ref);
    void *result;
    expect_zero(pthread_join(thread, &result));
    expect(result == PTHREAD_CANCELED);
    share_and_revoke(NULL, holder);
}
