/* The owner's side of hipMemCreate memory. */
#ifndef IPCCACHE_BACKEND_HIP_VMM_H
#define IPCCACHE_BACKEND_HIP_VMM_H

#include "backend/backend.h"

#include <pthread.h>

/* Up to 7.0, ROCr looks chunks up without its own lock. This one keeps the library's lookups and
 * its closes apart, and is held over no wait. */
extern pthread_mutex_t hip_vmm_lookup_lock;

void hip_vmm_share(const struct backend_memory *parts, size_t count, struct backend_share *share);
void hip_vmm_unshare(const struct backend_memory *memory, struct backend_share *share);

/* The rest are called inside a visit. */

/* Changes the kind, and gives a remedy if one is due, unless it is an ordinary allocation. */
ipccache_status_t hip_vmm_classify(struct backend_memory *memory);
ipccache_status_t hip_vmm_share_part(const struct backend_memory *memory,
                                     const struct backend_share *share, struct backend_part *part);

#endif
