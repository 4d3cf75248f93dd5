/* Ways for an owner and a holder in one directory to lose sight of each other. Either the holder
 * stays tracked, or its acquire or the owner's revoke fails with the cause. */
#include "harness/test.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NOBODY = 65534,
    PAGE_BYTES = 8 * MIB /* the largest liveness page */
};

static size_t for_each_file(const char *pattern, int (*action)(const char *path))
{
    glob_t found = {0};
    (void)glob(scratch_path(path_of("ipccache/%s", pattern).text).text, 0, NULL, &found);
    size_t count = found.gl_pathc;
    for (size_t i = 0; action && i < count; i++)
        expect_zero(action(found.gl_pathv[i]));
    globfree(&found);
    return count;
}

static void expect_tracked(struct peer *owner, struct peer *holder, const struct shared *buffer)
{
    touch_handle(holder, buffer);
    ipccache_ref_t ref = hold(holder, buffer);
    expect_zero(stats_of(holder).mappings_untracked);
    expect(share_revoke(owner, buffer, 0, NULL) != IPCCACHE_SUCCESS);
    let_go(holder, ref);
    expect_ok(share_revoke(owner, buffer, PATIENCE_MS, NULL));
    expect_zero(stats_of(holder).mappings);
}

static void take_another_boot_id(void *done)
{
    struct path file = scratch_path("boot_id");
    FILE *stream = fopen(file.text, "we");
    expect(stream && fputs("another\n", stream) >= 0 && fclose(stream) == 0);
    *(bool *)done = mount(file.text, "/proc/sys/kernel/random/boot_id", NULL, MS_BIND, NULL) == 0;
}

/* As LXC and systemd-nspawn do. */
static struct peer *start_with_another_boot_id(void)
{
    struct peer *peer = peer_start(.container = true);
    bool done = false;
    peer_call(peer, take_another_boot_id, &done);
    if (!done)
        skip_test("the boot id cannot be replaced");
    return peer;
}

TEST(a_container_with_its_own_boot_id_is_tracked_as_holder_and_as_owner, .needs = CAP_HOST)
{
    struct peer *contained = start_with_another_boot_id();
    struct shared ours = share(NULL, BLOCK);
    expect_tracked(NULL, contained, &ours);
    struct shared theirs = share(contained, BLOCK);
    expect_tracked(contained, NULL, &theirs);
}

TEST(an_owner_that_came_first_with_its_own_boot_id_is_found, .needs = CAP_HOST)
{
    struct peer *contained = start_with_another_boot_id();
    struct shared theirs = share(contained, BLOCK);
    expect_tracked(contained, NULL, &theirs);
}

TEST(deleted_links_are_made_again)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, BLOCK);
    peer_stop(owner);
    expect_eq(for_each_file("*.link", unlink), 3);
    peer_continue(owner);
    eventually(for_each_file("*.link", NULL) == 3);
    expect_tracked(owner, NULL, &buffers[2]);
}

static void open_while_files_are_missing(const char *pattern)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    void *ptr;
    char error[ERROR_SIZE];
    peer_stop(owner);
    expect(for_each_file(pattern, unlink) > 0);
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    expect_eq(stats().mappings_untracked, 1);
    peer_continue(owner);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    eventually(share_revoke(owner, &buffer, 0, error) == IPCCACHE_ERR_BUSY);
    expect_text(error, "has untracked mappings");
    expect_ok(ipc_handle_close(ptr));
    expect_ok(ipccache_trim());
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
}

TEST(a_revoke_fails_for_a_holder_that_opened_while_the_link_was_missing,
     .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES)
{
    open_while_files_are_missing("*.link");
}

TEST(a_revoke_fails_for_a_holder_that_opened_while_all_files_were_missing,
     .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES)
{
    struct peer *earlier = peer_start();
    struct shared other = share(earlier, BLOCK);
    touch(NULL, &other); /* so that our own socket is deleted too */
    expect_ok(ipccache_trim());
    peer_exit(earlier);
    open_while_files_are_missing("*");
}

static int replace_with_a_file(const char *path)
{
    return unlink(path) || close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
}

TEST(a_replaced_socket_or_page_is_made_again, .needs = CAP_HOST)
{
    static const char *const patterns[] = {"*.sock", "*.live"};
    struct peer *owner = peer_start();
    (void)share(owner, BLOCK);
    peer_stop(owner);
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        expect_eq(for_each_file(patterns[i], replace_with_a_file), 1);
    peer_continue(owner);
    struct shared buffer = share(owner, BLOCK);
    expect_tracked(owner, NULL, &buffer);
}

TEST(a_holder_that_refuses_its_owners_directory_does_not_open_untracked,
     .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    void *ptr;
    expect_zero(chmod(scratch_path("ipccache").text, 0777));
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_ACCESS);
    expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_ACCESS);
    expect_error("mode 0700");
    expect_zero(chmod(scratch_path("ipccache").text, 0700));
    expect_tracked(owner, NULL, &buffer);
}

static void set_user(void *user)
{
    expect_zero(seteuid(*(uid_t *)user));
}

static void need_root(void)
{
    if (geteuid() != 0 || seteuid(NOBODY) != 0)
        skip_test("it needs root");
    expect_zero(seteuid(0));
}

TEST(an_owner_that_has_dropped_root_still_tracks_roots_holders, .needs = CAP_HOST)
{
    need_root();
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_call(owner, set_user, &(uid_t){NOBODY});
    expect_tracked(owner, NULL, &buffer);
    peer_call(owner, set_user, &(uid_t){0});
    peer_kill(owner); /* so that the link is swept which it could not remove */
}

