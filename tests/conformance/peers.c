/* Peer access: which devices can use a mapping, for every kind of memory. */
#include "harness/test.h"
#include "kits/hip.h"

#include <stdatomic.h>

enum {
    HOME = 0,
    PEER = 1,
    STRANGER = 2, /* on the doubles, it has no path to the others */
    NEEDS = CAP_GPU | CAP_TWO_DEVICES
};

static void enable_or_skip(void)
{
    ipccache_status_t status = ipccache_peer_enable(HOME, PEER);
    if (status == IPCCACHE_ERR_ACCESS && !kit_has(CAP_DOUBLE))
        skip_test("devices 0 and 1 are not peers");
    expect_ok(status);
}

static void expect_usable_from(int device, ipccache_ref_t ref, const struct shared *buffer)
{
    if (kit_has(CAP_DOUBLE))
        expect(DRIVER(can_access)(device, ref.ptr));
    expect_zero(tools->set_device(device));
    expect_contents(ref.ptr, buffer);
    expect_zero(tools->set_device(HOME));
}

/* On hardware the only way to find out would be a fault. */
static void expect_closed_to(int device, ipccache_ref_t ref, const struct shared *buffer)
{
    bool chosen = buffer->kind != MEMORY_DEVICE || kit_has(CAP_PEER_CHOICE);
    if (kit_has(CAP_DOUBLE) && chosen)
        expect(!DRIVER(can_access)(device, ref.ptr));
}

static void follows_the_pair(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct shared early = share_kind(owner, BLOCK, kind);
    struct shared idle = share_kind(owner, BLOCK, kind);
    struct shared late = share_kind(owner, BLOCK, kind);
    const struct shared *buffers[] = {&early, &idle, &late};
    ipccache_ref_t refs[COUNT_OF(buffers)] = {hold(NULL, &early)};
    touch(NULL, &idle);
    expect_closed_to(PEER, refs[0], &early);

    for (int round = 0; round < 2; round++) {
        enable_or_skip();
        for (size_t i = 0; i < COUNT_OF(refs); i++) {
            if (!refs[i].ptr)
                refs[i] = hold(NULL, buffers[i]);
            expect_usable_from(PEER, refs[i], buffers[i]);
            expect_closed_to(STRANGER, refs[i], buffers[i]);
        }
        expect_ok(ipccache_peer_disable(HOME, PEER));
        for (size_t i = 0; i < COUNT_OF(refs); i++) {
            expect_closed_to(PEER, refs[i], buffers[i]);
            expect_usable_from(HOME, refs[i], buffers[i]);
        }
    }
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        let_go(NULL, refs[i]);
}

TEST(peer_access_reaches_device_mappings_present_and_future, .needs = NEEDS)
{
    skip_on_hip(5, 2, "cannot copy an import on another device");
    follows_the_pair(MEMORY_DEVICE);
}

TEST(peer_access_reaches_vmm_mappings_present_and_future, .needs = NEEDS | CAP_VMM)
{
    follows_the_pair(MEMORY_VMM);
}

TEST(peer_access_reaches_pool_mappings_present_and_future, .needs = NEEDS | CAP_POOL_KIND)
{
    follows_the_pair(MEMORY_POOL);
}

static void disable_peer(void *disabled)
{
    expect_ok(ipccache_peer_disable(HOME, PEER));
    *(atomic_bool *)disabled = true;
}

/* A pool's imports share their access, so the one that is being closed still has a say. */
TEST(disabling_a_peer_waits_for_a_pool_pointer_that_is_being_closed,
     .needs = NEEDS | CAP_POOLS | CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_POOL);
    enable_or_skip();
    ipccache_ref_t ref = hold(NULL, &buffer);
    DRIVER(hold)("cuMemPoolSetAccess", true);
    expect_ok(ipc_handle_release_async(&ref, NULL)); /* so that another thread closes it */
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    atomic_bool disabled = false;
    pthread_t disabler = thread_start(disable_peer, &disabled);
    sleep_ms(100);
    expect(!disabled);
    DRIVER(hold)("cuMemPoolSetAccess", false);
    thread_join(disabler);
    expect_zero(stats().mappings);
}

