/* Removing the files of processes that were killed. */
#ifndef IPCCACHE_IPC_SWEEP_H
#define IPCCACHE_IPC_SWEEP_H

#include <stdint.h>

/* Looks at every process in the directory. */
void sweep_all(void);
/* Has the service thread do that. */
void sweep_all_soon(void);
/* A connection to that process has ended. Has the service thread look at it over the next seconds.
 */
void sweep_soon(uint64_t id);
/* Does what is due by `now`, and gives the next deadline. */
uint64_t sweep_serve(uint64_t now);
/* Does now what is waiting, or under way in another thread. */
void sweep_at_exit(void);

#endif
