/* Choosing a handle's offset so that HIP makes a new mapping.
 *
 * Open never adds the offset. But late 7.x answers a repeat of ROCr's bytes and the offset with the
 * mapping it has, whatever its size and device, and whatever the bytes have come to mean since. */
#ifndef IPCCACHE_BACKEND_HIP_OFFSETS_H
#define IPCCACHE_BACKEND_HIP_OFFSETS_H

#include "backend/hip/abi.h"

#include <ipccache.h>

struct hip_offset;

/* Sets the lowest offset that no other mapping of ours has with these bytes, and holds it until
 * hip_offset_release(). BUSY if the allocation has no further byte. */
ipccache_status_t hip_offset_claim(struct hip_handle *handle, struct hip_offset **claim);
void hip_offset_release(struct hip_offset *claim); /* ignores NULL */
void hip_offsets_after_fork(void);

#endif
