/* HIP's IPC calls, cached: put ipccache_ before the name. Arguments, error codes and the wait
 * inside close are HIP's own.
 *
 *   hipError_t ipccache_hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *ptr);
 *   hipError_t ipccache_hipIpcOpenMemHandle(void **ptr, hipIpcMemHandle_t handle, unsigned flags);
 *   hipError_t ipccache_hipIpcCloseMemHandle(void *ptr);
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_HIP_H
#define IPCCACHE_HIP_H

#include <hip/hip_runtime_api.h>
#include <ipccache/vendor.h>

IPCCACHE_VENDOR_CALLS(IPCCACHE_BACKEND_HIP, hipError_t, hipIpcMemHandle_t, void *,
                      hipIpcGetMemHandle, hipIpcOpenMemHandle, hipIpcCloseMemHandle)

#endif
