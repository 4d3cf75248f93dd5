/* Giving mappings up beside running kernels: what it costs the caller, and the launches. */
#include "bench.h"
#include "gpu.h"

#include <stdatomic.h>

enum {
    ROUNDS = 3,
    DEAD_BUFFERS = 8
};

#define PATIENCE (10 * CLOCK_SECOND)

static unsigned kernel_ms(void)
{
    return (unsigned)sized(200, 5);
}

static double time_release(struct child *owner, const struct subject *subject)
{
    void *stream = gpu_stream(0);
    struct batch batch = batch_new(owner, subject, 1, 64 * MIB);
    size_t rounds = sized(ROUNDS, 1);
    double ns[ROUNDS];
    for (size_t round = 0; round < rounds; round++) {
        ipccache_ref_t ref;
        subject->take(&ref, batch.rkeys);
        gpu_spin(stream, kernel_ms());
        uint64_t start = clock_now();
        subject->give_back(&ref, batch.rkeys);
        ns[round] = since(start);
        gpu_wait(stream);
        batch_unmap(&batch);
    }
    batch_free(&batch);
    return timer_median(ns, rounds);
}

void bench_release(void)
{
    struct child *owner = child_start();
    double driver = time_release(owner, &subject_driver);
    report("release beside a 200 ms kernel", time_release(owner, &subject_explicit),
           "driver's close", driver, AT_MOST, CLOCK_MS);
    report("close beside a 200 ms kernel", time_release(owner, &subject_native), "driver's close",
           driver, AT_MOST, CLOCK_MS);
    must(ipccache_configure("MAX_MAPPINGS", "0"));
    report("release that evicts the mapping", time_release(owner, &subject_explicit),
           "driver's close", driver, AT_MOST, CLOCK_MS);
    child_stop(owner);
}

/* Launches an empty kernel and pauses, as a program's main loop might. */
static void kernel_launch(double *longest)
{
    uint64_t start = clock_now();
    gpu_spin(gpu_stream(1), 0);
    double took = since(start);
    *longest = took > *longest ? took : *longest;
    system_sleep(CLOCK_MS / 2);
}

/* Gives the number of closes that the cache will have made once it has closed these. */
static uint64_t make_dead_mappings(struct batch *batch)
{
    uint64_t closes = bench_stats().driver_closes + batch->count;
    batch_free_buffers(batch);
    batch_forget(batch);
    return closes;
}

static struct batch map_buffers(struct child *owner)
{
    struct batch batch = batch_new(owner, &subject_explicit, DEAD_BUFFERS, 64 * MIB);
    batch_touch(&batch);
    return batch;
}

static void launch_until_closed(uint64_t closes, double *longest)
{
    for (uint64_t start = clock_now(); bench_stats().driver_closes < closes; kernel_launch(longest))
        if (since(start) > PATIENCE)
            die("the dead mappings were not closed");
}

/* A close that blocks launches hangs this for good, which fails the group. */
static bool waiting_kernel_finishes(struct child *owner, double *longest)
{
    uint32_t zero = 0;
    void *flag = vendor_alloc(sizeof(zero));
    vendor_must(kit->launch_set(gpu_stream(1), flag), "load a kernel");
    gpu_wait(gpu_stream(1));
    vendor_must(vendor_tools()->copy(flag, &zero, sizeof(zero)), "clear a flag");
    struct batch batch = map_buffers(owner);
    vendor_must(kit->launch_wait(gpu_stream(0), flag), "launch a kernel");
    uint64_t closes = make_dead_mappings(&batch);
    /* Long enough to notice the free, make the helper context and begin to close. */
    for (uint64_t start = clock_now(); since(start) < (double)(sized(800, 50) * CLOCK_MS);)
        kernel_launch(longest);
    vendor_must(kit->launch_set(gpu_stream(1), flag), "launch a kernel");
    launch_until_closed(closes, longest);
    bool finished = kit->stream_sync(gpu_stream(0)) == 0;
    gpu_wait(gpu_stream(1));
    vendor_free(flag);
    return finished;
}

static bool capture_succeeds(struct child *owner, double *longest)
{
    struct batch batch = map_buffers(owner);
    vendor_must(kit->capture_begin(gpu_stream(1)), "begin a capture");
    launch_until_closed(make_dead_mappings(&batch), longest);
    return kit->capture_end(gpu_stream(1)) == 0;
}

struct plain_close {
    struct batch batch;
    ipccache_ref_t ref;
    atomic_bool closed;
    double longest;
};

static void close_or_launch(void *arg, unsigned thread)
{
    struct plain_close *trial = arg;
    if (thread == 0) {
        subject_driver.give_back(&trial->ref, trial->batch.rkeys);
        trial->closed = true;
    }
    while (!trial->closed)
        kernel_launch(&trial->longest);
}

/* For comparison: another thread simply calls the driver's close, beside a 200 ms kernel. */
static double longest_beside_plain_close(struct child *owner)
{
    struct plain_close trial = {.batch = batch_new(owner, &subject_driver, 1, 64 * MIB)};
    subject_driver.take(&trial.ref, trial.batch.rkeys);
    gpu_spin(gpu_stream(0), kernel_ms());
    timer_spread(close_or_launch, &trial, 2);
    batch_free(&trial.batch);
    return trial.longest;
}

void bench_stalls(void)
{
    struct child *owner = child_start();
    /* A kernel's first launch loads it, which is slow by itself. */
    gpu_spin(gpu_stream(1), 0);
    gpu_wait(gpu_stream(1));
    double longest = 0;
    report("kernels that waited for a later call and finished",
           waiting_kernel_finishes(owner, &longest), .rule = AT_LEAST, 1, UNIT_COUNT);
    report("graph captures that succeeded", capture_succeeds(owner, &longest), .rule = AT_LEAST, 1,
           UNIT_COUNT);
    report("longest launch meanwhile", longest, "with a plain close",
           longest_beside_plain_close(owner), AT_MOST, 10 * CLOCK_MS);
    child_stop(owner);
}
