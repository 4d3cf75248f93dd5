/* Containers, filters, other users, and an IPCCACHE_DIR that is separate or unusable. */
#include "harness/test.h"

#include <ftw.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

static void share_tracked(struct peer *owner, struct peer *holder)
{
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(holder, &buffers[0]);
    touch_handle(holder, &buffers[1]);
    expect_zero(stats_of(holder).mappings_untracked);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_eq(stats_of(holder).mappings, 1);
    peer_kill(owner);
    eventually(stats_of(holder).mappings == 0);
}

TEST(two_containers_with_equal_pids_share_through_one_directory, .needs = CAP_EQUAL_PIDS)
{
    struct peer *owner = peer_start(.container = true);
    share_tracked(owner, peer_start(.container = true));
}

TEST(sharing_needs_no_ptrace_right_and_no_pidfd, .needs = CAP_NO_PTRACE, .in.no_ptrace = true)
{
    share_tracked(peer_start(), NULL);
}

TEST(only_copies_of_plain_memory_need_the_ptrace_right, .needs = CAP_HOST, .in.no_ptrace = true)
{
    struct peer *owner = peer_start();
    struct shared host = share(owner, SAMPLE);
    struct shared plain = share_kind(owner, SAMPLE, MEMORY_PLAIN);
    char bytes[SAMPLE];
    expect_ok(ipccache_read(bytes, &host.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_contents(bytes, &host);
    expect_status(ipccache_read(bytes, &plain.desc, 0, SAMPLE, IPCCACHE_SYNC), IPCCACHE_ERR_ACCESS);
    expect_error("ptrace");
}

static struct peer *start_in(const char *directory)
{
    return peer_start(.env = {path_of("IPCCACHE_DIR=%s", directory).text});
}

TEST(host_memory_behind_another_directory_is_unreachable, .needs = CAP_HOST)
{
    struct shared buffer = share(start_in(scratch_path("elsewhere").text), BLOCK);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
    expect_error("IPCCACHE_DIR");
}

TEST(a_handle_from_behind_another_directory_opens_untracked_and_times_out, .needs = CAP_UNTRACKED,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=50ms"})
{
    struct peer *owner = start_in(scratch_path("elsewhere").text);
    struct shared *buffers = share_many(owner, 2, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    touch_handle(NULL, &buffers[1]);
    eventually(stats().mappings == 1);
    sleep_ms(150);
    expect_eq(stats().mappings_untracked, 1);
    expect_contents(ref.ptr, &buffers[0]);
    let_go(NULL, ref);
    eventually(stats().mappings == 0);
}

static void share_with_the_vendor(void *arg)
{
    struct shared *buffer = arg;
    if (buffer->ptr)
        memory_free(buffer->ptr);
    buffer->size = BLOCK;
    buffer->ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    memory_fill_ends(buffer->ptr, BLOCK, ++buffer->seed);
    expect_zero(tools->get(buffer->handle, buffer->ptr));
}

TEST(the_vendors_own_handle_is_cached_until_the_idle_timeout,
     .needs = CAP_RAW_IPC | CAP_UNIQUE_HANDLES)
{
    struct peer *owner = peer_start();
    struct shared buffer = {0};
    peer_call(owner, share_with_the_vendor, &buffer);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "inf"));
    touch_handle(NULL, &buffer);
    sleep_ms(100);
    touch_handle(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().mappings_untracked, 1);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "50ms"));
    eventually(stats().mappings == 0);
}

TEST(the_vendors_own_handle_never_yields_what_was_freed_before, .needs = CAP_RAW_IPC,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct peer *owner = peer_start();
    struct shared buffer = {0};
    for (int round = 0; round < 10; round++) {
        peer_call(owner, share_with_the_vendor, &buffer);
        touch_handle(NULL, &buffer);
    }
}

static void fail_to_export(void *arg)
{
    ipccache_desc_t desc;
    expect(ipc_handle_export(&desc, memory_alloc(BLOCK, MEMORY_HOST), 1) != IPCCACHE_SUCCESS);
    expect_error(((struct path *)arg)->text);
}

