/* The library as a guest on a GPU: kernels, captures, the current context and several devices. */
#include "harness/gate.h"
#include "harness/test.h"
#include "kits/hip.h"

#include <stdatomic.h>

static void need_quiet_closes(void)
{
    skip_on_hip(6, 0, "blocks calls on a stream while any other thread waits for it");
    skip_on_hip(6, 1, "blocks calls on a stream while any other thread waits for it");
}

TEST(a_kernel_that_waits_for_a_later_call_finishes_beside_a_close, .needs = CAP_GATE,
     .in.env = {GATE_BESIDE_CLOSE})
{
    need_quiet_closes();
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    /* The first close has to make whatever closing needs, and the second finds it there. */
    for (size_t i = 0; i < 2; i++) {
        touch(NULL, &buffers[i]);
        struct gate gate = gate_shut();
        share_free(owner, &buffers[i]);
        eventually(acquire_status(NULL, &buffers[i]) == IPCCACHE_ERR_STALE);
        if (kit_has(CAP_DOUBLE))
            eventually(DRIVER(calls)(kit->close_call) > (long)i ||
                       DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
        else
            sleep_ms(1000);
        gate_open(&gate);
        gate_end(&gate);
        eventually(stats().mappings == 0);
    }
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(count)(DOUBLE_STALLING_CLOSES));
}

TEST(release_close_and_a_miss_do_not_wait_for_a_kernel, .needs = CAP_GATE,
     .in.env = {"IPCCACHE_MAX_MAPPINGS=0", GATE_BESIDE_CLOSE})
{
    need_quiet_closes();
    struct shared *buffers = share_many(peer_start(), 3, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    void *ptr = NULL;
    expect_ok(ipc_handle_open(&ptr, buffers[1].handle));
    struct gate gate = gate_shut();
    let_go(NULL, ref);
    expect_ok(ipc_handle_close(ptr));
    expect_ok(acquire_status(NULL, &buffers[2]));
    gate_open(&gate);
    gate_end(&gate);
    eventually(stats().mappings == 0);
}

TEST(a_close_that_waits_for_a_kernel_delays_nothing_else, .needs = CAP_GATE,
     .in.env = {GATE_BESIDE_CLOSE})
{
    need_quiet_closes();
    struct peer *other = peer_start();
    struct shared theirs = share(other, BLOCK);
    struct shared host = share_kind(other, BLOCK, MEMORY_HOST);
    struct shared mine = share_kind(NULL, BLOCK, MEMORY_HOST);
    touch(NULL, &theirs);
    touch(NULL, &host);
    struct gate gate = gate_shut();
    (void)share_revoke(other, &theirs, 50, NULL);
    expect_ok(share_revoke(other, &host, PATIENCE_MS, NULL));
    expect_ok(acquire_status(other, &mine));
    expect_ok(ipccache_revoke(mine.ptr, 0, PATIENCE_MS));
    gate_open(&gate);
    gate_end(&gate);
    expect_ok(share_revoke(other, &theirs, PATIENCE_MS, NULL));
}

struct capture {
    void *flag;
    atomic_bool begun, may_end;
};

static void capture_until_told(void *arg)
{
    struct capture *capture = arg;
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    expect_zero(kit->capture_begin(stream));
    expect_zero(kit->launch_set(stream, capture->flag));
    capture->begun = true;
    eventually(capture->may_end);
    expect_zero(kit->launch_set(stream, capture->flag));
    expect_zero(kit->capture_end(stream));
    expect_zero(kit->stream_destroy(stream));
}

TEST(a_capture_survives_mappings_being_opened_released_and_dropped,
     .needs = CAP_CAPTURE | CAP_KERNELS)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 4, BLOCK);
    struct shared mine = {.ptr = memory_alloc(BLOCK, MEMORY_DEVICE), .size = BLOCK};
    struct capture capture = {.flag = mine.ptr};
    pthread_t capturer = thread_start(capture_until_told, &capture);
    eventually(capture.begun);

    /* No contents are checked, since the test's own copy would break the capture. */
    for (size_t i = 0; i < 3; i++)
        expect_ok(acquire_status(NULL, &buffers[i]));
    void *ptr = NULL;
    expect_ok(ipc_handle_open(&ptr, buffers[3].handle));
    expect_ok(ipc_handle_close(ptr));
    share_again(NULL, &mine);
    expect_ok(share_revoke(owner, &buffers[0], PATIENCE_MS, NULL));
    share_free(owner, &buffers[1]);
    eventually(stats().mappings == 2);
    expect_ok(ipccache_trim());
    expect_ok(ipccache_revoke(mine.ptr, 0, PATIENCE_MS));
    capture.may_end = true;
    thread_join(capturer);
}

