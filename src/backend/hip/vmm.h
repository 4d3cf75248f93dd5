/* hipMemCreate memory, shared chunk by chunk as file descriptors. All are called inside a visit. */
#ifndef IPCCACHE_BACKEND_HIP_VMM_H
#define IPCCACHE_BACKEND_HIP_VMM_H

#include "backend/backend.h"

/* Changes the kind, and gives a remedy if one is due, unless it is an ordinary allocation. */
ipccache_status_t hip_vmm_classify(struct backend_memory *memory);
ipccache_status_t hip_vmm_share_part(const struct backend_memory *memory,
                                     struct backend_part *part);

/* With the mapping's device current. */
ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal);
void hip_vmm_close(const struct backend_mapping *mapping);
ipccache_status_t hip_vmm_set_access(const struct backend_mapping *mapping, int device,
                                     bool enable);

#endif
