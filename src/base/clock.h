/* Monotonic time in nanoseconds, and waiting until a deadline. */
#ifndef IPCCACHE_BASE_CLOCK_H
#define IPCCACHE_BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define CLOCK_MS UINT64_C(1000000)
#define CLOCK_SECOND (1000 * CLOCK_MS)
#define CLOCK_NEVER UINT64_MAX

uint64_t clock_now(void);
/* The deadline that lies `duration` ahead; CLOCK_NEVER if that is too far to count. */
uint64_t clock_after(uint64_t duration);
/* What is left until the deadline as a timeout for poll(): rounded up, and -1 for never. */
int clock_poll_timeout(uint64_t deadline);
void clock_init_condition(pthread_cond_t *condition);
/* False once the deadline has passed. May return early, like any wait on a condition. */
bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);
/* Sleeps for up to 1 ms, in a polling loop. False once the deadline has passed. */
bool clock_pause(uint64_t deadline);

static inline uint64_t clock_earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

#endif
