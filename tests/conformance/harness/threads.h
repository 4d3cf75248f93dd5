/* A test's other threads, and its forks. */
#ifndef CONFORMANCE_THREADS_H
#define CONFORMANCE_THREADS_H

#include <pthread.h>
#include <stdbool.h>

typedef void thread_fn(void *arg);

/* The thread has device 0 current. */
pthread_t thread_start(thread_fn *fn, void *arg);
/* The thread has made no call to the vendor. */
pthread_t thread_start_bare(thread_fn *fn, void *arg);
void thread_join(pthread_t thread);
/* Runs fn in `count` threads that set off together, and waits for them. */
void threads_run(unsigned count, thread_fn *fn, void *arg);

/* Waits for the child, which ends with leave(0): exit or _exit. */
void in_forked_child(void (*run)(void *), void *arg, void (*leave)(int));

#endif
