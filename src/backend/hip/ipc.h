/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#ifndef IPCCACHE_BACKEND_HIP_IPC_H
#define IPCCACHE_BACKEND_HIP_IPC_H

#include "backend/backend.h"

extern const uint64_t hip_ipc_mask[BACKEND_HANDLE_WORDS];
ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits);

/* These are called inside a visit, with the memory's or the mapping's device current. */
ipccache_status_t hip_ipc_share(const struct backend_memory *memory, struct backend_share *share);
ipccache_status_t hip_ipc_share_part(const struct backend_memory *memory,
                                     const struct backend_share *share, struct backend_part *part);
ipccache_status_t hip_ipc_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal);

#endif
