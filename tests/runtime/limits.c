/* A small stack, the process's limits, and the cost of a full table of fds. */
#include "harness/test.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- The stack ---- */

struct offer {
    struct shared host, plain;
};

static void *make_every_kind_of_call(void *arg)
{
    const struct offer *offer = arg;
    void *ptr;
    ipccache_desc_t desc;
    ipccache_ref_t ref;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    char byte;
    expect_ok(ipccache_configure("DIR", "relative"));
    expect_ok(ipccache_host_alloc(&ptr, 1));
    expect_ok(ipc_handle_export(&desc, ptr, 1));
    expect_ok(ipc_handle_get(handle, ptr));
    expect_ok(ipccache_revoke(ptr, 1, PATIENCE_MS));
    expect_ok(ipccache_host_free(ptr));
    expect_status(ipc_handle_acquire(&ref, &desc, 0), IPCCACHE_ERR_STALE);
    expect_ok(ipc_handle_open(&ptr, offer->host.handle));
    expect_ok(ipc_handle_close(ptr));
    expect_ok(ipccache_trim());
    expect_ok(ipccache_write(&offer->host.desc, 0, "", 1, IPCCACHE_SYNC));
    (void)ipccache_read(&byte, &offer->plain.desc, 0, 1, IPCCACHE_SYNC); /* it needs ptrace */
    expect_ok(ipccache_progress());
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    return NULL;
}

TEST(a_thread_with_16_kib_of_stack_can_make_the_first_calls,
     .in.env = {"IPCCACHE_LOG=debug", "IPCCACHE_NO_SUCH_SETTING=1"})
{
    struct peer *owner = peer_start();
    struct offer offer = {share(owner, BLOCK), share_kind(owner, BLOCK, MEMORY_PLAIN)};
    size_t least = (size_t)PTHREAD_STACK_MIN;
    size_t wanted = (size_t)16 * KIB;
    pthread_attr_t attributes;
    pthread_t thread;
    expect_zero(pthread_attr_init(&attributes));
    expect_zero(pthread_attr_setstacksize(&attributes, least > wanted ? least : wanted));
    expect_zero(pthread_create(&thread, &attributes, make_every_kind_of_call, &offer));
    expect_zero(pthread_join(thread, NULL));
    expect_zero(pthread_attr_destroy(&attributes));
}

/* ---- Limits ---- */

/* Gives the old one. */
static rlim_t set_limit(unsigned resource, rlim_t value)
{
    struct rlimit limit;
    expect_zero(getrlimit(resource, &limit));
    expect_zero(setrlimit(resource, &(struct rlimit){value, limit.rlim_max}));
    return limit.rlim_cur;
}

TEST(a_thread_or_mapping_past_the_address_space_limit_fails_with_that_cause)
{
    pthread_attr_t defaults;
    expect_zero(pthread_attr_init(&defaults));
    expect_zero(pthread_attr_setstacksize(&defaults, (size_t)64 * MIB));
    expect_zero(pthread_setattr_default_np(&defaults));
    void *ptr = memory_alloc(BLOCK, MEMORY_HOST);
    rlim_t used = strtoul(scratch_read("/proc/self/statm"), NULL, 10) * (rlim_t)getpagesize();
    rlim_t old = set_limit(RLIMIT_AS, used + (rlim_t)16 * MIB);

    void *more;
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, ptr, BLOCK), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("its stack of 65536 KiB");
    expect_error("raise ulimit -v");
    expect_status(ipccache_host_alloc(&more, (size_t)64 * MIB), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("raise ulimit -v");
    (void)set_limit(RLIMIT_AS, old);
    expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
}

TEST(a_log_line_past_the_file_size_limit_raises_no_signal, .in.env = {"IPCCACHE_LOG=info"})
{
    rlim_t old = set_limit(RLIMIT_FSIZE, 0);
    ipccache_status_t status = ipc_handle_close(NULL);
    (void)set_limit(RLIMIT_FSIZE, old);
    expect_status(status, IPCCACHE_ERR_INVALID);
}

TEST(ulong_max_is_no_limit)
{
    expect_ok(ipccache_configure("MAX_MAPPINGS", path_of("%lu", ULONG_MAX).text));
    expect_ok(ipccache_configure("MAX_BYTES", path_of("%lu", ULONG_MAX).text));
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    expect_eq(stats().mappings, 1);
}

/* ---- The fd registry ---- */

static _Thread_local long fcntl_calls;
static _Thread_local bool close_blocks;
static atomic_bool closing;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved
int fcntl(int fd, int command, ...)
{
    va_list args;
    va_start(args, command);
    long argument = va_arg(args, long);
    va_end(args);
    fcntl_calls++;
    return (int)syscall(SYS_fcntl, fd, command, argument);
}

int close(int fd)
{
    if (close_blocks) {
        close_blocks = false;
        closing = true;
        eventually(!closing);
    }
    return (int)syscall(SYS_close, fd);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void free_slowly(void *ptr)
{
    close_blocks = true;
    expect_ok(ipccache_host_free(ptr));
}

TEST(a_close_that_blocks_holds_up_no_other_thread)
{
    void *ptr;
    expect_ok(ipccache_host_alloc(&ptr, 1));
    pthread_t thread = thread_start_bare(free_slowly, ptr);
    eventually(closing);
    expect_ok(ipccache_host_alloc(&ptr, 1));
    expect_ok(ipccache_host_free(ptr));
    closing = false;
    thread_join(thread);
}

TEST(the_room_in_a_nearly_full_table_of_fds_is_found_without_a_scan, .in.max_fds = 1000)
{
    enum {
        FIRST_TAKEN = 100,
        MOST_CALLS = 100
    };
    void *ptr;
    for (int fd = FIRST_TAKEN; fd < 1000; fd++)
        expect_eq(dup2(STDERR_FILENO, fd), fd);
    fcntl_calls = 0;
    expect_ok(ipccache_host_alloc(&ptr, 1));
    expect_range(fcntl_calls, 1, MOST_CALLS);
    for (int fd = FIRST_TAKEN; fd < 1000; fd++)
        close(fd);
    expect_ok(ipccache_host_free(ptr));
}
