/* Handing over contexts and taking them back, residency, and command lists. */
#include "ze/raw.h"

struct context {
    ze_context_handle_t handle;
    int first;
};

/* A further context, of the first `count` devices of the tools' own. */
static struct context context_add(unsigned count)
{
    struct context context;
    ze_device_handle_t devices[] = {DEVICE(0), DEVICE(1)};
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    expect_zero(
        ze.zeContextCreateEx(ze_tools_runtime.driver, &desc, count, devices, &context.handle));
    expect_ok(
        ipccache_ze_add_context(context.handle, ze_tools_runtime.devices, count, &context.first));
    return context;
}

static void context_end(struct context context)
{
    expect_ok(ipccache_ze_remove_context(context.handle));
    expect_zero(ze.zeContextDestroy(context.handle));
}

static ipccache_ref_t hold_on(int device, const struct shared *buffer)
{
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &buffer->desc, device));
    expect_contents(ref.ptr, buffer);
    return ref;
}

/* One bit for each of the double's devices. */
static unsigned residency(const void *ptr)
{
    unsigned devices = 0;
    for (int device = 0; device < ze_tools_runtime.count; device++)
        devices |= (unsigned)DRIVER(can_access)(device, ptr) << device;
    return devices;
}

TEST(bad_arguments_add_no_context, .needs = CAP_GPU)
{
    void *const *devices = ze_tools_runtime.devices;
    int first = -7;
    expect_status(ipccache_ze_add_context(NULL, devices, 1, &first), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_ze_add_context(CONTEXT, NULL, 1, &first), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_ze_add_context(CONTEXT, devices, 0, &first), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_ze_add_context(CONTEXT, (void *[]){NULL}, 1, &first),
                  IPCCACHE_ERR_INVALID);
    expect_status(ipccache_ze_add_context(CONTEXT, (void *[]){DEVICE(0), DEVICE(0)}, 2, &first),
                  IPCCACHE_ERR_INVALID);
    expect_error("twice");
    expect_status(ipccache_ze_add_context(CONTEXT, devices, 1, &first), IPCCACHE_ERR_ALREADY);
    expect_eq(first, -7);
    expect_status(ipccache_ze_remove_context(&first), IPCCACHE_ERR_INVALID);
}

TEST(without_a_context_the_error_names_the_call, .needs = CAP_GPU)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    expect_ok(ipccache_ze_remove_context(CONTEXT));
    expect_zero(stats().mappings);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_BACKEND);
    expect_error("ipccache_ze_add_context");
    expect_ok(ipccache_ze_add_context(CONTEXT, ze_tools_runtime.devices, 1, NULL));
    touch(NULL, &buffer);
}

TEST(each_context_has_its_own_ordinals_and_mappings, .needs = CAP_GPU)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct context second = context_add(1);
    expect_eq(second.first, ze_tools_runtime.count);
    ipccache_ref_t kept = hold_on(0, &buffer);
    ipccache_ref_t ref = hold_on(second.first, &buffer);
    expect_eq(stats().mappings, 2);
    expect_status(ipccache_ze_remove_context(second.handle), IPCCACHE_ERR_BUSY);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
    context_end(second);
    expect_eq(stats().mappings, 1);
    expect_contents(kept.ptr, &buffer);
    let_go(NULL, kept);
    expect_status(ipc_handle_acquire(&ref, &buffer.desc, second.first), IPCCACHE_ERR_INVALID);
}

TEST(two_mappings_at_one_address_survive_each_other, ON_DOUBLE(RELEASE(2243)))
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct context second = context_add(1);
    ipccache_ref_t kept = hold_on(0, &buffer);
    ipccache_ref_t ref = hold_on(second.first, &buffer);
    expect(ref.ptr == kept.ptr);
    let_go(NULL, ref);
    context_end(second);
    expect_contents(kept.ptr, &buffer);
    let_go(NULL, kept);
}

