/* How soon device memory is free again once its owner is done with it. */
#include "bench.h"

enum {
    BUFFERS = 8,
    ROUNDS = 3,
    CYCLES = 20,
    WAIT_MS = 10000
};

/* A helper context is smaller than this, so it does not count as a buffer. */
#define BUFFER_SIZE GIB
#define PATIENCE CLOCK_SECOND

static size_t free_bytes(size_t *total)
{
    size_t bytes;
    size_t ignored;
    vendor_must(vendor_tools()->memory_free(&bytes, total ? total : &ignored),
                "ask for free memory");
    return bytes;
}

/* The drop in free memory since it was `before`, rounded down to whole buffers. */
static size_t pinned_bytes(size_t before)
{
    size_t now = free_bytes(NULL);
    return now < before ? (before - now) / BUFFER_SIZE * BUFFER_SIZE : 0;
}

static void start_vendor(void *arg)
{
    (void)arg;
    vendor_tools();
}

struct trial {
    const struct subject *subject;
    bool kill;
    unsigned passes;
    double ns[2];    /* of the first pass, which makes the helper context, and of the second */
    double pinned;   /* at the end */
    double whole_ns; /* of the last pass, with the time that the frees or the death took */
};

/* The holder makes no call of the library after its last release. */
static void trial_run_pass(struct trial *trial, unsigned index, struct child *owner, size_t before)
{
    struct batch batch = batch_new(owner, trial->subject, BUFFERS, BUFFER_SIZE);
    batch_touch(&batch);
    if (pinned_bytes(before) < (BUFFERS - 1) * BUFFER_SIZE)
        die("the device's free memory does not show the buffers");
    uint64_t begun = clock_now();
    if (trial->kill)
        child_kill(owner);
    else
        batch_free_buffers(&batch);
    uint64_t start = clock_now();
    while (pinned_bytes(before) > 0 && since(start) < PATIENCE)
        system_sleep(CLOCK_MS);
    trial->pinned = (double)pinned_bytes(before);
    trial->ns[index] = trial->pinned > 0 ? INFINITY : since(start);
    trial->whole_ns = trial->ns[index] + (double)(start - begun);
    batch_forget(&batch);
}

static void trial_run(void *arg)
{
    struct trial *trial = arg;
    struct child *owners[2];
    unsigned count = trial->kill ? trial->passes : 1;
    for (unsigned i = 0; i < count; i++)
        owners[i] = child_start();
    /* The free memory is noted with the contexts that will be there afterwards, and no others. */
    if (!trial->kill)
        child_call(owners[0], start_vendor, NULL, 0);
    size_t before = free_bytes(NULL);
    for (unsigned i = 0; i < trial->passes; i++)
        trial_run_pass(trial, i, owners[i % count], before);
    if (!trial->kill)
        child_stop(owners[0]);
}

static struct trial in_new_holder(const struct subject *subject, bool kill, unsigned passes)
{
    struct trial trial = {subject, kill, passes, {NAN, NAN}, NAN, NAN};
    if (subject) {
        struct child *holder = child_start();
        child_call(holder, trial_run, &trial, sizeof(trial));
        child_stop(holder);
    }
    return trial;
}

static void compare_return(bool kill, const char *name)
{
    size_t rounds = sized(ROUNDS, 1);
    double cold[ROUNDS];
    double warm[ROUNDS];
    double whole[ROUNDS];
    double pinned = 0;
    for (size_t round = 0; round < rounds; round++) {
        struct trial trial = in_new_holder(&subject_explicit, kill, 2);
        cold[round] = trial.ns[0];
        warm[round] = trial.ns[1];
        whole[round] = trial.whole_ns;
        pinned = trial.pinned > pinned ? trial.pinned : pinned;
    }
    struct trial ucx = in_new_holder(bench_ucx(), kill, 1);
    report(name, timer_median(cold, rounds), "UCX", ucx.ns[0], AT_MOST, 500 * CLOCK_MS);
    report("  with the helper context warm", timer_median(warm, rounds), "UCX", ucx.ns[0], AT_MOST,
           100 * CLOCK_MS);
    report(kill ? "    counted from the signal" : "    counted from the first free",
           timer_median(whole, rounds));
    report("  still pinned after 1 s", pinned, "UCX", ucx.pinned, AT_MOST, 0, UNIT_BYTES);
}

void bench_return(void)
{
    compare_return(false, "8 x 1 GiB back after the free");
    compare_return(true, "8 x 1 GiB back after the owner's death");
}

struct cycle {
    const struct subject *subject;
    bool revoke;
    size_t size;
    void *buffer; /* NULL if the allocation failed */
    unsigned reclaims;
    rkey_t rkey;
};

static void cycle_reclaim(void *arg)
{
    (void)arg;
    must(ipccache_reclaim(WAIT_MS));
}

static void allocate_and_share(void *arg)
{
    struct cycle *cycle = arg;
    int error = vendor_tools()->alloc(&cycle->buffer, cycle->size);
    if (error && !cycle->revoke) {
        cycle->reclaims++;
        cycle_reclaim(NULL);
        error = vendor_tools()->alloc(&cycle->buffer, cycle->size);
    }
    if (error)
        cycle->buffer = NULL;
    else
        cycle->subject->share(&cycle->rkey, cycle->buffer, cycle->size);
}

static void take_back(void *arg)
{
    struct cycle *cycle = arg;
    if (cycle->revoke)
        must(ipccache_revoke(cycle->buffer, 0, WAIT_MS));
    vendor_free(cycle->buffer);
}

/* Stops at the first allocation that fails, and gives the time of each cycle before it. */
static unsigned run_cycles(struct child *owner, struct cycle *cycle, double ns[CYCLES])
{
    size_t total;
    free_bytes(&total);
    cycle->size = total / 10 * 6;
    unsigned done = 0;
    for (; done < sized(CYCLES, 3); done++) {
        uint64_t start = clock_now();
        child_call(owner, allocate_and_share, cycle, sizeof(*cycle));
        if (!cycle->buffer)
            break;
        rkey_t rkey = cycle->rkey;
        if (cycle->subject->receive)
            cycle->subject->receive(&rkey);
        cycle->subject->cycle(&rkey, 1, 0, 1);
        child_call(owner, take_back, cycle, sizeof(*cycle));
        ns[done] = since(start);
    }
    child_call(owner, cycle_reclaim, NULL, 0);
    return done;
}

void bench_cycles(void)
{
    struct child *owner = child_start();
    struct cycle revoking = {.subject = &subject_explicit, .revoke = true};
    struct cycle freeing = {.subject = &subject_explicit};
    struct cycle ucx = {.subject = bench_ucx()};
    double ns[3][CYCLES] = {{NAN}, {NAN}};
    unsigned revoked = run_cycles(owner, &revoking, ns[0]);
    unsigned freed = run_cycles(owner, &freeing, ns[1]);
    /* UCX comes last, since it never unmaps the memory. */
    double ucx_done = ucx.subject ? (double)run_cycles(owner, &ucx, ns[2]) : NAN;
    child_stop(owner);

    report("cycles of 60% of the GPU, with revoke", revoked, .rule = AT_LEAST, CYCLES, UNIT_COUNT);
    report("  time of each", timer_median(ns[0], revoked ? revoked : 1));
    report("cycles with reclaim after a failure", freed, "UCX", ucx_done, AT_LEAST, CYCLES,
           UNIT_COUNT);
    report("  time of each", timer_median(ns[1], freed ? freed : 1));
    report("  reclaims needed", freeing.reclaims, .unit = UNIT_COUNT);
}
