/* Keeps cached mappings from holding on to memory that an unmodified program expects back. */
#ifndef IPCCACHE_PRELOAD_MEMORY_H
#define IPCCACHE_PRELOAD_MEMORY_H

#include <ipccache.h>

/* The longest waits, for a holder that is stopped or whose close waits for a long kernel. */
enum {
    FREE_WAIT_MS = 500, /* enough for a holder to make its helper context first */
    ROOM_WAIT_MS = 2000,
};

/* Has the holders drop their idle mappings of the allocation at ptr. */
void memory_before_free(const void *ptr);
/* After an allocation has failed: gets back what the caches of this process and others pin. */
void memory_make_room(ipccache_backend_t backend, const void *allocator);

#endif
