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

/* The frame round a call from the program. It keeps errno, and holds off cancellation, which would
 * strike with a lock held. */
struct process_call {
    int saved_errno, cancel_state;
    bool in_fork_handler;
};
struct process_call process_begin_call(void);
void process_end_call(struct process_call call);

void process_init(void);
void process_random(void *bytes, size_t size);
/* Starts a detached thread that blocks every signal. The name has at most 15 characters. */
ipccache_status_t process_thread(const char *name, void *(*run)(void *), void *arg);

/* Gives up after a moment: exit() may come from a signal handler that interrupted the holder. */
bool process_lock_for_exit(pthread_mutex_t *lock);

#endif
