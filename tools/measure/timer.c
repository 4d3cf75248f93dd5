/* Times a loop on pinned threads, as the median of several rounds. */
#include "tools/measure/timer.h"

#include "base/clock.h"
#include "tools/measure/system.h"
#include "tools/measure/vendor.h"
#include "tools/text.h"

#include <stdlib.h>
#include <string.h>

/* The clock is read no more often than this, so that reading it costs nothing that shows. */
#define STRETCH_NS 50000

struct worker {
    void (*function)(void *arg, unsigned thread);
    void *arg;
    unsigned index;
    pthread_t thread;
};

struct run {
    timer_body *body;
    void *arg;
    size_t warm_up;
    double per_ns[TIMER_MAX_THREADS][1 + TIMER_ROUNDS];
};

uint64_t timer_round_ns = 10 * CLOCK_MS;
static pthread_barrier_t together;

static void *start_worker(void *arg)
{
    struct worker *worker = arg;
    vendor_must(vendor_tools()->set_device(0), "use device 0");
    pthread_barrier_wait(&together);
    worker->function(worker->arg, worker->index);
    return NULL;
}

void timer_spread(void (*function)(void *arg, unsigned thread), void *arg, unsigned threads)
{
    struct worker workers[TIMER_MAX_THREADS];
    vendor_tools();
    int error = pthread_barrier_init(&together, NULL, threads);
    for (unsigned i = 0; i < threads && !error; i++) {
        workers[i] = (struct worker){.function = function, .arg = arg, .index = i};
        error = pthread_create(&workers[i].thread, NULL, start_worker, &workers[i]);
    }
    if (error)
        die("cannot start %u threads: %s", threads, strerror(error));
    for (unsigned i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&together);
}

static void run_rounds(void *arg, unsigned thread)
{
    struct run *run = arg;
    /* Before system_pin(), or the library's threads would inherit the CPU affinity. */
    run->body(run->arg, thread, 0, run->warm_up);
    system_pin(thread);
    size_t done = run->warm_up;
    size_t stretch = 1;
    for (unsigned round = 0; round <= TIMER_ROUNDS; round++) {
        pthread_barrier_wait(&together);
        size_t before = done;
        uint64_t start = clock_now();
        uint64_t now = start;
        while (now - start < timer_round_ns) {
            uint64_t last = now;
            run->body(run->arg, thread, done, stretch);
            done += stretch;
            now = clock_now();
            if (now - last < STRETCH_NS)
                stretch *= 2;
        }
        run->per_ns[thread][round] = (double)(done - before) / (double)(now - start);
    }
}

double timer_run(timer_body *body, void *arg, unsigned threads, size_t warm_up)
{
    struct run run = {.body = body, .arg = arg, .warm_up = warm_up};
    timer_spread(run_rounds, &run, threads);
    double per_ns[TIMER_ROUNDS] = {0};
    for (unsigned round = 0; round < TIMER_ROUNDS; round++)
        for (unsigned thread = 0; thread < threads; thread++)
            per_ns[round] += run.per_ns[thread][1 + round];
    return threads / timer_median(per_ns, TIMER_ROUNDS);
}

static int timer_compare(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double timer_median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), timer_compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
