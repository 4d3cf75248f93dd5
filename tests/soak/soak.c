/* Whatever comes and goes leaves nothing behind in the processes that stay. They are measured at
 * rest after a first batch of rounds, and again after ten times as many. */
#include "soak.h"

#include "harness/teardown.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_BATCH = 4,
    BATCHES = 10,
    PAUSE_MS = 50,
    SLOWER_PERCENT = 150 /* a time above this share of the first one counts as growth */
};

enum resource {
    HEAP,
    FDS,
    FILE_MAPPINGS,
    ALL_MAPPINGS,
    THREADS,
    FILES,
    RESOURCES
};

static const char *const resource_names[RESOURCES] = {
    [HEAP] = "heap bytes",
    [FDS] = "file descriptors",
    [FILE_MAPPINGS] = "shared mappings",
    [ALL_MAPPINGS] = "all mappings",
    [THREADS] = "threads",
    [FILES] = "files in IPCCACHE_DIR",
};

struct usage {
    long of[RESOURCES];
    bool at_rest;
};

/* A real driver or a sanitizer opens and maps what it likes, so there only the library's count. */
static void measure_here(void *arg)
{
    struct usage *usage = arg;
    bool real_driver = kit_has(CAP_GPU) && !kit_has(CAP_DOUBLE);
    struct thread_census threads = library_threads();
    usage->of[THREADS] = threads.count;
    usage->at_rest = threads.closing == 0 && library_is_at_rest();
    usage->of[HEAP] = heap_bytes(usage->of[THREADS] + 1); /* the library's, and this one */
    usage->of[FDS] = real_driver ? count_lasting_fds() : count_fds("");
    usage->of[FILE_MAPPINGS] = real_driver ? count_maps("memfd:ipccache") + count_maps("/SYSV") +
                                                 count_maps(scratch_path("ipccache").text)
                                           : count_maps("s 0");
#ifdef UNSANITIZED
    usage->of[ALL_MAPPINGS] = real_driver ? 0 : count_maps("\n");
#endif
    usage->of[FILES] = (long)scratch_count_files(scratch_path("ipccache").text);
}

static struct usage measure(struct peer *peer)
{
    struct usage usage = {0};
    peer_call(peer, measure_here, &usage);
    return usage;
}

/* An idle thread takes seconds to end, and a measurement is too dear to repeat without a pause. */
static struct usage measure_at_rest(struct peer *peer)
{
    struct usage usage;
    eventually((usage = measure(peer)).at_rest || (sleep_ms(PAUSE_MS), false));
    return usage;
}

/* The library keeps a spare event, and the C library a stack and an arena, for each that was in use
 * at one time, and that varies. The slack is less than a pointer, or a mapping, in each round. */
static bool has_grown(const struct usage *before, const struct usage *after, unsigned rounds)
{
    const long slack[RESOURCES] = {
        [HEAP] = rounds * (long)sizeof(void *) - 1, [ALL_MAPPINGS] = (long)rounds - 1};
    bool grown = false;
    for (int i = 0; i < RESOURCES; i++)
        grown |= after->of[i] > before->of[i] + slack[i];
    return grown;
}

static bool stays_level(const char *role, struct peer *peer, const struct usage *before,
                        unsigned rounds)
{
    struct usage after = measure_at_rest(peer);
    for (uint64_t since = now_ms();
         has_grown(before, &after, rounds) && now_ms() - since < PATIENCE_MS; sleep_ms(PAUSE_MS))
        after = measure(peer);
    for (int i = 0; i < RESOURCES; i++)
        printf("%-6s %-24s %9ld %9ld\n", role, resource_names[i], before->of[i], after.of[i]);
    return !has_grown(before, &after, rounds);
}

static bool stays_quick(const struct timing *before, const struct timing *after)
{
    bool quick = true;
    for (int i = 0; i < TIMED_CALLS; i++) {
        printf("%-6s %-24s %9ld %9ld\n", "ns", timed_call_names[i], before->ns[i], after->ns[i]);
        quick &= after->ns[i] * 100 <= before->ns[i] * SLOWER_PERCENT;
    }
    return quick;
}

TEST(nothing_grows_in_ten_times_the_rounds, .seconds = 3600)
{
    const char *asked = getenv("SOAK_ROUNDS");
    unsigned batch = asked ? (unsigned)strtoul(asked, NULL, 10) : DEFAULT_BATCH;
    expect(batch >= 2); /* odd and even rounds differ */
    struct survivors survivors = {.owner = peer_start(), .holder = peer_start()};
    survivors.lasting = share_kind(survivors.owner, BLOCK, MEMORY_HOST);

    unsigned round = 0;
    while (round < batch)
        churn_round(&survivors, round++);
    struct timing early = timing_take(&survivors);
    struct usage owner = measure_at_rest(survivors.owner);
    struct usage holder = measure_at_rest(survivors.holder);
    while (round < BATCHES * batch)
        churn_round(&survivors, round++);
    struct timing late = timing_take(&survivors);

    printf("%-31s %9u %9u\n", "rounds", batch, round);
    bool owner_is_level = stays_level("owner", survivors.owner, &owner, round - batch);
    bool holder_is_level = stays_level("holder", survivors.holder, &holder, round - batch);
    bool quick = stays_quick(&early, &late);
    expect_zero(fflush(stdout));
    expect(owner_is_level);
    expect(holder_is_level);
    if (getenv("SOAK_JUDGE_TIME"))
        expect(quick);
}
