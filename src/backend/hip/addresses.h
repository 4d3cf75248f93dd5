/* Giving the addresses of a closed VMM mapping back to ROCr, but not at once.
 *
 * HIP destroys its objects for them only when the last command that used them is gone, which can be
 * after the close. A reservation's object then forgets whatever is at its address, so nothing else
 * may be there yet. Before 6.4 a chunk's object does the same. From 6.4 it does not, and another
 * chunk may take its place at once. */
#ifndef IPCCACHE_BACKEND_HIP_ADDRESSES_H
#define IPCCACHE_BACKEND_HIP_ADDRESSES_H

#include <stdbool.h>
#include <stddef.h>

/* For reserved addresses whose chunks have been unmapped. 7.2 leaves the CPU's mapping of a chunk
 * in place, and that pins it until this, or until the reservation is freed. */
bool hip_addresses_clear(void *base, size_t size);

/* Both are for a reservation with nothing mapped. If it is `forgotten`, only ROCr knows it. */
void hip_addresses_retire(void *base, size_t size, bool forgotten);
/* At once, through HIP. */
void hip_addresses_free(void *base, size_t size);

#endif
