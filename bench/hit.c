/* Hits and repeated exports, beside other caches and beside the least that they could cost. */
#include "backend/backend.h"
#include "bench.h"
#include "peers.h"

enum {
    STEPS = 5, /* 1, 2, 4, 8 and 16 threads */
    MOST_THREADS = 1 << (STEPS - 1)
};

enum {
    TOGETHER = STEPS, /* the most threads, on one handle */
    IN_TURN,          /* one thread, many handles */
    SHAPES,
    TURNS = 5
};

struct hits {
    const struct subject *subject; /* or NULL */
    unsigned steps;                /* how many of the thread counts */
    size_t handles;                /* for IN_TURN, or 0 */
    /* The first STEPS have a handle for each thread. NAN for what was not measured. */
    double ns[SHAPES];
    struct batch few, many;
    double samples[SHAPES][TURNS];
};

static double time_shape(const struct hits *hits, unsigned shape)
{
    if (shape == IN_TURN)
        return hits->many.count ? batch_time_cycle(&hits->many, 1, hits->handles, BATCH_APART)
                                : NAN;
    unsigned threads = shape == TOGETHER ? MOST_THREADS : 1U << shape;
    if (!hits->few.count || threads >> hits->steps != 0 || threads > system_cpus())
        return NAN;
    return batch_time_cycle(&hits->few, threads, 1,
                            shape == TOGETHER ? BATCH_TOGETHER : BATCH_APART);
}

static struct batch mapped_batch(struct child *owner, const struct subject *subject, size_t count,
                                 size_t size)
{
    if (!subject || count == 0 || count >= vendor_most_buffers() / 2)
        return (struct batch){0};
    struct batch batch = batch_new(owner, subject, count, size);
    batch_touch(&batch);
    return batch;
}

/* They take turns, so that a drift in the machine's speed falls on all alike. */
static void hits_measure(struct child *owner, struct hits *const *all)
{
    for (struct hits *const *hits = all; *hits; hits++) {
        (*hits)->few = mapped_batch(owner, (*hits)->subject, MOST_THREADS, BATCH_BLOCK);
        (*hits)->many = mapped_batch(owner, (*hits)->subject, (*hits)->handles, BATCH_SMALL);
    }
    uint64_t opens = bench_stats().driver_opens;
    size_t turns = sized(TURNS, 1);
    for (size_t turn = 0; turn < turns; turn++)
        for (struct hits *const *hits = all; *hits; hits++)
            for (unsigned step = 0; step < SHAPES; step++) {
                unsigned shape = turn % 2 ? SHAPES - 1 - step : step;
                (*hits)->samples[shape][turn] = time_shape(*hits, shape);
            }
    if (bench_stats().driver_opens != opens)
        die("those were not hits: is a setting keeping the cache small or off?");
    for (struct hits *const *hits = all; *hits; hits++) {
        for (unsigned shape = 0; shape < SHAPES; shape++)
            (*hits)->ns[shape] = timer_median((*hits)->samples[shape], turns);
        if ((*hits)->few.count)
            batch_free(&(*hits)->few);
        if ((*hits)->many.count)
            batch_free(&(*hits)->many);
    }
}

static double measure_export(const struct subject *subject)
{
    if (!subject)
        return NAN;
    struct batch batch = batch_new(NULL, subject, 1, BATCH_BLOCK);
    double ns = batch_time_share(&batch, 1, 1, BATCH_APART);
    batch_free(&batch);
    return ns;
}

/* The library's back end without its cache: each query is the vendor's own and no more. */
static const struct backend *bare;
static ipccache_backend_t foreign_backend;

/* Touches no memory, so more threads slow it only where their CPUs share a core, as a virtual
 * machine's may. Like a hit, it has much that the core can do at once. */
static void cycle_arithmetic(const rkey_t *rkeys, size_t count, size_t at, size_t times)
{
    (void)rkeys;
    for (size_t a = count, b = at, c = 0, d = 0; times > 0; times--) {
#pragma GCC unroll 32
        for (int i = 0; i < 32; i++) {
            a ^= times, b ^= times, c ^= times, d ^= times;
            __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
        }
    }
}

