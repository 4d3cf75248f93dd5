/* The "GPU": one thread that polls this process's queues. Every address goes through the page
 * table of the queue's GPU. A miss is a memory fault, which stops the queue and which ROCr reports
 * as it would on a card. */
#include "sim.h"

#include <inttypes.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_QUEUES = 256,
    SLICE_NS = 100000,
    PAUSE_STEP_NS = 2000,
    PAUSE_MAX_NS = 2000000
};

static struct queue queues[MAX_QUEUES];
static const struct queue *running;
static jmp_buf on_fault;
static sem_t wakeup;
static atomic_bool started;

/* Cuts *size down to what is contiguous. */
static char *gpu_translate(uint64_t va, uint64_t *size, bool write)
{
    char *bytes = vm_translate(running->gpu, va, size, write);
    if (bytes)
        return bytes;
    sim_log("GPU %d faults %s %#" PRIx64, running->gpu, write ? "writing" : "reading", va);
    events_report_fault(running->gpu, va);
    longjmp(on_fault, 1);
}

void *gpu_at(uint64_t va, uint64_t size, bool write)
{
    uint64_t contiguous = size;
    char *bytes = gpu_translate(va, &contiguous, write);
    if (contiguous < size)
        gpu_translate(va + contiguous, &size, write);
    return bytes;
}

void gpu_copy(uint64_t to, uint64_t from, uint64_t size)
{
    for (uint64_t done = 0, part; done < size; done += part) {
        part = size - done;
        const char *source = gpu_translate(from + done, &part, false);
        char *target = gpu_translate(to + done, &part, true);
        memmove(target, source, part);
    }
}

void gpu_fill(uint64_t to, uint64_t size, const void *pattern, size_t pattern_size)
{
    for (uint64_t done = 0, part; done < size; done += part) {
        part = size - done;
        char *target = gpu_translate(to + done, &part, true);
        uint64_t filled = 0;
        for (; filled < part && filled < pattern_size; filled++)
            target[filled] = ((const char *)pattern)[(done + filled) % pattern_size];
        for (; filled < part; filled *= 2)
            memcpy(target + filled, target, part - filled < filled ? part - filled : filled);
    }
}

static bool queue_step(struct queue *queue)
{
    running = queue;
    if (setjmp(on_fault)) {
        queue->active = false;
        return false;
    }
    return queue->aql ? aql_step(queue) : sdma_step(queue);
}

/* ROCr's threads spin until their work is done, so this one must not queue behind them for a core.
 * From Linux 6.12 a thread with a shorter time slice preempts them; earlier kernels ignore it. */
static void ask_for_short_slices(void)
{
    struct { /* sched_attr, which older C libraries lack */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {.size = sizeof(attributes), .nice = nice(0), .runtime = SLICE_NS};
    (void)syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/* A doorbell is a plain store, so poll: often after work, and less and less when idle. */
static void *engine_run(void *unused)
{
    ask_for_short_slices();
    for (uint64_t pause_ns = 0;;) {
        bool progress = false;
        pthread_mutex_lock(&sim.lock);
        for (struct queue *queue = queues; queue < queues + MAX_QUEUES; queue++)
            progress |= queue->active && queue_step(queue);
        pthread_mutex_unlock(&sim.lock);
        if (progress) {
            pause_ns = 0;
            continue;
        }
        if (pause_ns < PAUSE_MAX_NS)
            pause_ns += pause_ns / 4 + PAUSE_STEP_NS;
        const struct timespec deadline = sim_deadline(pause_ns);
        if (sem_clockwait(&wakeup, CLOCK_MONOTONIC, &deadline) == 0)
            pause_ns = 0;
    }
    return unused;
}

/* The thread takes no signal, as a card would not. */
static int engine_start(void)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;
    sem_init(&wakeup, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, engine_run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return -error;
    pthread_setname_np(thread, "kfdsim");
    started = true;
    return 0;
}

void engine_wake(void)
{
    if (started)
        sem_post(&wakeup);
}

void engine_forget(void)
{
    started = false;
    memset(queues, 0, sizeof(queues));
}

int queue_create(const struct queue *wanted)
{
    int error = started ? 0 : engine_start();
    if (error)
        return error;
    for (int id = 0; id < MAX_QUEUES; id++) {
        if (!queues[id].used) {
            queues[id] = *wanted;
            queues[id].used = queues[id].active = true;
            return id;
        }
    }
    return -ENOMEM;
}

int queue_update(uint32_t id, bool active)
{
    if (id >= MAX_QUEUES || !queues[id].used)
        return -EINVAL;
    queues[id].active = active;
    return 0;
}

int queue_destroy(uint32_t id)
{
    int error = queue_update(id, false);
    if (!error)
        queues[id].used = false;
    return error;
}