static void survives_disabling(enum memory_kind kind)
{
    struct shared buffer = share_kind(peer_start(), BLOCK, kind);
    enable_or_skip();
    ipccache_ref_t home = hold(NULL, &buffer);
    ipccache_ref_t peer;
    expect_ok(ipc_handle_acquire(&peer, &buffer.desc, PEER));
    expect_ok(ipccache_peer_disable(HOME, PEER));
    expect_usable_from(PEER, peer, &buffer);
    let_go(NULL, home);
    let_go(NULL, peer);
}

TEST(disabling_a_peer_leaves_what_it_acquired_itself, .needs = NEEDS)
{
    survives_disabling(MEMORY_DEVICE);
    if (kit_has(CAP_VMM))
        survives_disabling(MEMORY_VMM);
    if (kit_has(CAP_POOLS))
        survives_disabling(MEMORY_POOL);
}

TEST(enabling_or_disabling_a_peer_twice_gives_already, .needs = NEEDS)
{
    expect_status(ipccache_peer_disable(HOME, PEER), IPCCACHE_ERR_ALREADY);
    enable_or_skip();
    expect_status(ipccache_peer_enable(HOME, PEER), IPCCACHE_ERR_ALREADY);
    expect_status(ipccache_peer_disable(PEER, HOME), IPCCACHE_ERR_ALREADY);
    expect_ok(ipccache_peer_disable(HOME, PEER));
    expect_status(ipccache_peer_disable(HOME, PEER), IPCCACHE_ERR_ALREADY);
}

TEST(a_pair_with_no_path_gives_access_and_stays_disabled, .needs = NEEDS | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_status(ipccache_peer_enable(HOME, STRANGER), IPCCACHE_ERR_ACCESS);
    expect_error("device 2");
    expect_status(ipccache_peer_disable(HOME, STRANGER), IPCCACHE_ERR_ALREADY);
    expect(!DRIVER(can_access)(STRANGER, ref.ptr));
    let_go(NULL, ref);
}

static void expect_no_path(struct peer *owner, enum memory_kind kind)
{
    struct shared buffer = share_kind(owner, BLOCK, kind);
    ipccache_ref_t ref;
    expect_status(ipc_handle_acquire(&ref, &buffer.desc, STRANGER), IPCCACHE_ERR_ACCESS);
    expect_error("device 2");
    expect_zero(stats().mappings);
}

TEST(a_device_with_no_path_to_the_owners_gives_access, .needs = NEEDS | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    expect_no_path(owner, MEMORY_DEVICE);
    if (kit_has(CAP_VMM))
        expect_no_path(owner, MEMORY_VMM);
    if (kit_has(CAP_POOLS))
        expect_no_path(owner, MEMORY_POOL);
}

TEST(a_peer_must_be_another_device_that_exists, .needs = CAP_GPU)
{
    static const int pairs[][2] = {{0, 0}, {0, 1000}, {1000, 0}, {0, -2}, {-2, 0}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        expect_status(ipccache_peer_enable(pairs[i][0], pairs[i][1]), IPCCACHE_ERR_INVALID);
        expect_status(ipccache_peer_disable(pairs[i][0], pairs[i][1]), IPCCACHE_ERR_INVALID);
    }
}

TEST(peer_access_leaves_the_current_device_as_it_was, .needs = NEEDS)
{
    if (!kit->current)
        skip_test("the vendor has no current device");
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    uintptr_t current = kit->current();
    enable_or_skip();
    expect(kit->current() == current);
    expect_ok(ipccache_peer_disable(HOME, PEER));
    expect(kit->current() == current);
}
