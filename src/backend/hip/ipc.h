/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#ifndef IPCCACHE_BACKEND_HIP_IPC_H
#define IPCCACHE_BACKEND_HIP_IPC_H

#include "backend/backend.h"

extern const struct backend_kind hip_ipc_kind;
extern const uint64_t hip_ipc_mask[BACKEND_HANDLE_WORDS];
ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits);

#endif