TEST(contexts_can_come_and_go_for_ever, .needs = CAP_GPU)
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (unsigned round = 1; round <= 70; round++) {
        struct context context = context_add(1);
        expect_eq(context.first, ze_tools_runtime.count);
        let_go(NULL, hold_on(context.first, &buffer));
        expect_eq(stats().driver_opens, round);
        context_end(context);
    }
}

TEST(the_number_of_ordinals_is_limited, .needs = CAP_DOUBLE)
{
    for (int ordinal = ze_tools_runtime.count; ordinal < 64; ordinal++)
        expect_eq(context_add(1).first, ordinal);
    ze_context_handle_t handle;
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    expect_zero(ze.zeContextCreate(ze_tools_runtime.driver, &desc, &handle));
    expect_status(ipccache_ze_add_context(handle, ze_tools_runtime.devices, 1, NULL),
                  IPCCACHE_ERR_NO_RESOURCES);
    expect_error("64");
}

TEST(the_current_device_is_the_lowest_ordinal, .needs = CAP_GPU)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    struct context second = context_add(1);
    expect_ok(ipccache_ze_remove_context(CONTEXT));
    ipccache_ref_t refs[] = {hold(NULL, &buffer), hold_on(second.first, &buffer)};
    expect_eq(stats().driver_opens, 2);
    expect(refs[0].ptr == refs[1].ptr);
    let_go(NULL, refs[0]);
    let_go(NULL, refs[1]);
}

TEST(removing_its_context_ends_an_export, ON_DOUBLE(RELEASE(2422)))
{
    struct peer *holder = peer_start();
    struct shared buffer = share(NULL, BLOCK);
    touch(holder, &buffer);
    expect_ok(ipccache_ze_remove_context(CONTEXT));
    eventually(acquire_status(holder, &buffer) == IPCCACHE_ERR_STALE);
    eventually(stats().exports == 0);
}

TEST(a_mapping_is_resident_on_its_device_and_the_enabled_peers_only, .needs = CAP_DOUBLE)
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    ipccache_ref_t before = hold_on(1, &buffers[0]);
    expect_eq(residency(before.ptr), 2);
    expect_ok(ipccache_peer_enable(1, 0));
    expect_status(ipccache_peer_enable(1, 2), IPCCACHE_ERR_ACCESS);
    ipccache_ref_t after = hold_on(1, &buffers[1]);
    expect(residency(before.ptr) == 3 && residency(after.ptr) == 3);
    expect_ok(ipccache_peer_disable(1, 0));
    expect(residency(before.ptr) == 2 && residency(after.ptr) == 2);
    let_go(NULL, before);
    let_go(NULL, after);
}

TEST(a_context_that_lacks_the_peer_is_left_alone, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct context lone = context_add(1);
    ipccache_ref_t ref = hold_on(lone.first, &buffer);
    long calls = DRIVER(calls)("zeContextMakeMemoryResident");
    expect_ok(ipccache_peer_enable(lone.first, 1));
    expect_eq(residency(ref.ptr), 1);
    expect_ok(ipccache_peer_disable(lone.first, 1));
    expect_eq(DRIVER(calls)("zeContextMakeMemoryResident"), calls);
    expect_zero(DRIVER(calls)("zeContextEvictMemory"));
    let_go(NULL, ref);
}

TEST(a_device_with_two_ordinals_stays_resident_while_either_wants_it, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    int again = context_add(2).first;
    ipccache_ref_t ref = hold_on(0, &buffer);
    const int peers[] = {again, 1, again + 1};
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        expect_ok(ipccache_peer_enable(0, peers[i]));
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        expect_eq(residency(ref.ptr), 3);
        expect_ok(ipccache_peer_disable(0, peers[i]));
    }
    expect_eq(residency(ref.ptr), 1);
    let_go(NULL, ref);
}