static void cycle_context(const rkey_t *rkeys, size_t count, size_t at, size_t times)
{
    (void)rkeys, (void)count, (void)at;
    for (; times > 0; times--)
        if (bare->current() == 0)
            die("no context is current");
}

static void query_buffer_id(rkey_t *rkey, void *ptr, size_t size)
{
    (void)rkey, (void)size;
    if (bare->identify(ptr) == 0)
        die("the vendor does not know its own buffer");
}

static void foreign_acquire(ipccache_ref_t *ref, const rkey_t *rkey)
{
    ipccache_foreign_t foreign = {.backend = foreign_backend,
                                  .type = IPCCACHE_FOREIGN_LEGACY,
                                  .handle = rkey,
                                  .size = BATCH_BLOCK,
                                  .owner = 1,
                                  .id = 1};
    must(bench_api.ipc_handle_acquire_foreign(ref, &foreign, sizeof(foreign), 0));
}

#define foreign_release(ref, rkey) must(ipc_handle_release(ref))
SUBJECT_CYCLE(cycle_foreign, foreign_acquire, foreign_release)

static void report_scaling(const char *each, const char *one, const char *in_turn,
                           const struct hits *hits, double limit)
{
    report(each, hits->ns[STEPS - 1], "one thread", hits->ns[0], TIMES_PEER, limit,
           .threads = MOST_THREADS, .note = FEW_CPUS);
    report(one, hits->ns[TOGETHER], "one thread", hits->ns[0], TIMES_PEER, limit,
           .threads = MOST_THREADS, .note = FEW_CPUS);
    report(in_turn, hits->ns[IN_TURN], "one handle", hits->ns[0], TIMES_PEER, 3, .threads = 1,
           .note = FEW_BUFFERS);
}

/* plot.py draws the figures of this name. */
static void report_curve(const struct hits *ours, const char *peer, const struct hits *theirs)
{
    for (unsigned step = 0; step < STEPS; step++)
        if (!isnan(theirs->ns[step]))
            report("hit by threads", ours->ns[step], peer, theirs->ns[step], .threads = 1U << step);
}

struct one_hit {
    rkey_t rkey;
    double ns;
};

static void stop_tracking(void *arg)
{
    (void)arg;
    must(ipccache_configure("TRACK", "n"));
}

static void time_one(void *arg)
{
    struct one_hit *hit = arg;
    struct batch batch = {.subject = &subject_explicit, .count = 1, .rkeys = &hit->rkey};
    hit->ns = batch_time_cycle(&batch, 1, 1, BATCH_APART);
}

/* What tracking adds to a hit. The allowance is for noise. */
static void report_tracking(struct child *owner, struct child *holder)
{
    struct batch batch = batch_new(owner, &subject_explicit, 1, BATCH_BLOCK);
    struct one_hit hit = {batch.rkeys[0], NAN};
    size_t turns = sized(TURNS, 1);
    double tracked[TURNS];
    double untracked[TURNS];
    child_call(holder, stop_tracking, NULL, 0);
    for (size_t turn = 0; turn < turns; turn++) {
        tracked[turn] = batch_time_cycle(&batch, 1, 1, BATCH_APART);
        if (vendor()->id == IPCCACHE_BACKEND_CUDA)
            child_call(holder, time_one, &hit, sizeof(hit));
        untracked[turn] = hit.ns;
    }
    child_stop(holder);
    batch_free(&batch);
    report("acquire + release, tracked", timer_median(tracked, turns), "untracked",
           timer_median(untracked, turns), TIMES_PEER, 1.1, .threads = 1, .note = "needs CUDA");
}

