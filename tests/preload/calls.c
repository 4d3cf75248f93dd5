/* Get, open and close are cached and yet behave as the vendor's: by header and by preload alike. */
#include "program.h"

#include <ipccache/vendor.h>
#include <string.h>

TEST(calls_a_thousand_opens_of_a_kept_mapping_make_no_other, .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    for (int i = 1; i < 1000; i++) {
        void *ptr;
        expect_zero(calls()->open(&ptr, buffer.handle, open_flags()));
        expect_zero(calls()->close(ptr));
    }
    visit(&buffer);
    expect_eq(stats().driver_opens, 1 + first_close_unmaps());
    expect_eq(stats().mappings, 1);
    expect_eq(stats().mappings_untracked, 0);
    expect_eq(stats().mappings_in_use, 0);
    if (kit_has(CAP_DOUBLE))
        expect_eq(DRIVER(count)(DOUBLE_MAPPINGS), 1);
}

TEST(calls_may_be_the_first_that_the_runtime_gets, .in.no_vendor = true)
{
    if (!the_route()->starts_itself)
        skip_test("the driver must be started first");
    struct shared buffer = offer(peer_start(), BLOCK);
    void *ptr;
    /* open_flags() would be the first call. A wrong guess is HIP 5's to refuse. */
    if (calls()->open(&ptr, buffer.handle, 1) != 0)
        expect_zero(calls()->open(&ptr, buffer.handle, 0));
    expect_eq(stats().mappings_in_use, 1);
    kit_start();
    expect_contents(ptr, &buffer);
    expect_zero(calls()->close(ptr));
}

enum {
    ANSWERS_MAX = 64
};

struct mistakes {
    struct shared buffer;
    size_t count;
    struct {
        int line, code, last_error;
    } answers[ANSWERS_MAX];
};

static void note(struct mistakes *made, int line, int code)
{
    expect(made->count < ANSWERS_MAX);
    made->answers[made->count].line = line;
    made->answers[made->count].code = code;
    made->answers[made->count++].last_error = the_route()->last_error();
}

static void make_mistakes(struct mistakes *made, const struct route_calls *call)
{
#define NOTE(code) note(made, __LINE__, code)
    const unsigned char *good = made->buffer.handle;
    unsigned char handle[IPCCACHE_HANDLE_SIZE] = {0};
    unsigned flags = open_flags();
    bool rocr = kit->backend == IPCCACHE_BACKEND_HSA;
    void *ptr = NULL;
    void *own = memory_alloc(BLOCK, MEMORY_DEVICE);

    if (!rocr || kit_has(CAP_UNIQUE_HANDLES)) /* in dma-buf mode ROCr tries this for 10 s */
        NOTE(call->open(&ptr, handle, flags));
    NOTE(call->get(handle, &flags));
    NOTE(call->close(NULL));
    NOTE(call->close(&flags));

    /* The handle is in the cache while these are tried, and idle at the second close. */
    NOTE(call->open(&ptr, good, flags));
    void *opened = ptr;
    if (!rocr) /* which has no flags */
        NOTE(call->open(&ptr, good, !flags));
    /* The CUDA runtime crashes on a NULL output. */
    if (the_route()->hip_version || !the_route()->starts_itself) {
        NOTE(call->get(NULL, own));
        NOTE(call->open(NULL, good, flags));
    }
    int inside = call->close((char *)opened + KIB);
    NOTE(inside);
    if (inside != 0)
        NOTE(call->close(opened));
    NOTE(call->close(opened));

    NOTE(call->open(&ptr, good, flags));
    expect_contents(ptr, &made->buffer);
    NOTE(call->close(ptr));

    NOTE(call->get(handle, own));
    int own_handle = call->open(&ptr, handle, flags);
    NOTE(own_handle);
    if (own_handle == 0)
        NOTE(call->close(ptr));
#undef NOTE
}

static void make_mistakes_uncached(void *made)
{
    make_mistakes(made, &the_route()->vendor);
    expect_eq(stats().misses, 0);
}

static void expect_same_answers(const struct mistakes *cached, const struct mistakes *plain)
{
    expect_eq(cached->count, plain->count);
    for (size_t i = 0; i < plain->count; i++) {
        if (memcmp(&cached->answers[i], &plain->answers[i], sizeof(plain->answers[i])) != 0)
            fail_test("line %d gave %d and left %d; the vendor gives %d and leaves %d",
                      plain->answers[i].line, cached->answers[i].code,
                      cached->answers[i].last_error, plain->answers[i].code,
                      plain->answers[i].last_error);
    }
}