static void work_on_device_0(void *arg)
{
    const struct shared *buffers = arg;
    struct shared mine = buffers[1];
    uintptr_t current = kit->current();
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &buffers[0].desc, 0));
    expect(kit->current() == current);
    let_go(NULL, ref);
    expect_ok(ipccache_trim());
    expect(kit->current() == current);
    share_again(NULL, &mine);
    expect_ok(ipccache_revoke(mine.ptr, 0, PATIENCE_MS));
    expect(kit->current() == current);
}

TEST(calls_leave_the_current_context_and_device_as_they_were, .needs = CAP_GPU)
{
    if (!kit->current)
        skip_test("the vendor has no current device");
    struct shared buffers[] = {share(peer_start(), BLOCK), share(NULL, BLOCK)};
    work_on_device_0(buffers);
    thread_join(thread_start_bare(work_on_device_0, buffers));
    if (kit_has(CAP_TWO_DEVICES)) {
        expect_zero(tools->set_device(1));
        work_on_device_0(buffers);
        expect_zero(tools->set_device(0));
    }
}

TEST(each_device_has_its_own_mapping_and_a_revoke_closes_all, .needs = CAP_TWO_DEVICES)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    for (int round = 0; round < 4; round++) {
        int device = round % 2;
        ipccache_ref_t ref;
        ipccache_status_t status = ipc_handle_acquire(&ref, &buffer.desc, device);
        if (status == IPCCACHE_ERR_ACCESS && device == 1 && !kit_has(CAP_DOUBLE))
            skip_test("there is no path between devices 0 and 1");
        expect_ok(status);
        expect_zero(tools->set_device(device));
        expect_contents(ref.ptr, &buffer);
        if (kit_has(CAP_DOUBLE))
            expect(DRIVER(can_access)(device, ref.ptr));
        let_go(NULL, ref);
    }
    expect_zero(tools->set_device(0));
    expect_eq(stats().driver_opens, 2);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

static struct peer *start_seeing(const char *devices)
{
    return peer_start(.env = {path_of("%s=%s", kit->visible_devices, devices).text});
}

static int owners_device(const struct shared *buffer)
{
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &buffer->desc));
    return info.device;
}

static void acquire_on_the_owners_device(void *arg)
{
    const struct shared *buffer = arg;
    ipccache_ref_t ref;
    expect_eq(owners_device(buffer), 1);
    expect_ok(ipc_handle_acquire(&ref, &buffer->desc, 1));
    expect_zero(tools->set_device(1));
    expect_contents(ref.ptr, buffer);
    expect_zero(tools->set_device(0));
    let_go(NULL, ref);
}

TEST(a_holder_that_numbers_devices_differently_finds_the_owners, .needs = CAP_TWO_DEVICES)
{
    struct peer *holder = start_seeing("1,0");
    struct shared buffer = share(start_seeing("0,1"), BLOCK);
    peer_call(holder, acquire_on_the_owners_device, &buffer);
}

static void be_refused_by_name(void *arg)
{
    const struct shared *buffer = arg;
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &buffer->desc));
    expect_eq(info.device, -1);
    expect_status(acquire_status(NULL, buffer), IPCCACHE_ERR_ACCESS);
    const unsigned char *uuid = info.device_uuid;
    if (kit_has(CAP_HIP)) /* whose UUIDs are text */
        expect_error(path_of("%.16s", (const char *)uuid).text);
    else
        expect_error(path_of("%02x%02x%02x%02x", uuid[0], uuid[1], uuid[2], uuid[3]).text);
}

TEST(a_holder_with_no_path_to_the_owners_hidden_device_is_told_which_it_is, .needs = CAP_DOUBLE)
{
    struct peer *holder = start_seeing("2");
    struct shared buffer = share(NULL, BLOCK);
    peer_call(holder, be_refused_by_name, &buffer);
}

static void recover_from_a_refusal(void *arg)
{
    enum {
        HIP_ANY_REFUSAL = 17,
        CUDA_MAP_FAILED = 205,
        UNKNOWN_ERROR = 999
    };
    const struct shared *buffers = arg;
    touch(NULL, &buffers[0]);
    DRIVER(fail)(kit->open_call, 0, 1, kit_has(CAP_HIP) ? HIP_ANY_REFUSAL : CUDA_MAP_FAILED);
    touch(NULL, &buffers[1]);
    expect_eq(stats().evictions, 1);
    DRIVER(fail)(kit->open_call, 0, -1, UNKNOWN_ERROR);
    expect_status(acquire_status(NULL, &buffers[0]), IPCCACHE_ERR_DRIVER);
    DRIVER(fail)(kit->open_call, 0, 0, 0);
}

TEST(a_hidden_device_with_a_path_is_not_blamed_for_other_refusals, .needs = CAP_DOUBLE)
{
    if (!kit_has(CAP_HIP) && !kit_has(CAP_CUDA))
        skip_test("it is about CUDA and HIP");
    struct shared buffers[] = {share(NULL, BLOCK), share(NULL, BLOCK)};
    struct peer *holder = start_seeing("1");
    peer_call(holder, recover_from_a_refusal, &buffers);
}