static void export_before_and_after_dropping_root(void *done)
{
    *(bool *)done = mount("none", "/dev/shm", "tmpfs", 0, "mode=1777") == 0;
    if (!*(bool *)done)
        return;
    struct shared before = share(NULL, BLOCK);
    expect_zero(seteuid(NOBODY));
    struct shared after = share(NULL, BLOCK);
    /* A socket, a page and both links. */
    expect_eq(scratch_count_files(path_of("/dev/shm/ipccache-%d", NOBODY).text), 4);
    expect_ok(ipccache_revoke(before.ptr, 0, PATIENCE_MS));
    expect_ok(ipccache_revoke(after.ptr, 0, PATIENCE_MS));
    expect_zero(seteuid(0));
}

TEST(an_owner_that_drops_root_moves_to_the_new_users_default_directory, .needs = CAP_HOST)
{
    need_root();
    struct peer *owner = peer_start(.container = true, .env = {"IPCCACHE_DIR"});
    bool done = false;
    peer_call(owner, export_before_and_after_dropping_root, &done);
    peer_kill(owner);
    if (!done)
        skip_test("it needs a /dev/shm of its own");
}

static int empty_file(const char *path)
{
    return truncate(path, 0);
}

static void need_segments(void)
{
    int id = shmget(IPC_PRIVATE, KIB, 0600);
    if (id < 0 || shmctl(id, IPC_RMID, NULL) != 0)
        skip_test("it needs System V shared memory");
}

TEST(a_truncated_liveness_page_raises_no_signal_and_is_made_again, .needs = CAP_HOST)
{
    need_segments();
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[0]);
    peer_stop(owner);
    expect_eq(for_each_file("*.live", empty_file), 1);
    touch(NULL, &buffers[0]);
    peer_continue(owner);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_STALE);
    struct peer *newcomer = peer_start();
    eventually(acquire_status(newcomer, &buffers[1]) == IPCCACHE_SUCCESS);
}

/* The address space that this process gives to others' liveness pages. */
static size_t page_bytes_mapped(void)
{
    size_t bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    expect(maps);
    for (char line[512]; fgets(line, sizeof(line), maps);) {
        char *end;
        size_t start = strtoull(line, &end, 16);
        if (count_occurrences(line, "/SYSV") || count_occurrences(line, ".live"))
            bytes += strtoull(end + 1, NULL, 16) - start;
    }
    expect_zero(fclose(maps));
    return bytes;
}

static void export_many_ranges(void *unused)
{
    (void)unused;
    static char plain[10000];
    ipccache_desc_t desc;
    for (size_t i = 0; i < sizeof(plain); i++)
        expect_ok(ipc_handle_export(&desc, plain + i, 1));
}

static void limit_address_space(void)
{
    struct rlimit space;
    expect_zero(getrlimit(RLIMIT_AS, &space));
    space.rlim_cur = space.rlim_max == RLIM_INFINITY ? (rlim_t)1 << 62 : space.rlim_max;
    expect_zero(setrlimit(RLIMIT_AS, &space));
    expect_zero(getrlimit(RLIMIT_AS, &space));
    if (space.rlim_cur == RLIM_INFINITY)
        skip_test("an emulator ignores the limit on address space");
}

TEST(under_a_limit_on_address_space_an_owner_costs_little_and_its_page_can_grow, .needs = CAP_HOST)
{
    struct peer *owner = peer_start(); /* first, since ThreadSanitizer cannot start under a limit */
    limit_address_space();
    struct shared early = share(owner, BLOCK);
    touch(NULL, &early);
    expect_range(page_bytes_mapped(), 1, PAGE_BYTES / 128);
    peer_run(owner, export_many_ranges);
    struct shared late = share(owner, BLOCK);
    touch(NULL, &late);
    expect_range(page_bytes_mapped(), 1, PAGE_BYTES / 32);
    expect_ok(share_revoke(owner, &early, PATIENCE_MS, NULL));
    expect_tracked(owner, NULL, &late);
    peer_exit(owner);
    eventually(page_bytes_mapped() == 0);
}

struct misses {
    struct shared buffer;
    unsigned count;
};

static void miss_repeatedly(void *arg)
{
    const struct misses *misses = arg;
    for (unsigned i = 0; i < misses->count; i++) {
        expect_ok(acquire_status(NULL, &misses->buffer));
        expect_ok(ipccache_trim());
    }
}

/* The last ATTACH is still in the holder when the owner revokes. */
TEST(misses_pass_a_stopped_owners_full_socket_and_its_revoke_overlooks_none,
     .needs = CAP_UNTRACKED | CAP_UNIQUE_HANDLES)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    peer_stop(owner);
    struct misses misses = {buffers[0], 1000};
    peer_call(holder, miss_repeatedly, &misses);
    ipccache_ref_t ref = hold(holder, &buffers[1]);
    peer_stop(holder);
    peer_continue(owner);
    expect_status(share_revoke(owner, &buffers[1], 0, NULL), IPCCACHE_ERR_TIMEOUT);
    peer_continue(holder);
    eventually(share_revoke(owner, &buffers[1], 0, NULL) == IPCCACHE_ERR_BUSY);
    let_go(holder, ref);
    expect_ok(share_revoke(owner, &buffers[1], PATIENCE_MS, NULL));
}
