/* Hit rates of a cache that is too small, on the three patterns that defeat simple policies. */
#include "bench.h"

enum {
    ROOM = 100,
    LOOP = 125,
    HOT = 50,
    COLD_EACH = 4,
    COLD = 600, /* in turn; far too many to stay in the cache */
    MOST_PASSES = 20
};

/* Evictions are closed at once, so that no hit comes from one that is still queued. */
static bool is_hit(const struct batch *batch, size_t index)
{
    uint64_t before = bench_stats().driver_opens;
    batch->subject->cycle(&batch->rkeys[index], 1, 0, 1);
    must(ipccache_progress());
    ipccache_stats_t after = bench_stats();
    if (after.mappings > ROOM)
        die("the cache holds more than %d mappings: is IPCCACHE_MAX_MAPPINGS set?", ROOM);
    return after.driver_opens == before;
}

static size_t hits_in_pass(const struct batch *batch, size_t first, size_t count)
{
    size_t hits = 0;
    for (size_t i = 0; i < count; i++)
        hits += is_hit(batch, first + i);
    return hits;
}

/* Here and below the first pass, which can only miss, is not counted. */
static double loop_rate(const struct batch *batch, size_t passes)
{
    size_t hits = 0;
    for (size_t pass = 0; pass <= passes; pass++)
        hits += hits_in_pass(batch, 0, LOOP);
    return 100.0 * (double)hits / (double)(passes * LOOP);
}

static double hot_rate(const struct batch *batch, size_t passes)
{
    size_t hits = 0;
    for (size_t i = 0; i < (passes + 1) * HOT; i++) {
        hits += is_hit(batch, i % HOT);
        hits_in_pass(batch, HOT + i * COLD_EACH % COLD, COLD_EACH);
    }
    return 100.0 * (double)hits / (double)(passes * HOT);
}

/* Both sets fill the cache. Gives the number of passes that still missed. */
static double passes_to_learn(const struct batch *batch)
{
    for (unsigned pass = 0; pass < MOST_PASSES; pass++)
        hits_in_pass(batch, 0, ROOM);
    for (unsigned pass = 0; pass < MOST_PASSES; pass++)
        if (hits_in_pass(batch, ROOM, ROOM) == ROOM)
            return pass;
    return INFINITY;
}

void bench_eviction(void)
{
    struct child *owner = child_start();
    must(ipccache_configure("MAX_MAPPINGS", "100"));
    must(ipccache_configure("CLOSE", "manual"));
    size_t passes = sized(50, 2);
    struct batch batch = batch_new(owner, &subject_explicit, LOOP, BATCH_SMALL);
    report("hits on a loop over 125", loop_rate(&batch, passes), .rule = AT_LEAST, 70,
           UNIT_PERCENT);
    batch_free(&batch);
    batch = batch_new(owner, &subject_explicit, HOT + COLD, BATCH_SMALL);
    report("hits on a hot 50, four cold for each", hot_rate(&batch, passes), .rule = AT_LEAST, 95,
           UNIT_PERCENT);
    batch_free(&batch);
    batch = batch_new(owner, &subject_explicit, 2 * ROOM, BATCH_SMALL);
    report("passes to learn a new 100", passes_to_learn(&batch), .rule = AT_MOST, 5, UNIT_COUNT);
    batch_free(&batch);
    child_stop(owner);
}
