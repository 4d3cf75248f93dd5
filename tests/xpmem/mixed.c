/* Plain memory when one side lacks XPMEM, or the holder lacks cross-memory attach. */
#include "common.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static ipccache_share_t share_of_descriptor(const struct shared *buffer)
{
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &buffer->desc));
    expect_eq(info.kind, IPCCACHE_KIND_PLAIN);
    return info.share;
}

static ipccache_share_t share_of_memory(const struct shared *buffer)
{
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), buffer->ptr, buffer->size));
    return info.share;
}

static void expect_copies(struct peer *owner, struct shared *buffer)
{
    static char local[BLOCK];
    expect_ok(ipccache_read(local, &buffer->desc, 9, SAMPLE, IPCCACHE_SYNC));
    expect_pattern(local, SAMPLE, buffer->seed, 9);
    memory_fill(local, BLOCK, ++buffer->seed, 0);
    expect_ok(ipccache_write(&buffer->desc, 0, local, BLOCK, IPCCACHE_SYNC));
    peer_call(owner, pages_check, buffer);
}

static void expect_only_copies(struct peer *owner, const char *cause)
{
    struct shared buffer = share_plain(owner);
    expect_eq(share_of_descriptor(&buffer), IPCCACHE_SHARE_COPY);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_error(cause);
    expect_copies(owner, &buffer);
    expect_zero(stats().mappings);
    revoke_plain(owner, &buffer);
}

TEST(the_queries_say_that_writable_plain_memory_maps)
{
    struct peer *owner = peer_start();
    struct shared theirs = share_plain(owner);
    struct shared ours = pages_of(NULL, PAGE);
    expect_eq(share_of_descriptor(&theirs), IPCCACHE_SHARE_MAP);
    expect_eq(share_of_memory(&ours), IPCCACHE_SHARE_MAP);
    expect_contents(ours.ptr, &ours);
    expect_ok(ipccache_configure("XPMEM", "n"));
    expect_eq(share_of_memory(&ours), IPCCACHE_SHARE_COPY);
    expect_ok(ipccache_configure("XPMEM", "y"));
    pages_protect(&ours);
    expect_eq(share_of_memory(&ours), IPCCACHE_SHARE_COPY);
    revoke_plain(owner, &theirs);
}

/* A released format. Release 1.0 reads the first two words of the handle, and allows more. */
TEST(the_handle_of_plain_memory_grows_by_one_flag)
{
    enum {
        HANDLE_AT = 96
    };
    struct peer *owners[] = {peer_start(.env = {"IPCCACHE_XPMEM=n"}), peer_start()};
    for (size_t mappable = 0; mappable < COUNT_OF(owners); mappable++) {
        struct shared buffer = share_plain(owners[mappable]);
        uint64_t words[3];
        memcpy(words, buffer.desc.bytes + HANDLE_AT, sizeof(words));
        expect_eq(ipccache_desc_size(&buffer.desc), HANDLE_AT + 16 + 8 * mappable);
        expect_eq(words[0], (uintptr_t)buffer.ptr);
        expect_eq(words[2], mappable);
        revoke_plain(owners[mappable], &buffer);
    }
}

TEST(read_only_memory_is_not_mapped)
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, 3 * PAGE);
    struct shared middle = {.ptr = (char *)pages.ptr + PAGE, .size = PAGE};
    peer_call(owner, pages_protect, &middle);
    share_again(owner, &pages);
    expect_status(acquire_status(NULL, &pages), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("read-only");
    revoke_plain(owner, &pages);
}

/* Any write, even of the same bytes, would give the process a page of its own. */
TEST(a_query_and_an_export_leave_copy_on_write_pages_alone)
{
    int fd = memfd_create("file", MFD_CLOEXEC);
    expect_zero(ftruncate(fd, (off_t)PAGE));
    char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    expect(page != MAP_FAILED);
    struct shared buffer = {.ptr = page, .size = PAGE};
    expect_eq(share_of_memory(&buffer), IPCCACHE_SHARE_MAP);
    expect_ok(ipc_handle_export(&buffer.desc, page, PAGE));
    expect_eq(pwrite(fd, "x", 1, 0), 1);
    expect_eq(*page, 'x');
    revoke_plain(NULL, &buffer);
    expect_zero(munmap(page, PAGE));
    close(fd);
}

TEST(an_owner_without_xpmem_is_copied_from)
{
    expect_only_copies(peer_start(.env = {"IPCCACHE_XPMEM=n"}), "in its owner");
}

TEST(a_holder_with_xpmem_turned_off_copies, .in.env = {"IPCCACHE_XPMEM=n"})
{
    expect_only_copies(peer_start(.env = {"IPCCACHE_XPMEM=y"}), "here IPCCACHE_XPMEM is n");
}

