/* What only ROCm's handles do: differ by view, keep garbage, repeat, and come in two modes. */
#include "harness/test.h"
#include "kits/hip.h"

#include <stdlib.h>
#include <string.h>

enum {
    VIEWS = 100000,
    VIEW_SIZE = 16,
    BATCH = 250,
};

struct views {
    char *first;
    unsigned char handles[BATCH][IPCCACHE_HANDLE_SIZE];
};

/* As a program would: each handle from HIP itself, into memory that was never cleared. */
static void get_views(void *arg)
{
    struct views *views = arg;
    for (size_t i = 0; i < BATCH; i++) {
        memset(views->handles[i], (int)(i + 1), IPCCACHE_HANDLE_SIZE);
        expect_zero(tools->get(views->handles[i], views->first + i * VIEW_SIZE));
    }
}

static int cached_open(void **ptr, const void *handle)
{
    return (int)ipc_handle_open(ptr, handle);
}

static int cached_close(void *ptr)
{
    return (int)ipc_handle_close(ptr);
}

struct outcome {
    size_t opened;
    unsigned new_maps; /* with all of those open */
};

static struct outcome open_every_view(int (*open)(void **, const void *), int (*close)(void *))
{
    /* Stands in for vm.max_map_count, which a process under a sanitizer does not survive. */
    if (kit_has(CAP_DOUBLE))
        DRIVER(limit_mappings)((long)test_rounds(1000, 20000));
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    void **ptrs = calloc(VIEWS, sizeof(*ptrs));
    expect(ptrs);
    unsigned maps = count_maps("\n");

    static struct views views;
    size_t opened = 0;
    for (; opened < VIEWS; opened++) {
        if (opened % BATCH == 0) {
            views.first = (char *)buffer.ptr + opened * VIEW_SIZE;
            peer_call(owner, get_views, &views);
        }
        if (open(&ptrs[opened], views.handles[opened % BATCH]) != 0)
            break;
    }
    struct outcome outcome = {opened, count_maps("\n") - maps};
    expect(opened > 0);
    expect_contents(ptrs[0], &buffer);
    expect_contents(ptrs[opened - 1], &buffer);
    while (opened > 0)
        expect_zero(close(ptrs[--opened]));
    free(ptrs);
    return outcome;
}

TEST(a_hundred_thousand_views_of_one_allocation_share_one_mapping, .needs = CAP_HIP)
{
    struct outcome outcome = open_every_view(cached_open, cached_close);
    expect_eq(outcome.opened, VIEWS);
    expect_range(outcome.new_maps, 0, 200);
    expect_eq(stats().driver_opens, 1);
}

TEST(without_the_cache_those_views_run_out_of_mappings, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct outcome outcome = open_every_view(tools->open, tools->close);
    expect_range(outcome.opened, 1000, VIEWS - 1);
    expect(outcome.new_maps >= outcome.opened);
}

TEST(a_view_past_the_end_never_reaches_the_driver, .needs = CAP_HIP)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct hip_handle handle;
    memcpy(&handle, buffer.handle, sizeof(handle));
    handle.offset = handle.size;
    void *ptr = NULL;
    expect_status(ipc_handle_open(&ptr, &handle), IPCCACHE_ERR_INVALID);
    expect_zero(stats().driver_opens);
}

/* ---- dma-buf mode, in which an address and a pid are the whole handle, but for a token ---- */

#define COLLIDING_TOKENS .in.env = {"DOUBLE_HIP_TOKEN=7"}

static void need_repeating_handles(void)
{
    if (kit_has(CAP_UNIQUE_HANDLES))
        skip_test("in legacy mode a handle's bytes never repeat");
}

/* Without the library, so that no holder can track it. */
static void replace_unseen(void *arg)
{
    struct shared *buffer = arg;
    if (buffer->ptr)
        memory_free(buffer->ptr);
    buffer->ptr = memory_alloc(buffer->size, MEMORY_DEVICE);
    memory_fill_ends(buffer->ptr, buffer->size, ++buffer->seed);
    expect_zero(tools->get(buffer->handle, buffer->ptr));
}

static void expect_same_bytes(const struct shared *one, const struct shared *other)
{
    expect_zero(memcmp(one->handle, other->handle, IPCCACHE_HANDLE_SIZE));
    expect(one->seed != other->seed);
}

TEST(a_mapping_kept_by_its_bytes_alone_would_be_stale, .needs = CAP_HIP | CAP_DOUBLE,
     COLLIDING_TOKENS)
{
    need_repeating_handles();
    struct peer *owner = peer_start();
    struct shared old = {.size = BLOCK};
    peer_call(owner, replace_unseen, &old);
    void *ptr = NULL;
    expect_zero(tools->open(&ptr, old.handle));
    struct shared new = old;
    peer_call(owner, replace_unseen, &new);
    expect_same_bytes(&old, &new);
    expect_contents(ptr, &old);
    expect_zero(tools->close(ptr));
}