static void do_without_the_directory(struct peer *owner, struct path directory)
{
    if (kit_has(CAP_UNTRACKED)) {
        struct shared *buffers = share_many(owner, 2, BLOCK);
        ipccache_ref_t ref = hold(NULL, &buffers[0]);
        expect_eq(stats().mappings_untracked, 1);
        let_go(NULL, ref);
        touch_handle(NULL, &buffers[1]);
        struct shared mine = share(NULL, BLOCK);
        touch(owner, &mine);
    }
    peer_call(owner, fail_to_export, &directory);
    peer_call(owner, fail_to_export, &directory);
    expect_eq(count_occurrences(peer_output(owner), "\n"), 1);
    expect_text(peer_output(owner), directory.text);
}

TEST(a_directory_that_cannot_be_made_gets_one_warning)
{
    struct path directory = path_of("/proc/ipccache");
    do_without_the_directory(start_in(directory.text), directory);
}

TEST(someone_elses_directory_gets_one_warning_and_no_file)
{
    struct path directory = scratch_path("theirs");
    expect_zero(mkdir(directory.text, 0700));
    if (geteuid() != 0 || chown(directory.text, NOBODY, NOBODY) != 0)
        skip_test("only root can make a directory for another user");
    do_without_the_directory(start_in(directory.text), directory);
    expect_zero(scratch_count_files(directory.text));
}

struct disk {
    struct path directory;
    unsigned long flags;
    char options[32];
};

static void mount_disk(void *arg)
{
    const struct disk *disk = arg;
    if (mount("none", disk->directory.text, "tmpfs", disk->flags, disk->options) != 0)
        skip_test("this user cannot mount such a tmpfs");
}

static void do_without_the_disk(struct disk disk)
{
    disk.directory = scratch_path("disk");
    expect_zero(mkdir(disk.directory.text, 0700));
    struct peer *owner = peer_start(.env = {path_of("IPCCACHE_DIR=%s", disk.directory.text).text},
                                    .container = true);
    peer_call(owner, mount_disk, &disk);
    do_without_the_directory(owner, disk.directory);
}

TEST(a_read_only_directory_gets_one_warning, .needs = CAP_EQUAL_PIDS)
{
    do_without_the_disk((struct disk){.flags = MS_RDONLY, .options = "mode=0700"});
}

TEST(a_full_directory_gets_one_warning, .needs = CAP_EQUAL_PIDS)
{
    do_without_the_disk((struct disk){.options = "mode=0700,nr_inodes=1"});
}

TEST(the_directory_is_for_its_user_alone, .needs = CAP_HOST)
{
    umask(0);
    share(NULL, BLOCK);
    struct stat directory;
    expect_zero(stat(scratch_path("ipccache").text, &directory));
    expect_eq(directory.st_mode & 0777, 0700);
}

static void try_as_another_user(void *arg)
{
    const struct shared *buffer = arg;
    if (geteuid() != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
        skip_test("only root can become another user");
    void *ptr;
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_ACCESS);
    expect(ipc_handle_open(&ptr, buffer->handle) != IPCCACHE_SUCCESS);
    _exit(0);
}

TEST(another_user_is_refused, .needs = CAP_HOST)
{
    struct peer *stranger = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    peer_begin(stranger, try_as_another_user, &buffer);
    expect_zero(peer_wait_exit(stranger));
}

static struct sockaddr_un owners_address = {.sun_family = AF_UNIX};

static int note_socket(const char *path, const struct stat *info, int type)
{
    (void)type;
    if (!S_ISSOCK(info->st_mode))
        return 0;
    if (strlen(path) >= sizeof(owners_address.sun_path))
        skip_test("TMPDIR is too long for a socket's address");
    memcpy(owners_address.sun_path, path, strlen(path));
    return 1;
}

static int connect_to_the_owner(void)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    expect_zero(connect(fd, (struct sockaddr *)&owners_address, sizeof(owners_address)));
    return fd;
}

TEST(silence_or_nonsense_on_an_owners_socket_disturbs_nobody, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    expect_eq(ftw(scratch_path("ipccache").text, note_socket, 4), 1);
    int silent = connect_to_the_owner();
    for (unsigned size = 1; size < 300; size += 7) {
        char nonsense[300];
        int fd = connect_to_the_owner();
        memory_fill(nonsense, size, size, 0);
        (void)send(fd, nonsense, size, MSG_NOSIGNAL);
        close(fd);
    }
    touch(NULL, &buffer);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    close(silent);
}
