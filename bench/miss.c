/* The first acquire or open of an allocation, beside the driver's first open. The machine's speed
 * drifts by more than the cache adds, so the three ways take turns, miss by miss. */
#include "bench.h"

#include <stdlib.h>

enum {
    ACQUIRE,
    OPEN,
    DRIVER,
    WAYS,
    TURNS = 12, /* in a round: each order of the ways twice */
    ROUNDS = 72
};

/* For the owner and the driver to finish with the previous round's closes and frees. */
#define SETTLING_NS (10 * CLOCK_MS)

struct comparison {
    const char *names[DRIVER], *added[DRIVER];
    size_t size;
    uint64_t pause_ns; /* before each miss */
};

struct samples {
    uint64_t pause_ns;
    size_t ways; /* without DRIVER if the vendor has no open of its own */
    struct batch batches[WAYS];
    size_t count;
    double ns[WAYS][ROUNDS * TURNS];
};

/* All stay taken until the end, so that no close runs between two opens. */
static void miss_time_round(void *arg, unsigned thread)
{
    struct samples *samples = arg;
    const struct batch *batches = samples->batches;
    static ipccache_ref_t refs[WAYS][TURNS];
    system_pin(thread);
    system_sleep(SETTLING_NS);
    for (size_t turn = 0; turn < batches->count; turn++, samples->count++) {
        for (size_t i = 0; i < samples->ways; i++) {
            size_t way = (turn / 2 + (turn % 2 ? samples->ways - i : i)) % samples->ways;
            if (samples->pause_ns > 0)
                system_sleep(samples->pause_ns);
            uint64_t start = clock_now();
            batches[way].subject->take(&refs[way][turn], &batches[way].rkeys[turn]);
            samples->ns[way][samples->count] = since(start);
        }
    }
    for (size_t way = 0; way < samples->ways; way++)
        for (size_t turn = 0; turn < batches->count; turn++)
            batches[way].subject->give_back(&refs[way][turn], &batches[way].rkeys[turn]);
}

static void miss_report(const struct comparison *comparison, struct samples *samples)
{
    const char *note = "this vendor has no open of its own";
    bool has_driver = samples->ways == WAYS;
    double added[DRIVER] = {NAN, NAN};
    double *differences = allocate(samples->count, sizeof(double));
    for (size_t way = 0; has_driver && way < DRIVER; way++) {
        for (size_t i = 0; i < samples->count; i++)
            differences[i] = samples->ns[way][i] - samples->ns[DRIVER][i];
        added[way] = timer_median(differences, samples->count);
    }
    free(differences);
    double driver = has_driver ? timer_median(samples->ns[DRIVER], samples->count) : NAN;
    for (size_t way = 0; way < DRIVER; way++) {
        report(comparison->names[way], timer_median(samples->ns[way], samples->count),
               "driver's first open", driver, TIMES_PEER, 1.15, .note = note);
        report(comparison->added[way], added[way], .note = note);
    }
}

static void miss_compare(struct child *owner, const struct comparison *comparison)
{
    static const struct subject *const subjects[WAYS] = {&subject_explicit, &subject_native,
                                                         &subject_driver};
    static struct samples samples;
    samples.pause_ns = comparison->pause_ns;
    samples.ways = vendor_tools()->open ? WAYS : DRIVER;
    samples.count = 0;
    for (size_t round = 0; round < sized(ROUNDS, 1); round++) {
        for (size_t i = 0; i < samples.ways; i++) {
            size_t way = (round + i) % samples.ways; /* so that none always has the newest memory */
            samples.batches[way] =
                batch_new(owner, subjects[way], sized(TURNS, 3), comparison->size);
        }
        timer_spread(miss_time_round, &samples, 1);
        for (size_t way = 0; way < samples.ways; way++)
            batch_free(&samples.batches[way]);
    }
    miss_report(comparison, &samples);
}

#define NAMES(what)                                                                                \
    {"acquire, " what, "open, " what},                                                             \
    {                                                                                              \
        "acquire, " what ": added", "open, " what ": added"                                        \
    }

void bench_miss(void)
{
    static const struct comparison comparisons[] = {
        {NAMES("64 MiB, in a burst"), 64 * MIB, 0},
        /* After such a pause the owner is asleep and the caches are cold. */
        {NAMES("64 MiB, isolated"), 64 * MIB, 3 * CLOCK_MS},
        {NAMES("2 MiB, in a burst"), 2 * MIB, 0},
    };
    struct child *owner = child_start();
    /* It keeps the owner known to the driver and to the cache from round to round. */
    struct batch anchor = batch_new(owner, &subject_explicit, 1, BATCH_BLOCK);
    ipccache_ref_t ref;
    anchor.subject->take(&ref, anchor.rkeys);
    for (size_t i = 0; i < sizeof(comparisons) / sizeof(*comparisons); i++)
        miss_compare(owner, &comparisons[i]);
    anchor.subject->give_back(&ref, anchor.rkeys);
    batch_free(&anchor);
    child_stop(owner);
}
