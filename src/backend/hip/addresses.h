/* Giving the addresses of a closed VMM mapping back to ROCr, but not at once.
 *
 * HIP destroys its objects for them only when the last command that used them is gone, which can be
 * after the close. It then forgets whatever is at those addresses, so nothing else may be there
 * yet. */
#ifndef IPCCACHE_BACKEND_HIP_ADDRESSES_H
#define IPCCACHE_BACKEND_HIP_ADDRESSES_H

#include <stdbool.h>
#include <stddef.h>

/* For reserved addresses whose chunks have been unmapped. 7.2 leaves the CPU's mapping of a chunk
 * in place, and that pins it until this, or until the reservation is freed. */
bool hip_addresses_clear(void *base, size_t size);

/* For a reservation that only ROCr knows, with nothing mapped. */
void hip_addresses_retire(void *base, size_t size);

#endif
