/* Scenarios that time messages: on an idle GPU, and beside a kernel of the receiver's. */
#include "job.h"

#include "doubles/cuda/kernels.h"

#include <pthread.h>
#include <semaphore.h>
#include <time.h>

enum {
    BUFFERS = 16,
    WARM_UP_ROUNDS = 2,
    KERNEL_ROUNDS = 5,
    KERNEL_MESSAGES = 10,
    KERNEL_START_MS = 10 /* for the GPU to switch to the receiver */
};

static int compare_times(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double *times, size_t count)
{
    qsort(times, count, sizeof(*times), compare_times);
    return times[count / 2];
}

void scenario_latency(void)
{
    const size_t size = 256 * KIB;
    size_t count = job.messages < BUFFERS ? BUFFERS : (size_t)job.messages;
    double *times_ms = calloc(count, sizeof(*times_ms));
    if (!times_ms)
        abort();
    cu_ptr buffers[BUFFERS];
    for (unsigned i = 0; i < BUFFERS; i++)
        buffers[i] = buffer_create(2 * MIB);
    for (unsigned i = 0; i < WARM_UP_ROUNDS * BUFFERS; i++)
        buffer_transfer(buffers[i % BUFFERS], size);
    for (unsigned i = 0; i < BUFFERS; i++)
        buffer_fill(buffers[i], size, job.sends ? i : i + 1);
    barrier();
    for (size_t i = 0; i < count; i++) {
        double start_ms = now_ms();
        buffer_transfer(buffers[i % BUFFERS], size);
        times_ms[i] = now_ms() - start_ms;
    }
    int wrong = 0;
    for (unsigned i = 0; i < BUFFERS; i++) {
        wrong += buffer_count_wrong(buffers[i], size, i);
        MUST(cuMemFree_v2(buffers[i]));
    }
    job_report("\"wrong\": %d, \"buffers\": %d, \"messages\": %zu, \"median_us\": %.3f",
               sum_of_ranks(wrong), BUFFERS, count, median(times_ms, count) * 1e3);
    free(times_ms);
}

/* The receiver's kernel runs until a thread sets its flag: when told to, or after --kernel-ms. So a
 * call that waits for the kernel takes that long, and the kernel is then seen to have ended. */
static struct {
    void *function;
    cu_ptr flag; /* pinned host memory */
    pthread_t stopper;
    sem_t stop;
} kernel;

static void kernel_set_flag(uint32_t value)
{
    __atomic_store_n((uint32_t *)kernel.flag, value, __ATOMIC_SEQ_CST);
}

static void *kernel_stopper(void *unused)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    long nanoseconds = deadline.tv_nsec + job.kernel_ms % 1000 * 1000000;
    deadline.tv_sec += job.kernel_ms / 1000 + nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;
    (void)sem_timedwait(&kernel.stop, &deadline); /* Either way the kernel is to end. */
    kernel_set_flag(1);
    return unused;
}

static void kernel_launch(void)
{
    if (!kernel.function) {
        void *module = NULL;
        MUST(cuModuleLoadData(&module, test_kernels_ptx));
        MUST(cuModuleGetFunction(&kernel.function, module, "wait_flag"));
        MUST(cuMemAllocHost_v2(&kernel.flag, sizeof(uint32_t)));
    }
    kernel_set_flag(0);
    MUST(sem_init(&kernel.stop, 0, 0));
    MUST(pthread_create(&kernel.stopper, NULL, kernel_stopper, NULL));
    void *arguments[] = {&kernel.flag};
    MUST(cuLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, job.stream, arguments, NULL));
}

/* Both ranks call this and the next. */
static void kernel_start(void)
{
    if (!job.sends) {
        kernel_launch();
        for (double start_ms = now_ms(); now_ms() - start_ms < KERNEL_START_MS;)
            continue;
    }
    barrier();
}

/* Gives whether the kernel was still running. */
static bool kernel_stop(void)
{
    barrier();
    if (job.sends)
        return sum_of_ranks(0);
    bool running = cuStreamQuery(job.stream) == CU_NOT_READY;
    MUST(sem_post(&kernel.stop));
    MUST(pthread_join(kernel.stopper, NULL));
    MUST(sem_destroy(&kernel.stop));
    MUST(cuStreamSynchronize(job.stream));
    return sum_of_ranks(running);
}

void scenario_kernel(void)
{
    /* The sender's buffer is large enough for the receiver to want to close it at once. */
    cu_ptr buffer = buffer_create(job.sends ? 1024 * MIB : MIB);
    int wrong = buffer_transfer_checked(buffer, MIB, 0);
    double times_ms[KERNEL_ROUNDS];
    bool messages_waited = false;
    for (unsigned round = 0; round < KERNEL_ROUNDS; round++) {
        buffer_fill(buffer, MIB, job.sends ? round + 1 : 0);
        kernel_start();
        double start_ms = now_ms();
        for (int i = 0; i < KERNEL_MESSAGES; i++)
            buffer_transfer(buffer, MIB);
        barrier();
        times_ms[round] = now_ms() - start_ms;
        messages_waited |= !kernel_stop();
        wrong += sum_of_ranks(buffer_count_wrong(buffer, MIB, round + 1));
    }

    kernel_start();
    double start_ms = now_ms();
    if (job.sends)
        MUST(cuMemFree_v2(buffer));
    double free_ms = now_ms() - start_ms;
    bool free_waited = !kernel_stop();
    if (!job.sends)
        MUST(cuMemFree_v2(buffer));
    job_report("\"wrong\": %d, \"messages_ms\": %.3f, \"messages_waited\": %d, "
               "\"free_ms\": %.3f, \"free_waited\": %d",
               wrong, median(times_ms, KERNEL_ROUNDS), messages_waited, free_ms, free_waited);
}
