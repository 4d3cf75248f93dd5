/* What a background close waits for, and how long. The library's clock moves only when told to. */
#include "program.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    US = 1000,
    MS = 1000 * US,
    SECOND = 1000 * MS,
    WITHIN_A_BURST = 400 * US,
};

static _Atomic uint64_t stopped_at; /* in nanoseconds; 0 while the clock runs */
static uintptr_t library_base;
static long closes_before_the_stop;

static uintptr_t module_of(const void *code)
{
    Dl_info info;
    return dladdr(code, &info) ? (uintptr_t)info.dli_fbase : 0;
}

/* Takes the place of libc's. The harness's deadlines and the double go on in real time. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    uint64_t time = stopped_at;
    if (!time || clock != CLOCK_MONOTONIC || module_of(__builtin_return_address(0)) != library_base)
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
    return 0;
}

static void stop_the_clock(void)
{
    library_base = module_of(ipccache_status_string(IPCCACHE_SUCCESS));
    closes_before_the_stop = DRIVER(calls)(kit->close_call);
    stopped_at = (now_ms() + 1) * MS;
}

static long closes(void)
{
    return DRIVER(calls)(kit->close_call) - closes_before_the_stop;
}

/* Gives a close that should not happen its chance to. */
static void expect_no_close(void)
{
    eventually(strstr(ps_output(), "closing"));
    sleep_ms(100);
    expect_zero(closes());
}

/* Gives the number of closes so far. */
static long go_on_with_the_burst(struct peer *owner)
{
    stopped_at += WITHIN_A_BURST;
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    return closes();
}

static void open_one_and_have_it_freed(struct peer *owner)
{
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    share_free(owner, &buffer);
}

TEST(a_close_waits_until_a_burst_of_opens_has_ended, .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    stop_the_clock();
    open_one_and_have_it_freed(owner);
    expect_no_close();
    stopped_at += MS;
    eventually(stats().mappings == 0);
}

TEST(a_burst_of_opens_that_never_ends_holds_up_a_close_for_25_ms, .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    stop_the_clock();
    open_one_and_have_it_freed(owner);
    expect_no_close();
    for (int waited = WITHIN_A_BURST; waited < 25 * MS; waited += WITHIN_A_BURST)
        expect_zero(go_on_with_the_burst(owner));
    expect_no_close();
    /* The 25 ms count from when the closing thread first ran, which may have been late. */
    eventually(go_on_with_the_burst(owner) == 1);
}

/* A wait until a moment of this clock then outlasts the test. */
static void stop_the_clock_an_hour_ahead(void *unused)
{
    (void)unused;
    stop_the_clock();
    stopped_at += (uint64_t)3600 * SECOND;
}

TEST(a_free_does_not_wait_for_a_close_that_a_burst_holds_up, .needs = CUDA_DOUBLE)
{
    struct peer *owner = peer_start();
    stop_the_clock();
    open_one_and_have_it_freed(owner);
    stopped_at += MS;
    eventually(stats().mappings == 0); /* and from now on there is a helper context */

    struct shared buffer = lend(owner, BLOCK);
    touch_handle(NULL, &buffer);
    peer_run(owner, stop_the_clock_an_hour_ahead);
    withdraw(owner, &buffer);
    expect_eq(closes(), 1);
    stopped_at += MS;
    eventually(stats().mappings == 0);
}

TEST(a_run_of_frees_has_50_ms_to_end_before_a_helper_context_is_made, .needs = CUDA_DOUBLE,
     .in.env = {KEPT_FOR_GOOD, "IPCCACHE_KEEP=100%"})
{
    struct peer *owner = peer_start();
    struct shared buffer = lend(owner, 260 * MIB);
    keep(&buffer);
    stop_the_clock();
    withdraw(owner, &buffer);
    expect_no_close();
    stopped_at += (uint64_t)49 * MS;
    expect_no_close();
    expect_zero(DRIVER(calls)("cuCtxCreate"));
    stopped_at += MS;
    eventually(stats().mappings == 0);
}
