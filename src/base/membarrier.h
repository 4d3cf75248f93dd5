/* A memory barrier in every thread of the process, so that those threads need none of their own. */
#ifndef IPCCACHE_BASE_MEMBARRIER_H
#define IPCCACHE_BASE_MEMBARRIER_H

#include <stdbool.h>

/* Before the first membarrier_all(). False if the kernel lacks it, or a sandbox refuses it. */
bool membarrier_register(void);
/* Interrupts the threads that are running, for a few microseconds. False if it was refused. */
bool membarrier_all(void);

#endif
