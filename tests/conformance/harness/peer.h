/* A test's other processes. Only the test's main thread starts and drives them. */
#ifndef CONFORMANCE_PEER_H
#define CONFORMANCE_PEER_H

#include "harness/spawn.h"

#include <stddef.h>

struct peer;

/* peer_start(), or peer_start(.env = {"IPCCACHE_CLOSE=manual"}, .max_fds = 256). Returns before the
 * process is ready. Skips the test if this machine cannot give those surroundings. */
#define peer_start(...) peer_start_in(&(struct surroundings){__VA_ARGS__})
struct peer *peer_start_in(const struct surroundings *surroundings);

/* Runs any function of this program in the peer's main thread, on a copy of *arg that is then
 * copied back. Pointers in it mean nothing to the other side. A failed check fails the test. */
typedef void peer_fn(void *arg);
#define peer_call(peer, fn, arg) (peer_begin(peer, fn, arg), peer_finish(peer))
#define peer_run(peer, fn) (peer_send(peer, fn, NULL, 0), peer_finish(peer))
/* The same in two steps, between which *arg must stay in place. */
#define peer_begin(peer, fn, arg) peer_send(peer, fn, arg, sizeof(*(arg)))
void peer_send(struct peer *peer, peer_fn *fn, void *arg, size_t size);
bool peer_done(struct peer *peer);
bool peer_answers_within(const struct peer *peer, int timeout_ms);
void peer_finish(struct peer *peer);
/* Waits without a deadline. False if the peer has ended instead; it is then not yet reaped. */
bool peer_try_finish(struct peer *peer);

pid_t peer_pid(const struct peer *peer);
/* Skips the test if this machine does not let us take the peer's fds. */
void peer_need_pidfds(const struct peer *peer);
/* Each returns once it has taken effect. */
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);
void peer_kill(struct peer *peer);
/* Has the peer call exit(0) as it is, with no teardown. */
void peer_exit(struct peer *peer);
/* After sending a function that ends the process: its exit status. */
int peer_wait_exit(struct peer *peer);
/* What the peer has printed; NULL for the test's own process. Valid until the next call. */
const char *peer_output(const struct peer *peer);

/* For the harness. */
void peer_serve(void);
void peers_run(peer_fn *fn); /* in each that is alive */
void peers_exit(void);
bool peers_were_killed(void);

#endif
