/* The holder's side of hipMemCreate memory. */
#ifndef IPCCACHE_BACKEND_HIP_VMM_IMPORT_H
#define IPCCACHE_BACKEND_HIP_VMM_IMPORT_H

#include "backend/backend.h"

/* These three are called inside a visit, with the mapping's device current. */
ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal);
enum backend_closure hip_vmm_close(struct backend_mapping *mapping);
ipccache_status_t hip_vmm_set_access(const struct backend_mapping *mapping, int device,
                                     bool enable);

#endif
