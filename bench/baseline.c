/* Two builds of the shared library, doing the same work in turn.
 *
 * Each build gets several processes, since a process's address layout alone changes a hit's time.
 * How far the processes of one build differ from each other is the noise that the verdict allows.
 */
#include "bench.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

enum {
    OLD,
    NEW,
    BUILDS
};

enum {
    PROCESSES = 5, /* for each build */
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 7,
    SECONDS = 8, /* after which only LEAST_ROUNDS are completed */
    REVOKE_MS = 10000,
    BUFFERS = 24 /* for the median of a miss or a first export */
};

/* LEAST_NOISE is for what repeating cannot show, such as where the linker has put the code. Above
 * MOST_NOISE, a pass would say nothing. */
#define LEAST_NOISE 0.02
#define MOST_NOISE 0.2

enum operation {
    ACQUIRE_HIT,
    OPEN_HIT,
    ACQUIRE_MISS,
    OPEN_MISS,
    REPEATED_EXPORT,
    FIRST_EXPORT,
    OPERATIONS
};

static const char *const operation_names[OPERATIONS] = {
    "acquire hit", "open hit", "acquire miss", "open miss", "repeated export", "first export"};

/* ---- In each measuring process ---- */

struct setup {
    char folder[PATH_MAX];
    ipccache_backend_t backend;
    uint64_t round_ns;
};

static struct child *owner;

static void sampler_start(void *arg)
{
    const struct setup *setup = arg;
    char wanted[2 * PATH_MAX];
    snprintf(wanted, sizeof(wanted), "%s/libipccache.so.1", setup->folder);
    if (!dlopen(wanted, RTLD_LAZY | RTLD_NOLOAD))
        die("no libipccache.so.1 was loaded from %s", setup->folder);
    timer_round_ns = setup->round_ns;
    vendor_choose(setup->backend);
    owner = child_start();
    /* The first use of each process starts the runtime and the library's threads. */
    struct batch batch = batch_new(owner, &subject_explicit, 1, BATCH_BLOCK);
    batch_touch(&batch);
    batch_free(&batch);
}

static void sampler_stop(void *arg)
{
    (void)arg;
    child_stop(owner);
}

static void sampler_time_holder(const struct subject *subject, double *miss_ns, double *hit_ns)
{
    uint64_t opens = bench_stats().driver_opens;
    struct batch batch = batch_new(owner, subject, BUFFERS, BATCH_BLOCK);
    *miss_ns = batch_time_first(&batch, 1, BUFFERS);
    *hit_ns = batch_time_cycle(&batch, 1, 1, BATCH_APART);
    if (bench_stats().driver_opens - opens != BUFFERS)
        die("%s did not map each buffer once", subject->name);
    batch_touch(&batch);
    batch_free(&batch);
}

static void sampler_time_owner(double *first_ns, double *repeated_ns)
{
    void *buffers[BUFFERS];
    double ns[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++)
        buffers[i] = vendor_alloc(BATCH_BLOCK);
    for (size_t i = 0; i < BUFFERS; i++) {
        ipccache_desc_t desc;
        uint64_t start = clock_now();
        must(ipc_handle_export(&desc, buffers[i], BATCH_BLOCK));
        ns[i] = since(start);
    }
    *first_ns = timer_median(ns, BUFFERS);
    struct batch batch = {.subject = &subject_explicit, .count = 1, BATCH_BLOCK, buffers};
    *repeated_ns = batch_time_share(&batch, 1, 1, BATCH_APART);
    /* With no export left, this process stays asleep during the others' turns. */
    for (size_t i = 0; i < BUFFERS; i++) {
        must(ipccache_revoke(buffers[i], BATCH_BLOCK, REVOKE_MS));
        vendor_free(buffers[i]);
    }
}

static void sampler_run(void *arg)
{
    double *ns = arg;
    sampler_time_holder(&subject_explicit, &ns[ACQUIRE_MISS], &ns[ACQUIRE_HIT]);
    sampler_time_holder(&subject_native, &ns[OPEN_MISS], &ns[OPEN_HIT]);
    sampler_time_owner(&ns[FIRST_EXPORT], &ns[REPEATED_EXPORT]);
}

/* ---- In the process that gives the turns ---- */

/* Sampler i runs on build i % BUILDS. They start together, since a GPU runtime starts slowly. */
static void samplers_start(struct child **samplers, size_t count)
{
    static struct setup setups[BUILDS * PROCESSES];
    const char *others = getenv("LD_LIBRARY_PATH");
    for (size_t i = 0; i < count; i++) {
        const char *folder = bench_builds[i % BUILDS];
        char variable[2 * PATH_MAX];
        snprintf(variable, sizeof(variable), "LD_LIBRARY_PATH=%s%s%s", folder, others ? ":" : "",
                 others ? others : "");
        setups[i] = (struct setup){.backend = bench_backend(), .round_ns = timer_round_ns / 10};
        snprintf(setups[i].folder, sizeof(setups[i].folder), "%s", folder);
        samplers[i] = child_start_anew(variable);
        (void)child_begin(samplers[i], sampler_start, &setups[i], sizeof(setups[i]));
    }
    for (size_t i = 0; i < count; i++)
        if (!child_finish(samplers[i]))
            die("cannot measure the library in %s", setups[i].folder);
}

/* `ns` has each process's median. The noise is three times the mean distance of the other
 * processes from their build's median one: about three standard errors of the builds' ratio. */
static void baseline_report(const char *name, double ns[BUILDS][PROCESSES], size_t processes)
{
    double medians[BUILDS];
    double distances = 0;
    for (size_t build = 0; build < BUILDS; build++) {
        medians[build] = timer_median(ns[build], processes);
        for (size_t i = 0; i < processes; i++)
            distances += fabs(ns[build][i] / medians[build] - 1);
    }
    double noise = fmax(LEAST_NOISE, 3 * distances / (BUILDS * (PROCESSES - 1)));
    bool clear = noise <= MOST_NOISE || fabs(medians[NEW] / medians[OLD] - 1) > noise;
    report(name, medians[NEW], "the old build", medians[OLD], TIMES_PEER, clear ? 1 + noise : NAN,
           .note = "the machine is too noisy");
}

void bench_baseline(void)
{
    size_t processes = sized(PROCESSES, 1);
    size_t count = BUILDS * processes;
    struct child *samplers[BUILDS * PROCESSES];
    double samples[OPERATIONS][BUILDS * PROCESSES][MOST_ROUNDS];
    uint64_t deadline = clock_now() + SECONDS * CLOCK_SECOND;
    samplers_start(samplers, count);

    size_t rounds = 0;
    do {
        for (size_t turn = 0; turn < count; turn++) {
            size_t i = rounds % 2 ? count - 1 - turn : turn; /* Neither build is always first. */
            double ns[OPERATIONS] = {0};
            child_call(samplers[i], sampler_run, ns, sizeof(ns));
            for (size_t operation = 0; operation < OPERATIONS; operation++)
                samples[operation][i][rounds] = ns[operation];
        }
        rounds++;
    } while (rounds < sized(clock_now() < deadline ? MOST_ROUNDS : LEAST_ROUNDS, 1));

    for (size_t i = 0; i < count; i++) {
        child_call(samplers[i], sampler_stop, NULL, 0);
        child_stop(samplers[i]);
    }
    for (size_t operation = 0; operation < OPERATIONS; operation++) {
        double ns[BUILDS][PROCESSES];
        for (size_t i = 0; i < count; i++)
            ns[i % BUILDS][i / BUILDS] = timer_median(samples[operation][i], rounds);
        baseline_report(operation_names[operation], ns, processes);
    }
}