TEST(repeated_bytes_from_an_untracked_owner_give_the_new_memory, .needs = CAP_HIP | CAP_DOUBLE,
     COLLIDING_TOKENS)
{
    need_repeating_handles();
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK};
    peer_call(owner, replace_unseen, &buffer);
    for (int round = 0; round < 50; round++) {
        touch_handle(NULL, &buffer);
        struct shared old = buffer;
        peer_call(owner, replace_unseen, &buffer);
        expect_same_bytes(&old, &buffer);
    }
}

static void repeat_tracked(struct peer *owner, int devices)
{
    struct shared buffer = share(owner, BLOCK);
    for (int round = 0; round < 50; round++) {
        expect_zero(tools->set_device(round % devices));
        if (round % 4 < 2)
            touch_handle(NULL, &buffer);
        touch(NULL, &buffer);
        touch_handle(NULL, &buffer);
        struct shared old = buffer;
        share_free(owner, &old);
        buffer = share(owner, BLOCK);
        expect_same_bytes(&old, &buffer);
        expect_eq(acquire_status(NULL, &old), IPCCACHE_ERR_STALE);
    }
}

TEST(repeated_bytes_from_a_tracked_owner_give_the_new_memory, .needs = CAP_HIP | CAP_DOUBLE,
     COLLIDING_TOKENS)
{
    need_repeating_handles();
    repeat_tracked(peer_start(), 1);
}

/* With manual closing the stale mapping is sure to be there still. */
TEST(a_stale_mapping_on_one_device_does_not_come_back_on_another, .needs = CAP_HIP | CAP_DOUBLE,
     .in.env = {"DOUBLE_HIP_TOKEN=7", "IPCCACHE_CLOSE=manual"})
{
    need_repeating_handles();
    repeat_tracked(peer_start(), 2);
}

TEST(a_stale_mapping_does_not_come_back_for_another_size, .needs = CAP_HIP,
     .in.env = {"DOUBLE_HIP_TOKEN=7", "IPCCACHE_CLOSE=manual"})
{
    need_repeating_handles();
    struct peer *owner = peer_start();
    for (size_t blocks = 1; blocks <= 3; blocks++) {
        struct shared buffer = share(owner, blocks * BLOCK);
        touch(NULL, &buffer);
        share_free(owner, &buffer);
    }
}

TEST(a_single_byte_moves_between_devices, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), 1);
    for (int round = 0; round < 4; round++) {
        expect_zero(tools->set_device(round % 2));
        touch(NULL, &buffer);
    }
}

TEST(an_untracked_handle_of_a_dead_owner_is_unreachable, .needs = CAP_HIP)
{
    need_repeating_handles();
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK};
    peer_call(owner, replace_unseen, &buffer);
    peer_exit(owner);
    void *ptr = NULL;
    expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_UNREACHABLE);
    expect_error("is gone");
}

TEST(an_owner_in_the_other_ipc_mode_is_named_as_the_cause, .needs = CAP_HIP)
{
    if (hip_api.version < HIP_RELEASE(6, 3))
        skip_test("there is only one mode before HIP 6.3");
    const char *other = kit_has(CAP_UNIQUE_HANDLES) ? "HSA_ENABLE_IPC_MODE_LEGACY=0"
                                                    : "HSA_ENABLE_IPC_MODE_LEGACY=1";
    struct shared buffer = share(peer_start(.env = {other}), BLOCK);
    expect_eq(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("HSA_ENABLE_IPC_MODE_LEGACY");
}

/* ---- Device numbers, which mean something only in the exporter ---- */

static void use_device_1(void *unused)
{
    (void)unused;
    expect_zero(tools->set_device(1));
}

TEST(a_handle_opens_where_the_owners_device_number_does_not_exist,
     .needs = CAP_HIP | CAP_TWO_DEVICES)
{
    struct peer *owner = peer_start(.env = {"HIP_VISIBLE_DEVICES=0,1"});
    peer_run(owner, use_device_1);
    struct shared buffer = share(owner, BLOCK);
    touch_handle(peer_start(.env = {"HIP_VISIBLE_DEVICES=1"}), &buffer);
    touch(peer_start(.env = {"HIP_VISIBLE_DEVICES=1"}), &buffer);
}

TEST(cards_without_a_serial_number_are_told_apart, .needs = CAP_HIP | CAP_DOUBLE,
     .in.env = {"DOUBLE_HIP_NO_SERIAL=1"})
{
    struct shared buffer = share(peer_start(.env = {"HIP_VISIBLE_DEVICES=1"}), BLOCK);
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &buffer.desc));
    expect_eq(info.device, 1);
}

TEST(memory_opens_whose_gpu_is_hidden_from_the_holder, .needs = CAP_HIP | CAP_TWO_DEVICES)
{
    struct shared buffer = share(peer_start(.env = {"HIP_VISIBLE_DEVICES=0"}), BLOCK);
    touch(peer_start(.env = {"HIP_VISIBLE_DEVICES=1"}), &buffer);
}
