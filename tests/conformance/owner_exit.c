/* The callbacks that hear of an owner's exit. */
#include "harness/parcel.h"
#include "harness/test.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct listener {
    _Atomic uint64_t heard[8];
    atomic_uint calls, returns;
    atomic_bool blocks;
    sem_t unblocked;
};

static void listen_for(uint64_t owner, void *arg)
{
    struct listener *listener = arg;
    expect(listener->calls < COUNT_OF(listener->heard));
    listener->heard[listener->calls] = owner;
    listener->calls++;
    if (listener->blocks)
        expect_zero(sem_wait(&listener->unblocked));
    listener->returns++;
}

/* Maps something of a new owner, and kills that. Gives its identity once its end has been read. */
static uint64_t lose_an_owner(void)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    uint64_t mappings = stats().mappings;
    touch(NULL, &buffer);
    peer_kill(owner);
    eventually(stats().mappings == mappings);
    return share_owner(&buffer);
}

/* Exits are reported in order, so a further one shows that nothing else is on its way. */
static void expect_calls(const struct listener *listener, unsigned calls)
{
    uint64_t last = lose_an_owner();
    eventually(listener->returns > calls);
    expect_eq(listener->heard[calls], last);
}

TEST(each_callback_hears_once_of_an_owner_that_is_killed)
{
    static struct listener listeners[2];
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, BLOCK);
    struct shared other = share(peer_start(), BLOCK);
    touch(NULL, &other);
    touch_handle(NULL, &buffers[0]);
    ipccache_ref_t ref = hold(NULL, &buffers[1]);
    for (size_t i = 0; i < 2; i++)
        expect_ok(ipccache_add_owner_exit(listen_for, &listeners[i]));
    peer_kill(owner);
    eventually(listeners[1].calls == 1);
    expect_status(acquire_status(NULL, &buffers[2]), IPCCACHE_ERR_UNREACHABLE);
    let_go(NULL, ref);
    eventually(stats().mappings == 1);
    expect_calls(&listeners[1], 1);
    for (size_t i = 0; i < 2; i++) {
        expect_eq(listeners[i].heard[0], share_owner(buffers));
        expect_ok(ipccache_remove_owner_exit(listen_for, &listeners[i]));
        expect_eq(listeners[i].calls, 2);
    }
}

TEST(an_owners_exit_is_reported_though_nothing_of_it_is_mapped_any_more, .needs = CAP_HOST)
{
    static struct listener listener;
    expect_ok(ipccache_add_owner_exit(listen_for, &listener));
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    expect_ok(ipccache_trim_owner(share_owner(buffers), -1));
    expect_calls(&listener, 0);
    peer_exit(owner);
    eventually(listener.calls == 2);
    expect_eq(listener.heard[1], share_owner(buffers));
    eventually(library_threads().count == 1 + library_threads().closing);
    expect_ok(ipccache_remove_owner_exit(listen_for, &listener));
}

TEST(an_owners_exit_is_reported_once_under_each_of_its_names)
{
    static struct listener listener;
    static const uint64_t names[] = {41, 42, 41, 0};
    expect_ok(ipccache_add_owner_exit(listen_for, &listener));
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, COUNT_OF(names), BLOCK);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        parcel_touch(parcel_of(&buffers[i], names[i]));
    expect_ok(ipccache_trim_owner(names[1], -1));
    peer_kill(owner);
    eventually(listener.calls == 3 && stats().mappings == 0);
    expect_eq(listener.heard[0], share_owner(buffers));
    expect(listener.heard[1] == names[0] && listener.heard[2] == names[1]);

    /* A name such as a pid can come back for another owner. */
    owner = peer_start();
    struct shared next = share(owner, BLOCK);
    parcel_touch(parcel_of(&next, names[0]));
    peer_exit(owner);
    eventually(listener.calls == 5 && stats().mappings == 0);
    expect_eq(listener.heard[4], names[0]);
    expect_calls(&listener, 5);
    expect_ok(ipccache_remove_owner_exit(listen_for, &listener));
}

static atomic_uint cleanups;

static void clean_up(uint64_t owner, void *ref)
{
    expect_ok(ipc_handle_release(ref));
    expect_ok(ipccache_trim_owner(owner, -1));
    expect_ok(ipccache_trim());
    expect_zero(stats().mappings);
    struct shared own = {memory_alloc(BLOCK, MEMORY_HOST), BLOCK, .kind = MEMORY_HOST};
    share_again(NULL, &own);
    expect_ok(share_revoke(NULL, &own, 0, NULL));
    expect_status(acquire_status(NULL, &own), IPCCACHE_ERR_STALE);
    expect_ok(ipccache_reclaim(0));
    expect_ok(ipccache_remove_owner_exit(clean_up, ref));
    cleanups++;
}

