/* A fence's signal and wait on a stream, beside the CUDA calls that they end in. */
#include "bench.h"
#include "driver/cu.h"
#include "gpu.h"

enum {
    TURNS = 9,
    BATCH = 200 /* few enough to fit in the queue of a stream that waits */
};

struct subject_fence {
    ipccache_fence_t *fence; /* NULL for the bare calls */
    void *counter;
    uint64_t value;
};

static void queue(const struct subject_fence *subject, bool waits, uint64_t value, void *stream)
{
    if (!subject->fence)
        vendor_must((waits ? cu.cuStreamWaitValue64
                           : cu.cuStreamWriteValue64)(stream, subject->counter, value, 0),
                    "queue a value");
    else
        must((waits ? bench_api.ipccache_fence_wait_async
                    : bench_api.ipccache_fence_signal)(subject->fence, value, 0, stream));
}

/* Waits are for values still to come, since one that has been reached costs nothing. */
static double time_batch(struct subject_fence *subject, bool waits)
{
    void *stream = gpu_stream(0);
    uint64_t start = clock_now();
    for (int i = 0; i < BATCH; i++)
        queue(subject, waits, ++subject->value, stream);
    double each = since(start) / BATCH;
    if (waits && subject->fence)
        must(bench_api.ipccache_fence_signal(subject->fence, subject->value, 0, IPCCACHE_SYNC));
    else if (waits)
        __atomic_store_n((uint64_t *)subject->counter, subject->value, __ATOMIC_RELEASE);
    gpu_wait(stream);
    return each;
}

void bench_fences(void)
{
    struct subject_fence subjects[2] = {0};
    ipccache_desc_t desc;
    gpu_start();
    must(bench_api.ipccache_fence_create(&subjects[0].fence, &desc));
    vendor_must(kit->alloc(&subjects[1].counter, sizeof(uint64_t), MEMORY_PINNED), "allocate");
    *(uint64_t *)subjects[1].counter = 0;
    for (int waits = 0; waits < 2; waits++) {
        double times[2][TURNS];
        for (int turn = 0; turn < 2 * TURNS; turn++)
            times[turn % 2][turn / 2] = time_batch(&subjects[turn % 2], waits);
        report(waits ? "fence wait on a stream" : "fence signal on a stream",
               timer_median(times[0], TURNS),
               waits ? "cuStreamWaitValue64" : "cuStreamWriteValue64",
               timer_median(times[1], TURNS), ADDS_AT_MOST, 1000);
    }
    vendor_must(kit->free(subjects[1].counter, MEMORY_PINNED), "free");
    must(bench_api.ipccache_fence_close(subjects[0].fence));
}
