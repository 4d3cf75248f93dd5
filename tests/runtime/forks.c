/* The program's own fork handlers, registered before the library's and after them. */
#include "child.h"

#include <stdatomic.h>

static struct handlers {
    void (*prepare)(void), (*parent)(void), (*child)(void);
} early, late;

#define HANDLER(set, stage)                                                                        \
    static void set##_##stage(void)                                                                \
    {                                                                                              \
        if ((set).stage)                                                                           \
            (set).stage();                                                                         \
    }
HANDLER(early, prepare)
HANDLER(early, parent)
HANDLER(early, child)
HANDLER(late, prepare)
HANDLER(late, parent)
HANDLER(late, child)

/* This runs before any constructor, as if the library came later by dlopen. */
static void register_early(void)
{
    (void)pthread_atfork(early_prepare, early_parent, early_child);
}
__attribute__((used,
               section(".preinit_array"))) static void (*const preinit)(void) = register_early;

static void register_late(void)
{
    expect_zero(pthread_atfork(late_prepare, late_parent, late_child));
}

static void be_empty(void)
{
    ipccache_stats_t now = stats();
    expect_zero(now.hits + now.misses + now.mappings + now.exports);
    expect_zero(count_library_fds());
    use_the_library();
}

TEST(any_fork_handler_may_call_the_library, .needs = CAP_HOST)
{
    struct shared theirs = share(peer_start(), BLOCK);
    (void)share(NULL, BLOCK);
    touch(NULL, &theirs);
    register_late();
    early = late = (struct handlers){use_the_library, use_the_library, be_empty};
    in_child(be_empty);
    early = late = (struct handlers){0};
    touch(NULL, &theirs);
    expect_eq(stats().hits, 1);
    expect_eq(stats().exports, 1);
}

TEST(a_fork_handler_may_make_the_first_call, .needs = CAP_HOST)
{
    early = (struct handlers){.prepare = use_the_library};
    in_child(be_empty);
    early = (struct handlers){0};
}

static struct shared buffer;

static void revoke_buffer(void)
{
    expect_ok(share_revoke(NULL, &buffer, PATIENCE_MS, NULL));
    before_fork();
}

TEST(a_fork_handler_may_wait_for_another_process, .needs = CAP_HOST)
{
    struct peer *holder = peer_start();
    buffer = share(NULL, BLOCK);
    touch(holder, &buffer);
    early = (struct handlers){.prepare = revoke_buffer};
    in_child(be_empty);
    early = (struct handlers){0};
    expect_eq(stats_of(holder).mappings, 0);
}

/* The miss ends at the checksum, so the child starts no thread. */
static void acquire_misses(void)
{
    ipccache_ref_t ref;
    ipccache_desc_t damaged = buffer.desc;
    damaged.bytes[ipccache_desc_size(&damaged) - 1] ^= 1; /* only a miss notices */
    expect_status(ipc_handle_acquire(&ref, &damaged, IPCCACHE_CURRENT_DEVICE),
                  IPCCACHE_ERR_INVALID);
}

TEST(a_handler_that_runs_first_in_the_child_does_not_hit_its_parents_mapping, .needs = CAP_HOST)
{
    buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    early = (struct handlers){.child = acquire_misses};
    in_child(be_empty);
    early = (struct handlers){0};
}

static atomic_bool asked, answered;

static void answer_when_asked(void *unused)
{
    (void)unused;
    eventually(asked);
    use_the_library();
    answered = true;
    eventually(!asked);
}

/* As a handler does that takes a lock which the other thread holds round its calls. */
static void wait_for_other_thread(void)
{
    asked = true;
    eventually(answered);
}

static void fork_beside_a_caller(struct handlers *handlers)
{
    use_the_library();
    pthread_t thread = thread_start_bare(answer_when_asked, NULL);
    *handlers = (struct handlers){.prepare = wait_for_other_thread};
    in_child(be_empty);
    *handlers = (struct handlers){0};
    asked = answered = false;
    thread_join(thread);
}

TEST(a_fork_handler_may_wait_for_a_thread_that_calls_the_library, .needs = CAP_HOST)
{
    register_late();
    fork_beside_a_caller(&late);
    fork_beside_a_caller(&early);
}
