/* A forked process that runs functions on request. */
#ifndef IPCCACHE_MEASURE_PARTNER_H
#define IPCCACHE_MEASURE_PARTNER_H

#include <stdbool.h>
#include <stddef.h>

struct partner;
/* Works on a copy of the caller's bytes, which is then copied back. */
typedef void partner_fn(void *arg);

/* Only before this process starts a GPU runtime, which does not survive a fork. */
struct partner *partner_start(void);
/* False, with *arg undefined, if the partner has ended. */
bool partner_try(struct partner *partner, partner_fn *function, void *arg, size_t size);
/* The same, but that is fatal. */
void partner_call(struct partner *partner, partner_fn *function, void *arg, size_t size);
/* Both wait for its end and free it. Stopping is fatal if it does not exit cleanly. */
void partner_stop(struct partner *partner);
void partner_kill(struct partner *partner);

#endif
