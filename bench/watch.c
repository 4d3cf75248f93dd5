/* What an owner spends on watching for frees, with many exports and with none. */
#include "bench.h"

#include <glob.h>
#include <time.h>

struct usage {
    double percent;  /* of a core, by the whole process */
    double wake_ups; /* of the library's threads */
};

static double cpu_ns(void)
{
    struct timespec spent;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &spent);
    return (double)spent.tv_sec * CLOCK_SECOND + (double)spent.tv_nsec;
}

static double wake_ups(void)
{
    glob_t threads;
    if (glob("/proc/self/task/*/status", 0, NULL, &threads) != 0)
        return NAN;
    long count = 0;
    for (char **path = threads.gl_pathv; *path; path++)
        if (system_number(*path, "Name:\tipccache") >= 0 &&
            system_number(*path, "Pid:") != system_number(*path, "Tgid:"))
            count += system_number(*path, "voluntary_ctxt_switches:");
    globfree(&threads);
    return count > 0 ? (double)count : NAN; /* A thread that waits has switched at least once. */
}

static void usage_measure(void *arg)
{
    uint64_t period = sized(CLOCK_SECOND, 20 * CLOCK_MS);
    system_sleep(period / 4); /* to settle */
    double woken = wake_ups();
    double spent = cpu_ns();
    uint64_t start = clock_now();
    system_sleep(2 * period);
    double percent = 100 * (cpu_ns() - spent) / since(start);
    *(struct usage *)arg = (struct usage){percent, wake_ups() - woken};
}

static void observe_without_exports(void *arg)
{
    while (bench_stats().exports > 0)
        system_sleep(CLOCK_MS);
    usage_measure(arg);
}

static struct usage observe_mapped(struct child *owner, size_t size)
{
    struct usage usage = {NAN, NAN};
    size_t count = sized(10000, 100);
    size_t free_bytes;
    size_t total_bytes;
    vendor_must(vendor_tools()->memory_free(&free_bytes, &total_bytes), "count free memory");
    if (count < vendor_most_buffers() && count * size < free_bytes / 10 * 9) {
        struct batch batch = batch_new(owner, &subject_explicit, count, size);
        batch_touch(&batch);
        child_call(owner, usage_measure, &usage, sizeof(usage));
        batch_free(&batch);
    }
    return usage;
}

void bench_watch(void)
{
    struct child *owner = child_start();
    struct usage small = observe_mapped(owner, BATCH_SMALL);
    /* The owner polls each of these in every period. */
    struct usage large = observe_mapped(owner, BATCH_BLOCK);
    struct usage idle = {NAN, NAN};
    if (!isnan(small.percent))
        child_call(owner, observe_without_exports, &idle, sizeof(idle));
    child_stop(owner);
    report("the owner's CPU with 10,000 x 4 KiB mapped", small.percent, "with none", idle.percent,
           AT_MOST, 1, UNIT_PERCENT, .note = FEW_BUFFERS);
    report("the owner's CPU with 10,000 x 2 MiB mapped", large.percent, "with none", idle.percent,
           AT_MOST, 1, UNIT_PERCENT, .note = "needs 22 GiB free, and that many buffers");
    report("wake-ups in 2 s with no export", idle.wake_ups, "with 10,000", small.wake_ups, AT_MOST,
           0, UNIT_COUNT, .note = "the system does not count them");
}
