/* Living in someone else's process: our identity, our threads, fork and exit. */
#ifndef IPCCACHE_BASE_PROCESS_H
#define IPCCACHE_BASE_PROCESS_H

#include "base/compiler.h"

#include <ipccache.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Random and never 0 once process_init() has run. A forked child has a new one. */
extern HIDDEN _Atomic uint64_t process_identity;
extern HIDDEN atomic_bool process_exiting;

static inline uint64_t process_id(void)
{
    return atomic_load_explicit(&process_identity, memory_order_relaxed);
}

/* What a call of ours keeps for the program: its errno, and its cancel state, since a cancellation
 * would strike with a lock held. */
struct process_call {
    int saved_errno, cancel_state;
};
struct process_call process_begin_call(void);
void process_end_call(struct process_call call);

void process_init(void);
void process_random(void *bytes, size_t size);
/* Starts a detached thread that blocks every signal. The name has at most 15 characters. */
ipccache_status_t process_thread(const char *name, void *(*run)(void *), void *arg);

/* Layers above the back ends bracket each driver call with these. Entering fails once exit has
 * begun, since the vendor's runtime may be gone. They nest. A loop of calls on the service thread
 * also ends at process_exiting. */
bool process_enter_driver(void);
void process_leave_driver(void);
/* What to return when entering has failed. */
ipccache_status_t process_exit_error(void);
/* Shuts that door, and gives the calls under way about that long to finish. False if some have not.
 */
bool process_begin_exit(uint64_t patience);
/* Says that the calling thread is the library's own, and that nobody waits for its end. */
void process_allow_halt(void);
/* After a driver call that can take long, with no lock held. In such a thread it never returns if
 * exit has stopped waiting for that call: the vendor's runtime may be gone. */
void process_halt_if_outlived(void);
/* Gives up after a moment: exit() may come from a signal handler that interrupted the holder. */
bool process_lock_for_exit(pthread_mutex_t *lock);

void process_after_fork(void);
/* In a forked child: zeroes a module's state, which another thread may have left half-changed, and
 * keeps what it pointed to reachable, so that leak checkers stay quiet. It does not allocate. */
void process_abandon(void *state, size_t size);

#endif
