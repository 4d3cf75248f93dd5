/* Pauses a thread in the middle of a call that takes no lock and calls no driver. Some memory that
 * the call reads or writes is protected, and the thread waits in the handler of that fault. */
#ifndef INTERLEAVINGS_PAUSE_H
#define INTERLEAVINGS_PAUSE_H

#include "harness/threads.h"

#include <stddef.h>

struct pause_point {
    const void *ptr; /* the thread pauses at its first access to a page of this range */
    size_t size;
    int protection;     /* what those pages have, and get back before the thread pauses */
    thread_fn *prepare; /* optional; runs in the thread before the pages are protected */
    thread_fn *call;
    void *arg;
    bool only_writes; /* reads of those pages do not pause it */
};

/* Returns once a new thread has paused in chosen.call. One thread at a time. */
void pause_thread_at(struct pause_point chosen);
/* Lets the thread go on, and joins it. */
void pause_end(void);

#endif
