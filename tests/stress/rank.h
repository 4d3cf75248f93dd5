/* What the director has a rank's process do. Each is a peer_fn on a struct order. */
#ifndef STRESS_RANK_H
#define STRESS_RANK_H

#include "model.h"

struct order {
    unsigned rank;
    uint64_t seed;
    unsigned stormy_calls, calm_calls; /* for each thread */
    unsigned buffer;
};

void rank_begin(void *order);
/* Its threads race through their operations. */
void rank_burst(void *order);
/* Once every burst is over: the library's state must come to be the model's. */
void rank_audit(void *order);
void rank_release_all(void *order);

/* Following one buffer to its end, with nothing else going on. */
void rank_map(void *order);
void rank_hit(void *order);
void rank_expect_unmapped(void *order);
void rank_await_unmapped(void *order);
void rank_revoke(void *order);
void rank_free(void *order);

void rank_free_all(void *order);
void rank_expect_nothing_left(void *order);
void rank_expect_threads_gone(void *order);

#endif
