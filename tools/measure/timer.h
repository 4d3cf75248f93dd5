/* Times a loop on pinned threads, as the median of several rounds. */
#ifndef IPCCACHE_MEASURE_TIMER_H
#define IPCCACHE_MEASURE_TIMER_H

#include <stddef.h>
#include <stdint.h>

enum {
    TIMER_ROUNDS = 9,
    TIMER_MAX_THREADS = 256
};

/* Does `count` operations, going on from the `done` that this thread has done. */
typedef void timer_body(void *arg, unsigned thread, size_t done, size_t count);

/* The length of a round. */
extern uint64_t timer_round_ns;

/* Calls a function on that many new threads at once, each with device 0 current. */
void timer_spread(void (*function)(void *arg, unsigned thread), void *arg, unsigned threads);
/* The nanoseconds that an operation takes a thread while all run. Each first does `warm_up`
 * operations and a round that are not counted. */
double timer_run(timer_body *body, void *arg, unsigned threads, size_t warm_up);
/* Sorts the values. */
double timer_median(double *values, size_t count);

#endif