static void acquire_without_library(void *buffer)
{
    char local[SAMPLE];
    const struct shared *shared = buffer;
    if (acquire_status(NULL, shared) == IPCCACHE_SUCCESS)
        return; /* it is installed outside LD_LIBRARY_PATH too */
    expect_error("libxpmem.so.0 is not installed");
    expect_ok(ipccache_read(local, &shared->desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_pattern(local, SAMPLE, shared->seed, 0);
}

TEST(a_holder_without_the_library_copies)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start(.env = {"LD_LIBRARY_PATH"});
    struct shared buffer = share_plain(owner);
    peer_call(holder, acquire_without_library, &buffer);
    if (stats_of(holder).mappings > 0)
        skip_test("libxpmem is installed");
    revoke_plain(owner, &buffer);
}

TEST(a_holder_without_the_device_copies)
{
    if (!xpmem_is_double())
        skip_test("the module is loaded");
    struct path machine = path_of("DOUBLE_DIR=%s", getenv("DOUBLE_DIR"));
    expect_zero(unsetenv("DOUBLE_DIR"));
    expect_only_copies(peer_start(.env = {machine.text}), "/dev/xpmem does not open");
}

static void turn_off(void *unused)
{
    (void)unused;
    expect_ok(ipccache_configure("XPMEM", "n"));
}

TEST(an_owner_that_turns_xpmem_off_exposes_nothing_more)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_plain(owner);
    peer_run(owner, turn_off);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("the owner answers: IPCCACHE_XPMEM is n");
    expect_copies(owner, &buffer);
    revoke_plain(owner, &buffer);
}

/* ---- No cross-memory attach ---- */

static void set_dumpable(void *value)
{
    expect_zero(prctl(PR_SET_DUMPABLE, *(long *)value));
}

/* Only with this capability could the thread ptrace a process that is not dumpable. */
static void give_up_ptrace(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    expect_zero(syscall(SYS_capget, &header, sets));
    sets[0].effective &= ~CAP_TO_MASK(CAP_SYS_PTRACE);
    expect_zero(syscall(SYS_capset, &header, sets));
}

TEST(copies_go_through_xpmem_without_the_ptrace_right_and_never_crash)
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, BLOCK + PAGE);
    struct shared buffer = range_of(owner, &pages, 123, BLOCK);
    peer_call(owner, set_dumpable, &(long){0});
    give_up_ptrace();
    expect_copies(owner, &buffer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().copies_cma, 2);
    expect_zero(stats().mappings_in_use);

    char byte = 0;
    peer_call(owner, pages_unmap, &pages);
    eventually(ipccache_read(&byte, &buffer.desc, 0, 1, IPCCACHE_SYNC) == IPCCACHE_ERR_INVALID);
    expect_status(ipccache_write(&buffer.desc, 0, &byte, 1, IPCCACHE_SYNC), IPCCACHE_ERR_INVALID);
    peer_kill(owner);
    expect_status(ipccache_read(&byte, &buffer.desc, 0, 1, IPCCACHE_SYNC),
                  IPCCACHE_ERR_UNREACHABLE);
}

static void copy_in_vain(void *buffer)
{
    const struct shared *shared = buffer;
    char byte = 0;
    expect_status(ipccache_read(&byte, &shared->desc, 0, 1, IPCCACHE_SYNC), IPCCACHE_ERR_ACCESS);
    expect_status(ipccache_write(&shared->desc, 0, &byte, 1, IPCCACHE_SYNC), IPCCACHE_ERR_ACCESS);
    expect_error("ptrace");
    expect_zero(stats().driver_opens);
}

TEST(read_only_memory_is_not_copied_without_the_ptrace_right)
{
    struct peer *owner = peer_start();
    struct shared pages = pages_of(owner, PAGE);
    peer_call(owner, pages_protect, &pages);
    share_again(owner, &pages);
    peer_call(owner, set_dumpable, &(long){0});
    give_up_ptrace();
    copy_in_vain(&pages);
    revoke_plain(owner, &pages);
}

TEST(a_copy_that_a_filter_forbids_has_nothing_exposed)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start(.no_ptrace = true);
    struct shared buffer = share_plain(owner);
    peer_call(holder, copy_in_vain, &buffer);
    revoke_plain(owner, &buffer);
}

TEST(plain_memory_is_mapped_under_a_filter_that_forbids_copies)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start(.no_ptrace = true);
    struct shared buffer = share_plain(owner);
    touch(holder, &buffer);
    revoke_plain(owner, &buffer);
}