TEST(a_removed_context_takes_its_peer_access_along, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold_on(0, &buffer);
    for (int round = 0; round < 2; round++) {
        struct context context = context_add(2);
        expect_ok(ipccache_peer_enable(0, context.first + 1));
        expect_ok(ipccache_peer_enable(context.first, 1));
        expect_eq(residency(ref.ptr), 3);
        context_end(context);
        expect_eq(residency(ref.ptr), 1);
    }
    let_go(NULL, ref);
}

TEST(a_device_with_no_path_is_refused_before_the_driver_is_asked, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref;
    expect_status(ipc_handle_acquire(&ref, &buffer.desc, 2), IPCCACHE_ERR_ACCESS);
    expect_error("no path");
    expect_zero(DRIVER(calls)("zeMemOpenIpcHandle"));
}

TEST(a_mapping_that_cannot_be_made_resident_is_closed, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    DRIVER(fail)("zeContextMakeMemoryResident", 0, -1, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_RESOURCES);
    expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
    DRIVER(fail)("zeContextMakeMemoryResident", 0, 0, 0);
    touch(NULL, &buffer);
}

TEST(a_recorded_command_list_is_refused, .needs = CAP_GPU)
{
    if (!ze.zeCommandListIsImmediate)
        skip_test("this loader has no zeCommandListIsImmediate");
    struct shared buffer = share(peer_start(), BLOCK);
    ze_command_list_handle_t list;
    ze_command_list_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC};
    expect_zero(ze.zeCommandListCreate(CONTEXT, DEVICE(0), &desc, &list));
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_status(ipc_handle_release_async(&ref, list), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("immediate");
    expect_status(ipccache_read(memory_alloc(BLOCK, MEMORY_DEVICE), &buffer.desc, 0, BLOCK, list),
                  IPCCACHE_ERR_UNSUPPORTED);
    let_go(NULL, ref);
    expect_zero(ze.zeCommandListDestroy(list));
}

TEST(a_release_is_marked_with_an_event_of_the_lists_own_context, .needs = CAP_GPU)
{
    if (!ze.zeCommandListGetContextHandle)
        skip_test("this loader has no zeCommandListGetContextHandle");
    struct shared own = share(NULL, BLOCK);
    struct context second = context_add(1);
    ze_command_list_handle_t list;
    ze_command_queue_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC};
    expect_zero(ze.zeCommandListCreateImmediate(second.handle, DEVICE(0), &desc, &list));
    ipccache_ref_t ref = hold(NULL, &own);
    expect_ok(ipc_handle_release_async(&ref, list));
    eventually(stats().releases_pending == 0);
    expect_zero(ze.zeCommandListDestroy(list));
    context_end(second);
}

TEST(events_are_reused_and_go_with_their_context, .needs = CAP_DOUBLE)
{
    enum {
        MARKS = 100 /* more than one pool has */
    };
    struct shared buffer = share(peer_start(), BLOCK);
    void *flag = memory_alloc(4, MEMORY_DEVICE);
    void *list;
    expect_zero(kit->stream_create(&list));
    for (int round = 0; round < 2; round++) {
        expect_zero(tools->copy(flag, &(uint32_t){0}, 4));
        expect_zero(kit->launch_wait(list, flag));
        long made = DRIVER(calls)("zeEventCreate");
        for (int i = 0; i < MARKS; i++) {
            ipccache_ref_t ref = hold(NULL, &buffer);
            expect_ok(ipc_handle_release_async(&ref, list));
        }
        expect_eq(DRIVER(calls)("zeEventCreate") - made, round == 0 ? MARKS : 0);
        expect_status(ipccache_ze_remove_context(CONTEXT), IPCCACHE_ERR_BUSY);
        expect_ok(ipccache_copy(flag, &(uint32_t){1}, 4, IPCCACHE_SYNC));
        eventually(stats().releases_pending == 0);
    }
    expect_ok(ipccache_ze_remove_context(CONTEXT));
    expect_eq(DRIVER(calls)("zeEventDestroy"), MARKS);
    expect_eq(DRIVER(calls)("zeEventPoolDestroy"), 2);
    expect_eq(DRIVER(calls)("zeCommandListDestroy"), 1);
}
