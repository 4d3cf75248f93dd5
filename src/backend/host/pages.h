/* The protection of this process's own pages, found without touching them. */
#ifndef IPCCACHE_BACKEND_HOST_PAGES_H
#define IPCCACHE_BACKEND_HOST_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* That of /proc/self is empty once the main thread has exited. */
#define PAGES_LIST "/proc/thread-self/maps"

/* Gives 0 or an errno. It takes time in proportion to the mappings below the range. */
int pages_are_writable(const void *ptr, size_t size, bool *writable);

#endif
