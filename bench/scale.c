/* Host memory for each mapping, and how it and the time of a call grow with their number. */
#include "backend/backend.h"
#include "bench.h"

#include <malloc.h>
#include <string.h>

enum {
    SAMPLE = 64 /* buffers whose misses are timed */
};

struct costs {
    size_t count;
    bool timed;
    double miss_ns, hit_ns, export_ns, hot_ns;
    double read_ns, query_ns;           /* the floors of a hit and of an export */
    double mapping_bytes, thread_bytes; /* the driver's own included */
};

static double resident_bytes(void)
{
    malloc_trim(0);
    long kib = system_number("/proc/self/smaps_rollup", "Anonymous:");
    if (kib < 0)
        kib = system_number("/proc/self/status", "VmRSS:");
    return kib < 0 ? NAN : 1024.0 * (double)kib;
}

struct growth {
    const struct batch *batch;
    double bytes_each;
};

static void batch_touch_in_thread(void *arg, unsigned thread)
{
    struct growth *growth = arg;
    (void)thread;
    double before = resident_bytes();
    batch_touch(growth->batch);
    growth->bytes_each = (resident_bytes() - before) / (double)growth->batch->count;
}

struct exports {
    size_t count;
    double ns, query_ns;
    void *buffers[];
};

static void query_in_turn(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct exports *exports = arg;
    const struct backend *backend = backend_listed(vendor()->id);
    (void)thread;
    for (size_t at = done % exports->count; count > 0; count--) {
        if (backend->identify(exports->buffers[at]) == 0)
            die("the vendor's query failed");
        at = at + 1 == exports->count ? 0 : at + 1;
    }
}

/* What any cache must do: read the caller's descriptor. */
static void read_in_turn(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct batch *batch = arg;
    (void)thread;
    for (size_t at = done % batch->count; count > 0; count--) {
        (void)*(const volatile unsigned char *)batch->rkeys[at].bytes;
        at = at + 1 == batch->count ? 0 : at + 1;
    }
}

static void time_exports(void *arg)
{
    struct exports *exports = arg;
    struct batch batch = {
        .subject = &subject_explicit, .count = exports->count, BATCH_SMALL, exports->buffers};
    exports->ns = batch_time_share(&batch, 1, batch.count, BATCH_APART);
    const struct backend *backend;
    bool asks = backend_get(vendor()->id, &backend) == IPCCACHE_SUCCESS && backend->current;
    exports->query_ns = asks ? timer_run(query_in_turn, exports, 1, exports->count) : NAN;
}

static void time_calls(const struct batch *batch, struct costs *costs)
{
    costs->hit_ns = batch_time_cycle(batch, 1, batch->count, BATCH_APART);
    costs->read_ns = timer_run(read_in_turn, (void *)batch, 1, batch->count);
    costs->hot_ns = batch_time_cycle(batch, 1, 1, BATCH_APART);

    size_t bytes = batch->count * sizeof(void *);
    struct exports *exports = allocate(sizeof(*exports) + bytes, 1);
    exports->count = batch->count;
    memcpy(exports->buffers, batch->buffers, bytes);
    child_call(batch->owner, time_exports, exports, sizeof(*exports) + bytes);
    costs->export_ns = exports->ns;
    costs->query_ns = exports->query_ns;
    free(exports);

    struct batch fresh = batch_new(batch->owner, batch->subject, SAMPLE, BATCH_BLOCK);
    costs->miss_ns = batch_time_first(&fresh, 1, SAMPLE);
    batch_forget(&fresh);
}

static void costs_measure_here(void *arg)
{
    struct costs *costs = arg;
    struct child *owner = child_start();
    if (costs->count + SAMPLE < vendor_most_buffers()) {
        must(ipccache_configure("MAX_MAPPINGS", "inf"));
        /* Allocations that are made only once must not count towards the mappings. */
        struct batch batch = batch_new(owner, &subject_explicit, 1, BATCH_SMALL);
        batch_touch(&batch);
        batch_forget(&batch);

        batch = batch_new(owner, &subject_explicit, costs->count, BATCH_SMALL);
        struct growth first = {.batch = &batch};
        struct growth second = {.batch = &batch};
        batch_touch_in_thread(&first, 0);
        timer_spread(batch_touch_in_thread, &second, 1);
        costs->thread_bytes = second.bytes_each;
        costs->mapping_bytes = first.bytes_each - second.bytes_each;
        if (costs->timed)
            time_calls(&batch, costs);
        batch_forget(&batch);
    }
    child_stop(owner);
}

/* In a new process, whose heap has no room left over from another count. */
static struct costs costs_measure(size_t count, bool timed)
{
    struct costs costs = {count, timed, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    struct child *holder = child_start();
    child_call(holder, costs_measure_here, &costs, sizeof(costs));
    child_stop(holder);
    return costs;
}

/* On the host back end, where no driver's memory is mixed in. */
void bench_footprint(void)
{
    struct costs costs = costs_measure(sized(10000, 100), false);
    report("host memory for a mapping", costs.mapping_bytes, .rule = AT_MOST, 1024, UNIT_BYTES,
           .note = FEW_BUFFERS);
    report("  and for each thread that uses it", costs.thread_bytes, .rule = AT_MOST, 256,
           UNIT_BYTES, .note = FEW_BUFFERS);
}

static void costs_compare(const char *name, double many, double few, enum unit unit)
{
    report(name, many, "at 10,000", few, TIMES_PEER, 2, unit, .note = FEW_BUFFERS);
}

void bench_scale(void)
{
    struct costs few = costs_measure(sized(10000, 20), true);
    struct costs many = costs_measure(sized(100000, 200), true);
    costs_compare("hit on one of 100,000 mappings", many.hot_ns, few.hot_ns, UNIT_NS);
    costs_compare("hit on each of 100,000 in turn", many.hit_ns, few.hit_ns, UNIT_NS);
    report("  floor: reading each descriptor", many.read_ns, "at 10,000", few.read_ns,
           .threads = 1);
    costs_compare("miss beside 100,000", many.miss_ns, few.miss_ns, UNIT_NS);
    costs_compare("export of each of 100,000 in turn", many.export_ns, few.export_ns, UNIT_NS);
    report("  floor: the id query for each", many.query_ns, "at 10,000", few.query_ns,
           .threads = 1);
    costs_compare("host memory for each, with the driver's", many.mapping_bytes + many.thread_bytes,
                  few.mapping_bytes + few.thread_bytes, UNIT_BYTES);
}
