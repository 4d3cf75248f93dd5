/* Deadlines on the monotonic clock. */
#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <time.h>

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * CLOCK_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t clock_after(uint64_t duration)
{
    return duration > CLOCK_NEVER / 4 ? CLOCK_NEVER : clock_now() + duration;
}

int clock_poll_timeout(uint64_t deadline)
{
    if (deadline == CLOCK_NEVER)
        return -1;
    uint64_t now = clock_now();
    uint64_t left_ms = deadline > now ? (deadline - now + CLOCK_MS - 1) / CLOCK_MS : 0;
    return left_ms > INT_MAX ? INT_MAX : (int)left_ms;
}

void clock_init_condition(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static struct timespec to_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / CLOCK_SECOND), (long)(time % CLOCK_SECOND)};
}

bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
    if (deadline == CLOCK_NEVER)
        return pthread_cond_wait(condition, lock) == 0;
    if (clock_now() >= deadline)
        return false;
    struct timespec until = to_timespec(deadline);
    return pthread_cond_timedwait(condition, lock, &until) != ETIMEDOUT;
}

bool clock_pause(uint64_t deadline)
{
    uint64_t now = clock_now();
    if (now >= deadline)
        return false;
    struct timespec pause = to_timespec(clock_earlier(deadline - now, CLOCK_MS));
    (void)nanosleep(&pause, NULL);
    return true;
}
