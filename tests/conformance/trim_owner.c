/* Trimming the mappings of one owner. */
#include "harness/parcel.h"
#include "harness/test.h"

TEST(a_trim_of_one_owner_spares_other_owners_and_what_is_in_use)
{
    struct shared *theirs = share_many(peer_start(), 3, BLOCK);
    struct shared other = share(peer_start(), BLOCK);
    touch(NULL, &theirs[0]);
    touch_handle(NULL, &theirs[1]);
    ipccache_ref_t ref = hold(NULL, &theirs[2]);
    touch(NULL, &other);
    expect_ok(ipccache_trim_owner(share_owner(theirs), PATIENCE_MS));
    expect_eq(stats().mappings, 2);
    expect_contents(ref.ptr, &theirs[2]);
    let_go(NULL, ref);
    eventually(stats().mappings == 1);
    touch(NULL, &other);
    expect_eq(stats().driver_opens, 4);

    /* The owner is not barred. */
    touch(NULL, &theirs[0]);
    touch(NULL, &theirs[0]);
    expect_eq(stats().driver_opens, 5);
}

TEST(a_trim_of_an_owner_finds_its_untracked_mappings, .needs = CAP_UNTRACKED,
     .in.env = {"IPCCACHE_TRACK=n", "IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct shared buffers[] = {share(peer_start(), BLOCK), share(peer_start(), BLOCK)};
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    expect_eq(stats().mappings_untracked, 2);
    expect_ok(ipccache_trim_owner(share_owner(&buffers[0]), -1));
    expect_eq(stats().mappings, 1);
    touch(NULL, &buffers[1]);
    expect_eq(stats().driver_opens, 2);
}

TEST(a_trim_of_owner_0_is_refused_and_of_an_unknown_one_does_nothing, .needs = CAP_HOST)
{
    expect_ok(ipccache_trim_owner(1, -1));
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    expect_status(ipccache_trim_owner(0, -1), IPCCACHE_ERR_INVALID);
    expect_error("owner is 0");
    expect_ok(ipccache_trim_owner(~share_owner(&buffer), -1));
    expect_eq(stats().mappings, 1);
}

TEST(a_trim_of_an_owner_waits_for_its_closes_no_longer_than_it_is_told, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    uint64_t owner = share_owner(&buffer);
    touch(NULL, &buffer);
    DRIVER(hold)(kit->close_call, true);
    expect_ok(ipccache_trim_owner(owner, 0));
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    expect_status(ipccache_trim_owner(owner, 10), IPCCACHE_ERR_TIMEOUT);
    expect_error("still being closed");
    expect_ok(ipccache_trim_owner(~owner, -1));
    DRIVER(hold)(kit->close_call, false);
    expect_ok(ipccache_trim_owner(owner, -1));
    expect_zero(stats().mappings);
}

TEST(with_manual_closing_a_trim_of_an_owner_closes_in_the_caller_if_it_may_wait,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct shared buffers[] = {share(peer_start(), BLOCK), share(peer_start(), BLOCK)};
    touch(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    expect_ok(ipccache_trim_owner(share_owner(&buffers[0]), 0));
    expect_eq(stats().mappings, 2);
    expect_ok(ipccache_trim_owner(share_owner(&buffers[1]), PATIENCE_MS));
    expect_eq(stats().mappings, 1);
    expect_ok(ipccache_progress());
    expect_zero(stats().mappings + library_threads().closing);
}

TEST(a_trim_of_an_owner_drops_its_imported_pools_and_no_others,
     .needs = CAP_POOLS | CAP_CUDA | CAP_DOUBLE)
{
    struct shared first = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    struct shared second = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    touch(NULL, &first);
    touch(NULL, &second);
    expect_eq(DRIVER(count)(DOUBLE_IMPORTS), 2);
    expect_ok(ipccache_trim_owner(share_owner(&first), 0));
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 1);
    ipccache_ref_t ref = hold(NULL, &second);
    expect_eq(DRIVER(calls)(kit->pool_import_call), 2);
    expect_ok(ipccache_trim_owner(share_owner(&second), -1));
    expect_contents(ref.ptr, &second);
    let_go(NULL, ref);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

/* ---- By the name in a foreign handle ---- */

enum {
    NAME = 41,
    OTHER_NAME
};

TEST(a_trim_of_an_owner_by_name_takes_what_was_acquired_under_that_name)
{
    struct shared *buffers = share_many(peer_start(), 4, BLOCK);
    parcel_touch(parcel_of(&buffers[0], NAME));
    parcel_touch(parcel_of(&buffers[1], NAME));
    parcel_touch(parcel_of(&buffers[1], OTHER_NAME));
    parcel_touch(parcel_of(&buffers[2], OTHER_NAME));
    touch(NULL, &buffers[3]);
    expect_eq(stats().mappings, 4);
    expect_ok(ipccache_trim_owner(NAME, -1));
    expect_eq(stats().mappings, 2);
    expect_ok(ipccache_trim_owner(share_owner(buffers), -1));
    expect_zero(stats().mappings);
}

struct unannounced {
    enum memory_kind kind;
    uint64_t id;
    struct parcel parcel;
};

static void make_unannounced(void *arg)
{
    struct unannounced *made = arg;
    made->parcel = parcel_make(memory_alloc(BLOCK, made->kind), BLOCK, made->kind, made->id);
}

/* Gives the owner's name. */
static uint64_t touch_unannounced(enum memory_kind kind, uint64_t id)
{
    struct peer *owner = peer_start();
    struct unannounced made = {.kind = kind, .id = id};
    peer_call(owner, make_unannounced, &made);
    peer_need_pidfds(owner);
    parcel_touch(made.parcel);
    return made.parcel.fields.owner;
}

/* With no id the mapping is due for closing from its release on, and no handle leads to it. */
TEST(a_trim_of_an_owner_by_name_waits_for_a_close_that_was_due_already, .needs = CAP_VMM,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    uint64_t name = touch_unannounced(MEMORY_VMM, 0);
    expect_eq(stats().mappings, 1);
    expect_ok(ipccache_trim_owner(name, -1));
    expect_zero(stats().mappings);
}

TEST(a_trim_of_an_owner_by_name_drops_its_imported_pool, .needs = CAP_POOLS | CAP_CUDA | CAP_DOUBLE,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    uint64_t name = touch_unannounced(MEMORY_POOL, 1);
    expect_eq(DRIVER(count)(DOUBLE_IMPORTS), 1);
    expect_ok(ipccache_trim_owner(name, -1));
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}
