/* A count of the driver calls under way, and a flag that lets no more begin. */
#include "base/gate.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"

#include <stdalign.h>
#include <unistd.h>

enum {
    COUNTERS = 64
};

/* Threads take these in turn, so that their calls write no common cache line. */
static struct {
    alignas(CACHE_LINE) atomic_uint count;
} driver_calls[COUNTERS];
FORK_ZEROES(driver_calls);
static _Thread_local atomic_uint *own_calls;
static atomic_bool exit_went_on;
static _Thread_local bool may_halt;
static _Thread_local unsigned depth;

bool gate_enter(void)
{
    static atomic_uint threads;
    if (UNLIKELY(!own_calls))
        own_calls = &driver_calls[threads++ % COUNTERS].count;
    /* Sequentially consistent on both sides: either we see the exit, or the exit sees us. */
    atomic_fetch_add(own_calls, 1);
    depth++;
    if (!atomic_load(&process_exiting))
        return true;
    gate_leave();
    return false;
}

void gate_leave(void)
{
    depth--;
    atomic_fetch_sub(own_calls, 1);
}

bool gate_is_inside(void)
{
    return depth > 0;
}

void gate_step_out(void)
{
    depth--;
}

void gate_step_in(void)
{
    depth++;
}

ipccache_status_t gate_closed_error(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "the process is exiting, and the vendor's runtime may be gone");
}

void gate_close(void)
{
    atomic_store(&process_exiting, true);
    (void)gate_drain(CLOCK_SECOND);
}

static bool gate_is_empty(void)
{
    for (int i = 0; i < COUNTERS; i++)
        if (atomic_load(&driver_calls[i].count) != 0)
            return false;
    return true;
}

/* Counts pauses, since the clock runs on while a process is stopped or throttled. */
bool gate_drain(uint64_t patience)
{
    static uint64_t pauses;
    for (; pauses < patience / CLOCK_MS && !gate_is_empty(); pauses++)
        (void)clock_pause(CLOCK_NEVER);
    return gate_is_empty();
}

void gate_abandon(void)
{
    atomic_store(&exit_went_on, true);
}

void gate_allow_halt(void)
{
    may_halt = true;
}

void gate_halt_if_outlived(void)
{
    while (atomic_load(&exit_went_on) && may_halt)
        pause();
}
