/* hipMemCreate memory. */
#ifndef IPCCACHE_BACKEND_HIP_VMM_H
#define IPCCACHE_BACKEND_HIP_VMM_H

#include "backend/backend.h"

extern const struct backend_kind hip_vmm_kind;

/* Inside a scope. Changes the kind, and gives a remedy if one is due, unless it is an ordinary
 * allocation. */
ipccache_status_t hip_vmm_classify(struct backend_memory *memory);

#endif
