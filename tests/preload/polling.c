/* What was allocated through the preload library is hardly polled, unless its free may pass the
 * hooks by. This program is not on the harness, whose lookup of the vendor's free is such a case.
 *
 * No time is measured. A free of a marker, which is polled in every round, shows when one has been.
 */
#include "doubles/core/control.h"
#include "tools/child.h"
#include "vendors.h"

#include <dlfcn.h>
#include <err.h>
#include <ftw.h>
#include <gnu/lib-names.h>
#include <ipccache.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

int cuMemFreeAsync(CUdeviceptr ptr, void *stream);
int cuDevicePrimaryCtxRelease_v2(int device);

#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

enum {
    BLOCK = 2 << 20,
    HOOKED = 1536, /* twelve rounds' worth */
    MARKERS = 7,
    COUNT = HOOKED + MARKERS,
    ILLEGAL_ADDRESS = 700, /* says nothing about the allocation */
    PATIENCE_MS = 30000,
};

static const char id_query[] = "cuPointerGetAttribute";
static CUdeviceptr buffers[COUNT]; /* the markers are last */
static ipccache_desc_t descs[COUNT];
static struct child *holder;
static void *driver;

/* By a way that the preload library cannot notice. */
static void *vendor_function(const char *name)
{
    void *(*real_dlsym)(void *, const char *) = dlsym(dlopen(LIBC_SO, RTLD_NOW), "dlsym");
    return real_dlsym(driver, name);
}

static void free_unseen(size_t index)
{
    CHECK(((int (*)(CUdeviceptr))vendor_function("cuMemFree_v2"))(buffers[index]) == 0);
}

static void start_cuda(void)
{
    void *context;
    CHECK(cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&context, 0) == 0);
    CHECK(cuCtxSetCurrent(context) == 0);
}

static void map_all(void *arg)
{
    start_cuda();
    for (const ipccache_desc_t *desc = arg; desc < (ipccache_desc_t *)arg + COUNT; desc++) {
        ipccache_ref_t ref;
        CHECK(ipc_handle_acquire(&ref, desc, 0) == IPCCACHE_SUCCESS);
        CHECK(ipc_handle_release(&ref) == IPCCACHE_SUCCESS);
    }
}

struct question {
    ipccache_desc_t desc;
    bool stale;
};

static void answer(void *arg)
{
    struct question *question = arg;
    ipccache_ref_t ref;
    ipccache_status_t status = ipc_handle_acquire(&ref, &question->desc, 0);
    question->stale = status == IPCCACHE_ERR_STALE;
    CHECK(question->stale || (!status && ipc_handle_release(&ref) == IPCCACHE_SUCCESS));
}

static bool is_stale(size_t index)
{
    struct question question = {descs[index], false};
    child_call(holder, answer, &question, sizeof(question));
    return question.stale;
}

