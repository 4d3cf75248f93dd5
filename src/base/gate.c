/* A count of the driver calls under way, and a flag that lets no more begin. */
#include "base/gate.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"

#include <unistd.h>

static atomic_uint driver_calls;
static atomic_bool exit_went_on;
static _Thread_local bool may_halt;
FORK_ZEROES(driver_calls);

bool gate_enter(void)
{
    /* Sequentially consistent on both sides: either we see the exit, or the exit sees us. */
    atomic_fetch_add(&driver_calls, 1);
    if (!atomic_load(&process_exiting))
        return true;
    gate_leave();
    return false;
}

void gate_leave(void)
{
    atomic_fetch_sub(&driver_calls, 1);
}

ipccache_status_t gate_closed_error(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "the process is exiting, and the vendor's runtime may be gone");
}

bool gate_close(uint64_t patience)
{
    atomic_store(&process_exiting, true);
    for (uint64_t left = patience / CLOCK_MS; left > 0 && atomic_load(&driver_calls) != 0; left--)
        (void)clock_pause(CLOCK_NEVER);
    atomic_store(&exit_went_on, true);
    return atomic_load(&driver_calls) == 0;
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
