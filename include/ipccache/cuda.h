/* CUDA's IPC calls, cached: put ipccache_ before the name. Arguments, error codes and the wait
 * inside close are CUDA's own. A program links only the CUDA library whose calls it uses.
 *
 *   cudaError_t ipccache_cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *ptr);
 *   cudaError_t ipccache_cudaIpcOpenMemHandle(void **ptr, cudaIpcMemHandle_t handle,
 *                                             unsigned flags);
 *   cudaError_t ipccache_cudaIpcCloseMemHandle(void *ptr);
 *
 *   CUresult ipccache_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr ptr);
 *   CUresult ipccache_cuIpcOpenMemHandle(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags);
 *   CUresult ipccache_cuIpcCloseMemHandle(CUdeviceptr ptr);
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_CUDA_H
#define IPCCACHE_CUDA_H

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <ipccache/vendor.h>

IPCCACHE_VENDOR_CALLS(IPCCACHE_BACKEND_CUDA, cudaError_t, cudaIpcMemHandle_t, void *,
                      cudaIpcGetMemHandle, cudaIpcOpenMemHandle, cudaIpcCloseMemHandle)
IPCCACHE_VENDOR_CALLS(IPCCACHE_BACKEND_CUDA, CUresult, CUipcMemHandle, CUdeviceptr,
                      cuIpcGetMemHandle, cuIpcOpenMemHandle, cuIpcCloseMemHandle)

#endif