TEST(calls_fail_as_the_vendors_do, .in.env = {KEPT_FOR_GOOD})
{
    struct mistakes cached = {.buffer = offer(peer_start(), BLOCK)};
    struct mistakes plain = cached;
    struct peer *holder = plain_peer_start();
    peer_call(holder, make_mistakes_uncached, &plain);
    expect(plain.answers[0].code != 0);
    /* In the second round the handle has come back, so its mapping is kept. */
    for (int round = 0; round < 2; round++) {
        cached.count = 0;
        make_mistakes(&cached, calls());
        expect_same_answers(&cached, &plain);
    }
    expect(stats().misses > 0);
}

TEST(calls_close_waits_for_what_the_vendors_waits_for, .needs = CAP_KERNELS,
     .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    void *ptr = open_checked(&buffer);
    expect_zero(kit->launch_spin(NULL, 50));
    expect_zero(calls()->close(ptr));
    expect(!kit->stream_busy(NULL));

    void *stream;
    expect_zero(kit->stream_create(&stream));
    ptr = open_checked(&buffer);
    if (!the_route()->hip_version || the_route()->hip_version() >= 602) {
        expect_zero(kit->launch_spin(stream, 50));
        expect_zero(calls()->close(ptr));
        expect(!kit->stream_busy(stream));
    } else {
        /* To wait for more than the vendor does would hang here. */
        void *flag = memory_alloc(BLOCK, MEMORY_DEVICE);
        expect_zero(tools->copy(flag, &(uint32_t){0}, sizeof(uint32_t)));
        expect_zero(kit->launch_wait(stream, flag));
        expect_zero(calls()->close(ptr));
        expect_zero(kit->launch_set(NULL, flag));
        expect_zero(kit->stream_sync(stream));
    }
    expect_zero(kit->stream_destroy(stream));
    expect_eq(stats().driver_opens, 1 + first_close_unmaps());
}

TEST(calls_break_no_graph_capture, .needs = CAP_CAPTURE)
{
    struct shared buffer = offer(peer_start(), BLOCK);
    void *stream;
    void *ptr;
    expect_zero(kit->stream_create(&stream));
    expect_zero(kit->capture_begin(stream));
    for (int i = 0; i < 3; i++) { /* closed, kept, and a hit */
        expect_zero(calls()->open(&ptr, buffer.handle, open_flags()));
        expect_zero(calls()->close(ptr));
    }
    expect_zero(kit->capture_end(stream));
    expect_zero(kit->stream_destroy(stream));
}

TEST(calls_share_one_cache_with_the_linked_library)
{
    struct shared buffer = offer(peer_start(), BLOCK);
    void *linked;
    expect_ok(ipc_handle_open(&linked, buffer.handle));
    void *ptr = open_checked(&buffer);
    expect(ptr == linked);
    expect_zero(calls()->close(ptr));
    expect_ok(ipccache_trim());
    expect_contents(linked, &buffer);
    expect_ok(ipc_handle_close(linked));
    expect_eq(stats().driver_opens, 1);
}

TEST(calls_pass_a_pointer_they_did_not_open_to_the_vendor)
{
    if (!the_route()->header.open)
        skip_test("the preload library sees every open");
    struct shared buffer = offer(peer_start(), BLOCK);
    void *linked;
    void *direct;
    expect_ok(ipc_handle_open(&linked, buffer.handle));
    expect_zero(the_route()->vendor.open(&direct, buffer.handle, open_flags()));
    expect_zero(calls()->close(direct));
    expect_eq(stats().mappings_in_use, 1);
    expect_ok(ipc_handle_close(linked));
    expect_ok(ipccache_trim());
    expect(the_route()->vendor.close(direct) != 0);
}

TEST(calls_keep_the_cache_when_an_unknown_pointer_is_closed, .in.env = {KEPT_FOR_GOOD})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    keep(&buffer);
    expect(calls()->close(&buffer) != 0);
    (void)the_route()->last_error();
    visit(&buffer);
    expect_eq(stats().driver_opens, 1 + first_close_unmaps());
}

