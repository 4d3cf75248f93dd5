/* hipMalloc memory, shared by hipIpcMemHandle_t in either of ROCr's two modes. */
#ifndef IPCCACHE_BACKEND_HIP_IPC_H
#define IPCCACHE_BACKEND_HIP_IPC_H

#include "backend/backend.h"

extern const struct backend_kind hip_ipc_kind;
/* Makes a handle with `get`, which is or wraps hipIpcGetMemHandle, and gives its code. */
int hip_ipc_get(ipccache_vendor_get_fn get, void *handle, void *ptr);
ipccache_status_t hip_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits);

#endif
