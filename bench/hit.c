/* Hits and repeated exports, beside other caches and beside the least that they could cost. */
#include "backend/backend.h"
#include "bench.h"
#include "peers.h"

#include <stdatomic.h>

enum {
    STEPS = 5, /* 1, 2, 4, 8 and 16 threads */
    MOST_THREADS = 1 << (STEPS - 1),
    LINE = 128 /* wider than any cache line and its prefetched neighbour */
};

#define FEW_CPUS "needs a CPU for each thread"

/* NAN where there is no subject, or too few CPUs. */
struct hits {
    double apart[STEPS]; /* a handle each */
    double together;     /* the most threads, on one handle */
    double in_turn;      /* one thread, many handles */
};

static struct hits measure(struct partner *owner, const struct subject *subject, unsigned steps,
                           size_t handles)
{
    struct hits hits = {{NAN, NAN, NAN, NAN, NAN}, NAN, NAN};
    if (!subject)
        return hits;
    struct batch batch = batch_new(owner, subject, MOST_THREADS, BATCH_BLOCK);
    batch_touch(&batch);
    uint64_t misses = bench_stats().driver_opens;
    for (unsigned step = 0; step < steps && 1U << step <= system_cpus(); step++)
        hits.apart[step] = batch_time_cycle(&batch, 1U << step, 1, BATCH_APART);
    if (steps == STEPS && MOST_THREADS <= system_cpus())
        hits.together = batch_time_cycle(&batch, MOST_THREADS, 1, BATCH_TOGETHER);
    if (bench_stats().driver_opens != misses)
        die("those were not hits: is a setting keeping the cache small or off?");
    batch_free(&batch);
    if (handles > 0 && handles < vendor_most_buffers()) {
        batch = batch_new(owner, subject, handles, BATCH_SMALL);
        batch_touch(&batch);
        hits.in_turn = batch_time_cycle(&batch, 1, handles, BATCH_APART);
        batch_free(&batch);
    }
    return hits;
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

static void count_up_and_down(void *arg, unsigned thread, size_t done, size_t count)
{
    static struct {
        _Alignas(LINE) _Atomic uint64_t word;
    } lines[MOST_THREADS];
    (void)arg, (void)done;
    for (; count > 0; count--) {
        atomic_fetch_add(&lines[thread].word, 1);
        atomic_fetch_sub(&lines[thread].word, 1);
    }
}

/* Without a buffer to identify, it asks for the current context. */
static void query_vendor(void *buffer, unsigned thread, size_t done, size_t count)
{
    const struct backend *backend = backend_listed(vendor()->id);
    (void)thread, (void)done;
    for (; count > 0; count--)
        if ((buffer ? backend->identify(buffer) : backend->current()) == 0)
            die("the vendor's query failed");
}

static void report_floor(const struct hits *explicit, double current, double export)
{
    double atomics = timer_run(count_up_and_down, NULL, 1, 0);
    report("floor: two uncontended atomics", atomics, "our hit", explicit->apart[0], .threads = 1);
    if (MOST_THREADS <= system_cpus())
        report("floor: two uncontended atomics",
               timer_run(count_up_and_down, NULL, MOST_THREADS, 0), "our hit",
               explicit->apart[STEPS - 1], .threads = MOST_THREADS);
    const struct backend *backend;
    if (backend_get(vendor()->id, &backend) != IPCCACHE_SUCCESS || !backend->current)
        return;
    report("floor: those and the context query", atomics + timer_run(query_vendor, NULL, 1, 0),
           "our hit, current device", current, .threads = 1);
    void *buffer = vendor_alloc(BATCH_BLOCK);
    report("floor: the allocation id query", timer_run(query_vendor, buffer, 1, 0), "our export",
           export, .threads = 1);
    vendor_free(buffer);
}

static void report_scaling(const char *each, const char *one, const char *in_turn,
                           const struct hits *hits)
{
    report(each, hits->apart[STEPS - 1], "one thread", hits->apart[0], TIMES_PEER, 1.5,
           .threads = MOST_THREADS, .note = FEW_CPUS);
    report(one, hits->together, "one thread", hits->apart[0], TIMES_PEER, 1.5,
           .threads = MOST_THREADS, .note = FEW_CPUS);
    report(in_turn, hits->in_turn, "one handle", hits->apart[0], TIMES_PEER, 3, .threads = 1,
           .note = FEW_BUFFERS);
}

/* plot.py draws the figures of this name. */
static void report_curve(const struct hits *ours, const char *peer, const struct hits *theirs)
{
    for (unsigned step = 0; step < STEPS; step++)
        if (!isnan(theirs->apart[step]))
            report("hit by threads", ours->apart[step], peer, theirs->apart[step],
                   .threads = 1U << step);
}

struct untracked {
    ticket_t ticket;
    double ns;
};

static void measure_untracked(void *arg)
{
    struct untracked *trial = arg;
    must(ipccache_configure("TRACK", "n"));
    struct batch batch = {.subject = &subject_explicit, .count = 1, .tickets = &trial->ticket};
    trial->ns = batch_time_cycle(&batch, 1, 1, BATCH_APART);
}

/* What following the owner's frees adds to a hit. The allowance is for noise. */
static void report_tracking(struct partner *owner, struct partner *holder, double tracked)
{
    struct batch batch = batch_new(owner, &subject_explicit, 1, BATCH_BLOCK);
    struct untracked trial = {batch.tickets[0], NAN};
    if (vendor()->id == IPCCACHE_BACKEND_CUDA)
        partner_call(holder, measure_untracked, &trial, sizeof(trial));
    partner_stop(holder);
    batch_free(&batch);
    report("acquire + release, tracked", tracked, "untracked", trial.ns, TIMES_PEER, 1.1,
           .threads = 1, .note = "needs CUDA");
}

void bench_hit(void)
{
    struct partner *owner = partner_start();
    struct partner *untracked = partner_start();
    size_t many = sized(10000, 100);
    struct hits explicit = measure(owner, &subject_explicit, STEPS, many);
    struct hits current = measure(owner, &subject_current, 1, 0);
    struct hits native = measure(owner, &subject_native, STEPS, many);
    struct hits mutex = measure(owner, &peer_mutex_ref, STEPS, 0);
    const struct subject *raw = vendor_tools()->open ? &subject_driver : NULL;
    struct hits driver = measure(owner, raw, 1, 0);
    double export = measure_export(&subject_explicit);
    struct hits ucx = measure(owner, bench_ucx(), STEPS, 0);

    report(subject_explicit.name, explicit.apart[0], "UCX", ucx.apart[0], TIMES_FASTER, 4,
           .threads = 1, .note = NO_UCX);
    report(subject_current.name, current.apart[0], "UCX", ucx.apart[0], TIMES_FASTER, 2.5,
           .threads = 1, .note = NO_UCX);
    report(subject_native.name, native.apart[0], "UCX", ucx.apart[0], TIMES_FASTER, 2.5,
           .threads = 1, .note = NO_UCX);
    report(subject_native.name, native.apart[0], "driver", driver.apart[0], .threads = 1);
    report_scaling("acquire + release, a handle each", "acquire + release, one handle",
                   "acquire + release, 10,000 in turn", &explicit);
    report_scaling("open + close, a handle each", "open + close, one handle",
                   "open + close, 10,000 in turn", &native);
    report_tracking(owner, untracked, explicit.apart[0]);
    report("repeated export", export, "UCX", measure_export(bench_ucx()), AT_MOST, 100,
           .threads = 1);
    report("repeated get", measure_export(&subject_native), "driver", measure_export(raw),
           .threads = 1);
    report_curve(&explicit, "UCX", &ucx);
    report_curve(&explicit, peer_mutex_ref.name, &mutex);
    report_floor(&explicit, current.apart[0], export);
    partner_stop(owner);
}

static void compare_on_host(struct partner *owner, const struct subject *subject,
                            const struct subject *peer)
{
    struct hits ours = measure(owner, subject, 2, 0);
    struct hits theirs = measure(owner, peer, 2, 0);
    report(subject->name, ours.apart[0], peer->name, theirs.apart[0], TIMES_FASTER, 2,
           .threads = 1);
    report(subject->name, ours.apart[1], peer->name, theirs.apart[1], TIMES_FASTER, 5, .threads = 2,
           .note = FEW_CPUS);
}

void bench_host(void)
{
    struct partner *owner = partner_start();
    compare_on_host(owner, &subject_explicit, &peer_mutex_ref);
    compare_on_host(owner, &subject_native, &peer_mutex_open);
    report("floor: two uncontended atomics", timer_run(count_up_and_down, NULL, 1, 0),
           .threads = 1);
    partner_stop(owner);
}
