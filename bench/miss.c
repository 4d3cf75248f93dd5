/* The first acquire or open of an allocation, beside the driver's first open. */
#include "bench.h"

enum {
    WAYS = 3,
    ROUNDS = 12 /* each order of the ways twice */
};

static void miss_compare(struct child *owner, const char *const names[WAYS - 1], size_t size,
                         uint64_t pause_ns)
{
    static const struct subject *const ways[WAYS] = {&subject_explicit, &subject_native,
                                                     &subject_driver};
    size_t rounds = sized(ROUNDS, 1);
    size_t count = sized(24, 3);
    double ns[WAYS][ROUNDS];
    /* The order changes each round, so that a drift in the machine's speed and the after-effects of
     * the previous batch affect every way equally. */
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < WAYS; turn++) {
            size_t way = (round + (round % 2 ? WAYS - turn : turn)) % WAYS;
            ns[way][round] = NAN;
            if (ways[way] == &subject_driver && !vendor_tools()->open)
                continue;
            struct batch batch = batch_new(owner, ways[way], count, size);
            ns[way][round] = batch_time_first(&batch, 1, count, pause_ns);
            batch_free(&batch);
        }
    }
    for (unsigned way = 0; way < WAYS - 1; way++)
        report(names[way], timer_median(ns[way], rounds), "driver's first open",
               timer_median(ns[WAYS - 1], rounds), TIMES_PEER, 1.3,
               .note = "this vendor has no open of its own");
}

void bench_miss(void)
{
    struct child *owner = child_start();
    /* After such a pause the owner is asleep and the caches are cold. */
    uint64_t pause_ns = 3 * CLOCK_MS;
    miss_compare(owner, (const char *[]){"acquire, 64 MiB, in a burst", "open, 64 MiB, in a burst"},
                 64 * MIB, 0);
    miss_compare(owner, (const char *[]){"acquire, 64 MiB, isolated", "open, 64 MiB, isolated"},
                 64 * MIB, pause_ns);
    miss_compare(owner, (const char *[]){"acquire, 2 MiB, in a burst", "open, 2 MiB, in a burst"},
                 2 * MIB, 0);
    child_stop(owner);
}
