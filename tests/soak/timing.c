/* The time of the calls that leftovers would slow down: each walks or searches some table. */
#include "soak.h"

#include <limits.h>
#include <time.h>

enum {
    SAMPLES = 20,
    REPEATS = 50
};

const char *const timed_call_names[TIMED_CALLS] = {
    [TIMED_HIT] = "acquire and release",
    [TIMED_OPEN] = "open and close",
    [TIMED_FOREIGN_CLOSE] = "another thread's close",
    [TIMED_STATS] = "stats",
    [TIMED_MISS] = "miss",
    [TIMED_EXPORT] = "first export",
};

struct sample {
    struct shared lasting, fresh;
    void *opened;
    struct timing best;
};

static long cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void acquire_lasting(struct sample *sample)
{
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &sample->lasting.desc, IPCCACHE_CURRENT_DEVICE));
    expect_ok(ipc_handle_release(&ref));
}

static void close_lasting(struct sample *sample)
{
    expect_ok(ipc_handle_close(sample->opened));
}

static void open_and_close_lasting(struct sample *sample)
{
    expect_ok(ipc_handle_open(&sample->opened, sample->lasting.handle));
    close_lasting(sample);
}

static void open_lasting_repeatedly(void *arg)
{
    struct sample *sample = arg;
    for (int i = 0; i < REPEATS; i++)
        expect_ok(ipc_handle_open(&sample->opened, sample->lasting.handle));
}

static void read_stats(struct sample *sample)
{
    (void)sample;
    (void)stats();
}

static void acquire_fresh(struct sample *sample)
{
    expect_ok(acquire_status(NULL, &sample->fresh));
}

static void export_fresh(struct sample *sample)
{
    expect_ok(ipc_handle_export(&sample->fresh.desc, sample->fresh.ptr, sample->fresh.size));
}

static void time_call(struct sample *sample, enum timed_call which, void (*call)(struct sample *),
                      int repeats)
{
    long start = cpu_ns();
    for (int i = 0; i < repeats; i++)
        call(sample);
    long ns = (cpu_ns() - start) / repeats;
    if (ns < sample->best.ns[which])
        sample->best.ns[which] = ns;
}

static void sample_owner(void *arg)
{
    struct sample *sample = arg;
    sample->fresh.ptr = memory_alloc(sample->fresh.size, sample->fresh.kind);
    time_call(sample, TIMED_EXPORT, export_fresh, 1);
}

static void sample_holder(void *sample)
{
    time_call(sample, TIMED_MISS, acquire_fresh, 1);
    time_call(sample, TIMED_HIT, acquire_lasting, REPEATS);
    time_call(sample, TIMED_OPEN, open_and_close_lasting, REPEATS);
    time_call(sample, TIMED_STATS, read_stats, REPEATS);
    thread_join(thread_start(open_lasting_repeatedly, sample));
    time_call(sample, TIMED_FOREIGN_CLOSE, close_lasting, REPEATS);
}

struct timing timing_take(const struct survivors *survivors)
{
    struct sample sample = {.lasting = survivors->lasting,
                            .fresh = {.size = BLOCK, .kind = MEMORY_DEVICE}};
    for (int call = 0; call < TIMED_CALLS; call++)
        sample.best.ns[call] = LONG_MAX;
    for (int i = 0; i < SAMPLES; i++) {
        peer_call(survivors->owner, sample_owner, &sample);
        peer_call(survivors->holder, sample_holder, &sample);
        expect_ok(share_revoke(survivors->owner, &sample.fresh, PATIENCE_MS, NULL));
        share_free(survivors->owner, &sample.fresh);
    }
    return sample.best;
}
