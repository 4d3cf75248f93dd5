/* A peer's plain memory, when cross-memory attach is refused, cut short or misdirected. */
#include "harness/test.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The library's calls come to the two functions below, which play the kernel's rare moods. */
static size_t longest_transfer; /* as at 2 GiB; 0 for no limit */
static pid_t successor;         /* the process that now has the owner's pid */
static atomic_uint transfers;

static ssize_t transfer(long call, pid_t pid, const struct iovec *local, unsigned long local_count,
                        const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
    struct iovec cut = *local;
    if (longest_transfer && local_count == 1 && cut.iov_len > longest_transfer) {
        cut.iov_len = longest_transfer;
        local = &cut;
    }
    transfers++;
    return syscall(call, successor ? successor : pid, local, local_count, remote, remote_count,
                   flags);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                         const struct iovec *remote, unsigned long remote_count,
                         unsigned long flags)
{
    return transfer(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                          const struct iovec *remote, unsigned long remote_count,
                          unsigned long flags)
{
    return transfer(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

static void check_contents(void *arg)
{
    const struct shared *buffer = arg;
    expect_contents(buffer->ptr, buffer);
}

TEST(plain_memory_cannot_be_acquired, .needs = CAP_HOST, .in.env = {"IPCCACHE_XPMEM=n"})
{
    struct shared buffer = share_kind(peer_start(), SAMPLE, MEMORY_PLAIN);
    char local[SAMPLE];
    for (int round = 0; round < 2; round++) {
        expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
        expect_error("ipccache_read");
        expect_ok(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    }
}

TEST(a_short_transfer_is_resumed, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, SAMPLE, MEMORY_PLAIN);
    char local[SAMPLE] = {0};
    longest_transfer = 100;
    expect_ok(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_contents(local, &buffer);
    expect(transfers > SAMPLE / longest_transfer);

    memory_fill(local, SAMPLE, ++buffer.seed, 0);
    expect_ok(ipccache_write(&buffer.desc, 0, local, SAMPLE, IPCCACHE_SYNC));
    peer_call(owner, check_contents, &buffer);
    expect_eq(stats().copies_cma, 2);
}

TEST(a_transfer_into_a_missing_page_is_an_error, .needs = CAP_HOST)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_PLAIN);
    char *local = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(local != MAP_FAILED);
    expect_zero(mprotect(local + MIB, MIB, PROT_NONE));
    expect_status(ipccache_read(local, &buffer.desc, 0, BLOCK, IPCCACHE_SYNC),
                  IPCCACHE_ERR_INVALID);
    expect_zero(stats().copies_cma);
    expect_zero(munmap(local, BLOCK));
}

TEST(a_process_that_has_the_owners_pid_is_neither_read_nor_written, .needs = CAP_HOST)
{
    struct shared buffer = share_kind(peer_start(), SAMPLE, MEMORY_PLAIN);
    struct peer *other = peer_start();
    struct shared bystander = share_kind(other, SAMPLE, MEMORY_PLAIN);
    char local[SAMPLE];
    expect_ok(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    successor = peer_pid(other);
    expect_status(ipccache_write(&buffer.desc, 0, local, SAMPLE, IPCCACHE_SYNC),
                  IPCCACHE_ERR_UNREACHABLE);
    eventually(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC) ==
               IPCCACHE_ERR_UNREACHABLE);
    successor = 0;
    peer_call(other, check_contents, &bystander);
}

TEST(a_dead_owners_plain_memory_is_unreachable, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, SAMPLE, MEMORY_PLAIN);
    char local[SAMPLE];
    expect_ok(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    peer_kill(owner);
    expect_status(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC),
                  IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_refusal_by_ptrace_policy_is_explained, .needs = CAP_HOST, .in.no_ptrace = true)
{
    struct shared buffer = share_kind(peer_start(), SAMPLE, MEMORY_PLAIN);
    char local[SAMPLE] = {0};
    expect_status(ipccache_read(local, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC),
                  IPCCACHE_ERR_ACCESS);
    expect_error("ptrace_scope");
    expect_error("ipccache_host_alloc");
    expect_status(ipccache_write(&buffer.desc, 0, local, SAMPLE, IPCCACHE_SYNC),
                  IPCCACHE_ERR_ACCESS);
}
