/* The end of a lease's bias: beside its thread's hit, and in a sandbox that refuses membarrier. */
#include "harness/filter.h"
#include "harness/test.h"
#include "pause.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

struct user {
    const struct shared *buffer;
    ipccache_ref_t ref;
};

static void user_hold(void *arg)
{
    struct user *user = arg;
    user->ref = hold(NULL, user->buffer);
}

static void user_let_go(void *arg)
{
    let_go(NULL, ((struct user *)arg)->ref);
}

static void user_touch(void *arg)
{
    touch(NULL, ((struct user *)arg)->buffer);
}

/* Pauses `call` between its look at the bias and its store of the count. A ref begins with the
 * address of its lease. That has one count, and `prepare` must take it over by an acquire. */
static void pause_before_the_count(struct user *user, thread_fn *prepare, thread_fn *call)
{
#ifdef __SANITIZE_THREAD__
    skip_test("TSan would pause in the store with a lock on the count");
#endif
    thread_join(thread_start(user_hold, user));
    const void *lease = (const void *)(uintptr_t)user->ref.opaque[0];
    pause_thread_at((struct pause_point){lease, 1, PROT_READ | PROT_WRITE, prepare, call, user,
                                         .only_writes = true});
}

static void user_touch_and_let_go(void *arg)
{
    user_touch(arg);
    user_let_go(arg);
}

TEST(an_acquire_that_a_trim_overlooks_opens_the_memory_again, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct user user = {.buffer = &buffer};
    pause_before_the_count(&user, user_touch_and_let_go, user_hold);
    expect_ok(ipccache_trim());
    expect_zero(stats().mappings);
    pause_end();
    expect_eq(stats().driver_opens, 2);
    expect_eq(stats().mappings_in_use, 1);
    user_let_go(&user);
    expect_zero(stats().mappings_in_use);
}

TEST(an_acquire_beside_the_end_of_the_bias_counts_once, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct user user = {.buffer = &buffer};
    pause_before_the_count(&user, user_touch, user_hold);
    ipccache_ref_t first = user.ref;
    expect_ok(ipccache_trim());
    pause_end();
    let_go(NULL, first);
    expect_eq(stats().mappings_in_use, 1);
    user_let_go(&user);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_release_that_a_trim_overlooks_closes_the_mapping, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct user user = {.buffer = &buffer};
    pause_before_the_count(&user, user_touch, user_let_go);
    expect_ok(ipccache_trim());
    expect_eq(stats().mappings_in_use, 1);
    pause_end();
    eventually(stats().mappings == 0);
}

static void user_release_too_late(void *arg)
{
    expect_status(ipc_handle_release(&((struct user *)arg)->ref), IPCCACHE_ERR_INVALID);
}

TEST(of_two_releases_of_one_ref_at_once_only_one_succeeds, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct user user = {.buffer = &buffer};
    pause_before_the_count(&user, user_touch, user_release_too_late);
    user_let_go(&user);
    pause_end();
    thread_join(thread_start(user_hold, &user));
    expect_ok(ipccache_trim());
    expect_eq(stats().mappings_in_use, 1);
    user_let_go(&user);
}

/* ---- Sandboxes ---- */

static atomic_uint refusals;

static void count_refusals(ipccache_log_level_t level, const char *message, void *arg)
{
    (void)level, (void)arg;
    refusals += strstr(message, "membarrier is refused") != NULL;
}

static void refuse_membarrier(void)
{
    expect_ok(ipccache_configure("LOG", "info"));
    expect_ok(ipccache_set_log(count_refusals, NULL));
    filter_calls((const unsigned[]){SYS_membarrier}, 1, SECCOMP_RET_ERRNO | EPERM,
                 SECCOMP_RET_ALLOW);
}

/* A trim must close the first buffer and spare the second, whose leases are another thread's. */
static void trim_beside_another_threads_use(const struct shared buffers[2])
{
    struct user idle = {.buffer = &buffers[0]};
    struct user busy = {.buffer = &buffers[1]};
    thread_join(thread_start(user_touch, &idle));
    thread_join(thread_start(user_hold, &busy));
    expect_ok(ipccache_trim());
    expect_eq(stats().mappings, 1);
    expect_eq(stats().mappings_in_use, 1);
    user_let_go(&busy);
    eventually(stats().mappings == 0);
}

TEST(without_membarrier_from_the_start_no_lease_is_biased, .needs = CAP_HOST)
{
    const struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    refuse_membarrier();
    trim_beside_another_threads_use(buffers);
    expect_zero(refusals);
}

TEST(a_later_sandbox_ends_every_bias_once_another_threads_has_to_end, .needs = CAP_HOST)
{
    const struct shared *buffers = share_many(peer_start(), 3, BLOCK);
    touch(NULL, &buffers[2]);
    refuse_membarrier();
    expect_ok(ipccache_trim());
    expect_zero(refusals); /* a thread needs no barrier against itself */

    ipccache_ref_t held = hold(NULL, &buffers[2]);
    struct user other = {.buffer = &buffers[0]};
    thread_join(thread_start(user_hold, &other));
    user_let_go(&other);
    expect_eq(refusals, 1);
    touch(NULL, &buffers[2]);
    let_go(NULL, held);
    trim_beside_another_threads_use(buffers);
    expect_eq(refusals, 1);
}