TEST(calls_work_where_the_cache_may_not_serve, .in.env = {"IPCCACHE_BACKEND=host"})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    visit(&buffer);
    expect_eq(stats().misses, 0);
}

TEST(calls_show_the_memory_that_replaced_what_was_freed, .in.env = {"IPCCACHE_KEEP=all"})
{
    /* Each size covers the two before it, which the driver refuses while those are mapped. */
    struct peer *owner = peer_start();
    for (size_t size = 64 * KIB; size <= 2 * BLOCK; size *= 2) {
        for (int again = 0; again < 2; again++) {
            struct shared pair[] = {lend(owner, size), lend(owner, size)};
            visit(&pair[0]);
            visit(&pair[1]);
            withdraw(owner, &pair[0]);
            withdraw(owner, &pair[1]);
        }
    }
    eventually(stats().mappings == 0);
}

TEST(calls_let_go_of_a_dead_owners_memory, .in.env = {"IPCCACHE_KEEP=all"})
{
    struct peer *owner = peer_start();
    struct shared idle = offer(owner, BLOCK);
    struct shared used = offer(owner, BLOCK);
    visit(&idle);
    void *ptr = open_checked(&used);
    peer_kill(owner);
    eventually(stats().mappings == 1);
    expect_contents(ptr, &used);
    expect_zero(calls()->close(ptr));
    eventually(stats().mappings == 0);
}

static void visit_often(void *buffer)
{
    for (int i = 0; i < 25; i++)
        visit(buffer);
}

TEST(calls_from_many_threads_make_one_mapping, .in.env = {"IPCCACHE_KEEP=all"})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    threads_run(4, visit_often, &buffer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().mappings_in_use, 0);
}

TEST(calls_from_many_threads_are_right_while_each_close_unmaps, .in.env = {"IPCCACHE_KEEP=0"})
{
    struct shared buffer = offer(peer_start(), BLOCK);
    threads_run(4, visit_often, &buffer);
    expect_eq(stats().mappings_in_use, 0);
    expect_eq(stats().mappings, !first_close_unmaps());
}

struct closing {
    void *ptr;
    int code;
};

static void close_there(void *arg)
{
    struct closing *closing = arg;
    closing->code = calls()->close(closing->ptr);
}

TEST(calls_leave_a_pointer_open_when_its_close_fails)
{
    if (the_route()->starts_itself || !kit_has(CAP_CONTEXTS))
        skip_test("every thread has a context, or needs none");
    struct shared buffer = offer(peer_start(), BLOCK);
    struct closing closing = {open_checked(&buffer), 0};
    thread_join(thread_start_bare(close_there, &closing));
    expect_eq(closing.code, 201);
    expect_ok(ipccache_trim());
    expect_eq(stats().mappings_in_use, 1);
    expect_contents(closing.ptr, &buffer);
    expect_zero(calls()->close(closing.ptr));
}

static int get_by_route(void *handle, void *ptr)
{
    return the_route()->vendor.get(handle, ptr);
}

/* As the header's get does under the preload library. */
TEST(calls_get_may_come_back_to_the_library)
{
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_zero(ipccache_vendor_get(kit->backend, get_by_route, handle, ptr));
    expect_eq(stats().exports, 1);
}

static bool lies_in_the_preload_library(const void *function)
{
    Dl_info info;
    return function && dladdr(function, &info) && strstr(info.dli_fname, "libipccache_preload");
}

/* Memory hooks patch what they are given, and must see the calls that do not pass through us. */
TEST(calls_that_allocate_and_free_are_the_vendors_own_by_dlsym, .needs = CAP_DOUBLE)
{
    if (the_route()->header.open)
        skip_test("it is about the preload library");
    bool hip = kit_has(CAP_HIP);
    const char *const names[] = {
        hip ? "hipMalloc" : "cuMemAlloc_v2", hip ? "hipFree" : "cuMemFree_v2",
        hip ? "hipMemUnmap" : "cuMemUnmap", hip ? "hipMemCreate" : "cuMemCreate"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        void *function = dlsym(driver_library, names[i]);
        expect(function && !lies_in_the_preload_library(function));
        expect(dlsym(RTLD_DEFAULT, names[i]) == function);
    }
    expect(lies_in_the_preload_library(dlsym(driver_library, kit->close_call)));
}
