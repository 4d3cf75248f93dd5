/* The facts in docs/hip.md, asked of HIP directly: a double and the real runtime must agree. */
#include "harness/gate.h"
#include "harness/test.h"
#include "kits/hip.h"

#include <stdatomic.h>
#include <string.h>

enum {
    GARBAGE = 0xa5,
    INSIDE = 1000
};

static struct hip_handle handle_of(void *ptr)
{
    struct hip_handle handle;
    memset(&handle, GARBAGE, sizeof(handle));
    expect_zero(hip_api.hipIpcGetMemHandle(&handle, ptr));
    return handle;
}

TEST(hip_writes_the_offset_and_leaves_the_tail, .needs = CAP_HIP)
{
    char *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    struct hip_handle base = handle_of(ptr);
    struct hip_handle view = handle_of(ptr + INSIDE);
    expect_zero(memcmp(base.rocr, view.rocr, sizeof(base.rocr)));
    expect_eq(view.size, BLOCK);
    expect_eq(view.offset, INSIDE);
    expect_eq(view.unwritten[0], GARBAGE);
    if (!hip_from(5, 3))
        expect_eq(view.pid & UINT8_MAX, GARBAGE);
}

TEST(hip_gives_small_neighbours_a_common_prefix, .needs = CAP_HIP)
{
    void *one = memory_alloc(SAMPLE, MEMORY_DEVICE);
    void *other = memory_alloc(SAMPLE, MEMORY_DEVICE);
    struct hip_handle handles[] = {handle_of(one), handle_of(other)};
    if (kit_has(CAP_UNIQUE_HANDLES))
        expect_zero(memcmp(handles[0].rocr, handles[1].rocr, 16));
    expect(handles[0].rocr[6] >> 31 && handles[0].rocr[6] != handles[1].rocr[6]);
}

TEST(hip_writes_four_bytes_of_an_id_or_a_size, .needs = CAP_HIP)
{
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    static const int attributes[] = {HIP_ATTRIBUTE_BUFFER_ID, HIP_ATTRIBUTE_RANGE_SIZE};
    for (size_t i = 0; i < COUNT_OF(attributes); i++) {
        uint32_t words[2] = {0, GARBAGE};
        expect_zero(hip_api.hipPointerGetAttribute(words, attributes[i], ptr));
        expect(words[0] != 0 && words[1] == GARBAGE);
    }
}

static void get_a_view(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(tools->get(buffer->handle, (char *)buffer->ptr + INSIDE));
}

TEST(hip_opens_a_view_at_its_base_with_one_flag_only, .needs = CAP_HIP)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_call(owner, get_a_view, &buffer);
    struct hip_handle handle;
    memcpy(&handle, buffer.handle, sizeof(handle));
    void *ptrs[2];
    expect_eq(hip_api.hipIpcOpenMemHandle(ptrs, handle, !hip_from(6, 0)), HIP_INVALID_VALUE);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        expect_zero(hip_api.hipIpcOpenMemHandle(&ptrs[i], handle, hip_from(6, 0)));
        expect_contents(ptrs[i], &buffer);
    }
    expect_eq(ptrs[0] == ptrs[1], hip_from(7, 0));
    for (size_t i = 0; i < COUNT_OF(ptrs); i++)
        expect_zero(hip_api.hipIpcCloseMemHandle(ptrs[i]));
    expect_eq(hip_api.hipIpcCloseMemHandle(ptrs[0]),
              hip_from(5, 6) ? HIP_INVALID_VALUE : HIP_INVALID_HANDLE);
}

TEST(hip_refuses_its_own_handle_from_5_6, .needs = CAP_HIP)
{
    struct hip_handle handle = handle_of(memory_alloc(BLOCK, MEMORY_DEVICE));
    void *ptr = NULL;
    expect_eq(tools->open(&ptr, &handle), hip_from(5, 6) ? HIP_INVALID_CONTEXT : HIP_OK);
    if (ptr)
        expect_zero(tools->close(ptr));
}

TEST(a_success_clears_the_last_error_before_hip_7, .needs = CAP_HIP)
{
    int device = 0;
    expect_eq(hip_api.hipSetDevice(-1), HIP_INVALID_DEVICE);
    expect_zero(hip_api.hipGetDevice(&device));
    expect_eq(hip_api.hipGetLastError(), hip_from(7, 0) ? HIP_INVALID_DEVICE : HIP_OK);
}

struct closing {
    void *ptr;
    atomic_bool done;
};

static void close_directly(void *arg)
{
    struct closing *closing = arg;
    expect_zero(tools->close(closing->ptr));
    closing->done = true;
}

TEST(a_hip_close_waits_for_work_but_not_in_the_way_of_an_idle_non_blocking_stream, .needs = CAP_HIP)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct closing closing = {0};
    expect_zero(tools->open(&closing.ptr, buffer.handle));
    void *flag = memory_alloc(sizeof(uint32_t), MEMORY_DEVICE);
    expect_zero(tools->copy(flag, &(uint32_t){0}, sizeof(uint32_t)));
    void *streams[2];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        expect_zero(kit->stream_create(&streams[i]));

    expect_zero(kit->launch_wait(hip_from(6, 2) ? streams[0] : NULL, flag));
    pthread_t closer = thread_start(close_directly, &closing);
    sleep_ms(50);
    expect(!closing.done);
    expect_zero(kit->launch_set(streams[1], flag));
    thread_join(closer);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        expect_zero(kit->stream_sync(streams[i]));
        expect_zero(kit->stream_destroy(streams[i]));
    }
}

struct asking {
    struct gate gate;
    atomic_ulong answers;
};

static void wait_for_the_gate(void *arg)
{
    expect_zero(kit->stream_sync(((struct asking *)arg)->gate.stream));
}

static void keep_asking(void *arg)
{
    struct asking *asking = arg;
    for (; kit->stream_busy(asking->gate.stream); sleep_ms(1))
        asking->answers++;
}

/* Only a wait that comes before any query blocks, and nothing shows when it has begun. */
static bool a_query_stalls(void)
{
    struct asking asking = {.gate = gate_shut()};
    pthread_t waiter = thread_start(wait_for_the_gate, &asking);
    sleep_ms(200);
    pthread_t asker = thread_start(keep_asking, &asking);
    sleep_ms(500);
    bool stalled = asking.answers == 0;
    expect_zero(tools->copy(asking.gate.flag, &(uint32_t){1}, sizeof(uint32_t)));
    thread_join(waiter);
    thread_join(asker);
    gate_end(&asking.gate);
    return stalled;
}

/* Why the tests of a close beside a gate need GATE_BESIDE_CLOSE. */
TEST(in_hip_7_2_a_wait_for_a_stream_blocks_other_threads_calls_on_it, .needs = CAP_HIP)
{
    if (kit_has(CAP_DOUBLE) || !hip_from(7, 2) || hip_from(7, 3))
        skip_test("it is a fault of HIP 7.2");
    eventually(a_query_stalls());
}
