/* The holder's side of hipMemCreate memory. */
#ifndef IPCCACHE_BACKEND_HIP_VMM_IMPORT_H
#define IPCCACHE_BACKEND_HIP_VMM_IMPORT_H

#include "backend/backend.h"

#include <pthread.h>

/* Up to 7.0, ROCr looks chunks up without its own lock. This one keeps the library's lookups and
 * its closes apart, and is held over no wait. */
extern pthread_mutex_t hip_vmm_lookup_lock;

/* Operations of hip_vmm_kind. */
ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal);
enum backend_closure hip_vmm_close(const struct backend_context *ctx,
                                   struct backend_mapping *mapping, bool background);
ipccache_status_t hip_vmm_set_peer(const struct backend_context *ctx,
                                   struct backend_mapping *mapping, int peer, bool enable);

#endif