static void await_stale(size_t index)
{
    for (int waited = 0; !is_stale(index); waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
}

static void share_all(void)
{
    holder = child_start();
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    start_cuda();
    __typeof__(&cuMemAlloc) alloc_unseen = vendor_function("cuMemAlloc_v2");
    for (size_t i = 0; i < COUNT; i++) {
        CHECK((i < HOOKED ? cuMemAlloc : alloc_unseen)(&buffers[i], BLOCK) == 0);
        CHECK(ipc_handle_export(&descs[i], (void *)(uintptr_t)buffers[i], 1) == IPCCACHE_SUCCESS);
    }
    child_call(holder, map_all, descs, sizeof(descs));
    /* A revoke reads all that the holder has sent, so each export is then known to be mapped. */
    CHECK(ipccache_revoke((void *)(uintptr_t)buffers[COUNT - 1], 1, PATIENCE_MS) == 0);
}

/* A round that is under way can find two markers in turn, but not three. */
static void await_a_whole_round(void)
{
    static size_t next = HOOKED;
    for (size_t end = next + 3; next < end; next++) {
        free_unseen(next);
        await_stale(next);
    }
}

static void expect_found_in_one_round(size_t index)
{
    free_unseen(index);
    await_a_whole_round();
    CHECK(is_stale(index));
}

static void expect_all_polled(void)
{
    long before = double_calls(id_query);
    await_a_whole_round();
    CHECK(double_calls(id_query) - before >= HOOKED - 1);
    expect_found_in_one_round(HOOKED - 1);
}

/* Each marker is found though the driver answers too few queries for a look at every export. */
static void few_queries(void)
{
    share_all();
    for (size_t i = HOOKED; i < COUNT - 1; i++) {
        double_fail(id_query, 0, -1, ILLEGAL_ADDRESS);
        free_unseen(i);
        double_fail(id_query, HOOKED / 3, -1, ILLEGAL_ADDRESS);
        await_stale(i);
    }
    double_fail(id_query, 0, 0, 0);
    CHECK(cuMemFree(buffers[7]) == 0);
    CHECK(is_stale(7));
}

static void backstop(void)
{
    share_all();
    free_unseen(HOOKED / 2);
    await_stale(HOOKED / 2);
    expect_all_polled();
}

static void expect_all_polled_after(void (*event)(void))
{
    share_all();
    event();
    expect_all_polled();
}

static void look_up_the_free(void)
{
    CHECK(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemFree_v2"));
}

static void lookup_before(void)
{
    look_up_the_free();
    share_all();
    expect_all_polled();
}

static void lookup_after(void)
{
    expect_all_polled_after(look_up_the_free);
}

static void look_up_as_ucx(void)
{
    void *(*look_up)(void *, const char *) = dlsym(dlopen(LIBUCM, RTLD_NOW), "neighbour_dlsym");
    CHECK(look_up(dlopen("libcuda.so.1", RTLD_NOW), "cuMemFree_v2"));
}

static void ucx_before(void)
{
    look_up_as_ucx();
    few_queries();
}

static void ucx_after(void)
{
    expect_all_polled_after(look_up_as_ucx);
}

/* The double takes only pool memory here, so the test makes the free that the stream would. */
static void free_on_a_stream(void)
{
    share_all();
    CHECK(cuMemFreeAsync(buffers[HOOKED - 1], NULL) != 0);
    expect_found_in_one_round(HOOKED - 1);
}

static void end_another_context(void)
{
    void *context;
    CHECK(cuDevicePrimaryCtxRetain(&context, 1) == 0 && cuDevicePrimaryCtxRelease_v2(1) == 0);
}

static void last_release(void)
{
    expect_all_polled_after(end_another_context);
}

static void reset_another_device(void)
{
    CHECK(cuDevicePrimaryCtxReset(1) == 0);
}

static void reset(void)
{
    expect_all_polled_after(reset_another_device);
}

static void run_scenario(void *arg)
{
    (*(void (**)(void))arg)();
    child_kill(holder);
}

static int remove_file(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void run(void **state)
{
    char dir[] = "/tmp/ipccache-polling-XXXXXX";
    assert_non_null(mkdtemp(dir));
    setenv("DOUBLE_DIR", dir, 1);
    setenv("DOUBLE_DEVICE_MIB", "16384", 1);
    setenv("IPCCACHE_DIR", dir, 1);
    struct child *owner = child_start();
    bool passed = child_begin(owner, run_scenario, state, sizeof(*state)) && child_finish(owner);
    child_kill(owner);
    (void)nftw(dir, remove_file, 8, FTW_DEPTH | FTW_PHYS);
    assert_true(passed);
}

int main(void)
{
#define SCENARIO(name)                                                                             \
    {                                                                                              \
#name, run, NULL, NULL, (void *)(name)                                                     \
    }
    const struct CMUnitTest tests[] = {
        SCENARIO(few_queries),      SCENARIO(backstop),     SCENARIO(lookup_before),
        SCENARIO(lookup_after),     SCENARIO(last_release), SCENARIO(reset),
        SCENARIO(free_on_a_stream), SCENARIO(ucx_before),   SCENARIO(ucx_after),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