void bench_hit(void)
{
    /* Before the fork, since the owner is given their addresses. */
    struct subject floors[] = {subject_explicit, subject_explicit};
    floors[0].cycle = cycle_arithmetic;
    floors[1].cycle = cycle_context;
    struct subject subject_foreign = subject_native;
    subject_foreign.cycle = cycle_foreign;
    struct child *owner = child_start();
    struct child *untracked = child_start();
    timer_round_ns /= 2; /* There are many more rounds here. */
    size_t many = sized(10000, 100);
    const struct subject *raw = vendor_tools()->open ? &subject_driver : NULL;
    struct hits explicit = {.subject = &subject_explicit, STEPS, many};
    struct hits current = {.subject = &subject_current, 1};
    struct hits native = {.subject = &subject_native, STEPS, many};
    struct hits foreign = {.subject = &subject_foreign, 1};
    foreign_backend = vendor()->id;
    struct hits mutex = {.subject = &peer_mutex_ref, STEPS};
    struct hits driver = {.subject = raw, 1};
    struct hits ucx = {.subject = bench_ucx(), STEPS};
    struct hits arithmetic = {.subject = &floors[0], STEPS};
    /* Not with Level Zero, whose context only the shared library has been given. */
    bool usable = backend_get(vendor()->id, &bare) == IPCCACHE_SUCCESS;
    struct hits context = {.subject = usable && bare->current ? &floors[1] : NULL, 1};
    hits_measure(owner, (struct hits *[]){&explicit, &arithmetic, &current, &context, &native,
                                          &foreign, &mutex, &driver, &ucx, NULL});
    double export = measure_export(&subject_explicit);
    double id_query = measure_export(usable ? &(struct subject){.share = query_buffer_id} : NULL);

    report(subject_explicit.name, explicit.ns[0], "UCX", ucx.ns[0], TIMES_FASTER, 6, .threads = 1,
           .note = NO_UCX);
    report(subject_current.name, current.ns[0], "UCX", ucx.ns[0], TIMES_FASTER, 2.5, .threads = 1,
           .note = NO_UCX);
    report(subject_native.name, native.ns[0], "UCX", ucx.ns[0], TIMES_FASTER, 2.5, .threads = 1,
           .note = NO_UCX);
    report("acquire_foreign + release", foreign.ns[0], "UCX", ucx.ns[0], .threads = 1,
           .note = NO_UCX);
    report(subject_native.name, native.ns[0], "driver", driver.ns[0], .threads = 1);
    report_scaling("acquire + release, a handle each", "acquire + release, one handle",
                   "acquire + release, 10,000 in turn", &explicit, 1.3);
    report_scaling("open + close, a handle each", "open + close, one handle",
                   "open + close, 10,000 in turn", &native, 1.5);
    report_tracking(owner, untracked);
    report("repeated export", export, "the id query", id_query, AT_MOST, 100, .threads = 1);
    report("repeated get", measure_export(&subject_native), "driver", measure_export(raw),
           .threads = 1);
    report_curve(&explicit, "UCX", &ucx);
    report_curve(&explicit, peer_mutex_ref.name, &mutex);
    report("floor: arithmetic alone", arithmetic.ns[STEPS - 1], "one thread", arithmetic.ns[0],
           .threads = MOST_THREADS, .note = FEW_CPUS);
    report("floor: the context query", context.ns[0], "our hit, current device", current.ns[0],
           .threads = 1);
    child_stop(owner);
}

static void compare_on_host(const struct hits *ours, const struct hits *theirs)
{
    const char *name = ours->subject->name;
    const char *peer = theirs->subject->name;
    report(name, ours->ns[0], peer, theirs->ns[0], TIMES_FASTER, 2, .threads = 1);
    report(name, ours->ns[1], peer, theirs->ns[1], TIMES_FASTER, 5, .threads = 2, .note = FEW_CPUS);
}

void bench_host(void)
{
    struct child *owner = child_start();
    struct hits explicit = {.subject = &subject_explicit, 2};
    struct hits mutex_ref = {.subject = &peer_mutex_ref, 2};
    struct hits native = {.subject = &subject_native, 2};
    struct hits mutex_open = {.subject = &peer_mutex_open, 2};
    hits_measure(owner, (struct hits *[]){&explicit, &mutex_ref, NULL});
    hits_measure(owner, (struct hits *[]){&native, &mutex_open, NULL});
    compare_on_host(&explicit, &mutex_ref);
    compare_on_host(&native, &mutex_open);
    child_stop(owner);
}
