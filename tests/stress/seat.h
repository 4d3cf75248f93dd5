/* What the director has a seat's process do. Each is a peer_fn on a struct order. */
#ifndef STRESS_SEAT_H
#define STRESS_SEAT_H

#include "model.h"

struct order {
    unsigned seat;
    uint64_t seed;
    unsigned stormy_calls, calm_calls; /* for each thread */
    unsigned buffer;
};

void seat_begin(void *order);
/* Its threads race through their operations. */
void seat_burst(void *order);
/* Once every burst is over: the library's state must come to be the model's. */
void seat_audit(void *order);
void seat_release_all(void *order);

/* Following one buffer to its end, with nothing else going on. */
void seat_map(void *order);
void seat_hit(void *order);
void seat_expect_unmapped(void *order);
void seat_await_unmapped(void *order);
void seat_revoke(void *order);
void seat_free(void *order);

void seat_free_all(void *order);
void seat_expect_nothing_left(void *order);
void seat_expect_threads_gone(void *order);

#endif
