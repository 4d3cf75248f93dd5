/* The locks by which our calls about pools take turns. */
#include "backend/cuda/pool.h"
#include "base/clock.h"
#include "base/fork.h"

/* The closing thread repeats a failed try about every millisecond. */
#define HOLD_BACK (5 * CLOCK_MS)
/* The import of a pointer to 4 GiB takes 7 ms. */
#define STUCK_AFTER (100 * CLOCK_MS)

pthread_mutex_t cuda_pool_export_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(cuda_pool_export_lock);

static struct {
    pthread_mutex_t lock;
    _Atomic uint64_t taken_at;     /* 0 while it is free */
    _Atomic uint64_t wanted_until; /* by a thread that only tries it */
} turns = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(turns);

void cuda_pool_lock(void)
{
    /* The pause has an end of its own, or a stream of tries could keep this thread out. */
    for (uint64_t latest = clock_after(STUCK_AFTER);
         turns.wanted_until && clock_pause(clock_earlier(turns.wanted_until, latest));)
        continue;
    pthread_mutex_lock(&turns.lock);
    turns.taken_at = clock_now();
}

/* If it fails, other threads hold back for a moment, so that one of the next tries succeeds. */
static bool pool_try_lock(void)
{
    bool taken = pthread_mutex_trylock(&turns.lock) == 0;
    turns.wanted_until = taken ? 0 : clock_after(HOLD_BACK);
    if (taken)
        turns.taken_at = clock_now();
    return taken;
}

bool cuda_pool_lock_unless_stuck(void)
{
    while (!pool_try_lock()) {
        uint64_t taken_at = turns.taken_at;
        if (!clock_pause(taken_at ? taken_at + STUCK_AFTER : CLOCK_NEVER))
            return false;
    }
    return true;
}

void cuda_pool_unlock(void)
{
    turns.taken_at = 0;
    pthread_mutex_unlock(&turns.lock);
}