TEST(an_owner_exit_callback_may_release_trim_revoke_and_remove_itself)
{
    static struct listener listener;
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_ok(ipccache_add_owner_exit(clean_up, &ref));
    expect_ok(ipccache_add_owner_exit(listen_for, &listener));
    peer_kill(owner);
    eventually(listener.calls == 1);
    expect_calls(&listener, 1);
    expect_eq(cleanups, 1);
    expect_ok(ipccache_remove_owner_exit(listen_for, &listener));
}

static void block_in_a_callback(struct listener *listener)
{
    listener->blocks = true;
    expect_zero(sem_init(&listener->unblocked, 0, 0));
    expect_ok(ipccache_add_owner_exit(listen_for, listener));
    (void)lose_an_owner();
    eventually(listener->calls == 1);
}

static void unblock(struct listener *listener)
{
    listener->blocks = false;
    expect_zero(sem_post(&listener->unblocked));
}

static void remove_listener(void *arg)
{
    struct listener *listener = arg;
    expect_ok(ipccache_remove_owner_exit(listen_for, listener));
    expect_eq(listener->returns, listener->calls);
}

TEST(a_blocked_owner_exit_callback_holds_up_only_its_own_removal, .needs = CAP_HOST)
{
    static struct listener blocked;
    static struct listener removed;
    static struct listener late;
    block_in_a_callback(&blocked);
    expect_ok(ipccache_add_owner_exit(listen_for, &removed));
    (void)lose_an_owner();
    struct shared own = share(NULL, BLOCK);
    touch(peer_start(), &own);
    remove_listener(&removed);
    expect_ok(ipccache_add_owner_exit(listen_for, &late));

    pthread_t remover = thread_start(remove_listener, &blocked);
    sleep_ms(20); /* a removal that does not wait gets time to show it */
    unblock(&blocked);
    thread_join(remover);
    expect_calls(&late, 0);
    expect_zero(removed.calls);
    remove_listener(&late);
}

TEST(a_null_repeated_or_unknown_owner_exit_callback_is_refused, .needs = CAP_HOST)
{
    expect_status(ipccache_add_owner_exit(NULL, NULL), IPCCACHE_ERR_INVALID);
    expect_error("ipccache_add_owner_exit: callback is NULL");
    expect_status(ipccache_remove_owner_exit(NULL, NULL), IPCCACHE_ERR_INVALID);
    expect_error("ipccache_remove_owner_exit: callback is NULL");
    expect_ok(ipccache_add_owner_exit(listen_for, NULL));
    expect_status(ipccache_add_owner_exit(listen_for, NULL), IPCCACHE_ERR_ALREADY);
    expect_status(ipccache_remove_owner_exit(clean_up, NULL), IPCCACHE_ERR_INVALID);
    expect_error("has not been added");
    expect_ok(ipccache_remove_owner_exit(listen_for, NULL));
}

/* ---- Exit and fork ---- */

static struct listener in_holder;
static pid_t owner_pid;

/* A liveness page is a segment where it can be, and else a file. */
static unsigned count_pages(void)
{
    return count_maps("/SYSV") + count_maps(".live");
}

/* Runs after the library's own handler. The owner's page is unmapped once its end has been read. */
static void kill_the_owner_during_exit(void)
{
    expect_zero(kill(owner_pid, SIGKILL));
    eventually(count_pages() == 0);
    eventually(library_is_at_rest());
    remove_listener(&in_holder);
    expect_zero(in_holder.calls);
}

struct last_owner {
    struct shared buffer;
    pid_t pid;
};

static void map_and_exit(void *arg)
{
    struct last_owner *owner = arg;
    owner_pid = owner->pid;
    expect_zero(atexit(kill_the_owner_during_exit));
    expect_ok(ipccache_add_owner_exit(listen_for, &in_holder));
    touch(NULL, &owner->buffer);
    expect_ok(ipccache_trim());
    expect_eq(count_pages(), 1);
    exit(0);
}

TEST(no_owner_exit_callback_runs_once_exit_has_begun, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    struct last_owner last = {share(owner, BLOCK), peer_pid(owner)};
    peer_begin(holder, map_and_exit, &last);
    expect_zero(peer_wait_exit(holder));
    peer_kill(owner);
}

static void hear_in_child(void *arg)
{
    const struct last_owner *owner = arg;
    struct listener *listener = &in_holder;
    listener->blocks = false;
    touch(NULL, &owner->buffer);
    expect_zero(kill(owner->pid, SIGKILL));
    eventually(listener->returns == 1);
    expect_eq(listener->heard[1], share_owner(&owner->buffer));
    expect_ok(ipccache_remove_owner_exit(listen_for, listener));
}

TEST(a_forked_child_keeps_the_owner_exit_callbacks_and_hears_only_of_its_own_owners,
     .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct last_owner childs = {share(owner, BLOCK), peer_pid(owner)};
    block_in_a_callback(&in_holder);
    (void)lose_an_owner(); /* still to be reported at the fork */
    in_forked_child(hear_in_child, &childs, _exit);
    peer_kill(owner);
    unblock(&in_holder);
    eventually(in_holder.returns == 2);
    expect_calls(&in_holder, 2);
    remove_listener(&in_holder);
}
