/* What the kernel says about mappings of the library's host memory. For any thread. */
#ifndef STRESS_MAPS_H
#define STRESS_MAPS_H

#include <stdbool.h>
#include <sys/types.h>

/* Of the host allocation that this process has mapped at ptr; 0 if there is none. */
unsigned long maps_inode_at(const void *ptr);
bool maps_have_inode(pid_t pid, unsigned long inode);

#endif
