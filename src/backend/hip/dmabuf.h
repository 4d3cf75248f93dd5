/* hipMalloc memory in ROCr's dma-buf mode. */
#ifndef IPCCACHE_BACKEND_HIP_DMABUF_H
#define IPCCACHE_BACKEND_HIP_DMABUF_H

#include "backend/backend.h"
#include "backend/hip/abi.h"

#include <ipccache/vendor.h>

/* Makes a handle with `get`, which is or wraps hipIpcGetMemHandle, and gives its code. */
int hip_dmabuf_get(ipccache_vendor_get_fn get, void *handle, void *ptr);
/* In either mode. The part has no fd unless the holder can use one. */
ipccache_status_t hip_dmabuf_share_part(const struct backend_memory *memory,
                                        const struct hip_handle *handle, struct backend_part *part);

/* Gets the handle's dma-buf from its owner, for the caller to close. Leaves it -1 if that is best
 * left to ROCr. */
ipccache_status_t hip_dmabuf_fetch(const struct backend_request *request,
                                   const struct hip_handle *handle, int *dmabuf);
/* With the mapping's device current. SUCCESS if it came as far as HIP's open, which gave *code. */
ipccache_status_t hip_dmabuf_open(const struct backend_request *request, struct hip_handle handle,
                                  int dmabuf, struct backend_mapping *mapping, int *code);

#endif
