/* ROCr's IPC calls, cached: put ipccache_ before the name. Arguments and error codes are ROCr's.
 *
 * They are inline so that they call the very ROCr that the program is linked with. Since 1.1.
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_HSA_H
#define IPCCACHE_HSA_H

#include <hsa/hsa_ext_amd.h>
#include <ipccache/vendor.h>

static inline int ipccache_call_hsa_create(void *ptr, size_t size, void *handle)
{
    return (int)hsa_amd_ipc_memory_create(ptr, size, (hsa_amd_ipc_memory_t *)handle);
}

static inline int ipccache_call_hsa_attach(const void *handle, size_t size, uint32_t agent_count,
                                           const void *agents, void **ptr)
{
    return (int)hsa_amd_ipc_memory_attach((const hsa_amd_ipc_memory_t *)handle, size, agent_count,
                                          (const hsa_agent_t *)agents, ptr);
}

static inline int ipccache_call_hsa_detach(void *ptr)
{
    return (int)hsa_amd_ipc_memory_detach(ptr);
}

static inline hsa_status_t ipccache_hsa_amd_ipc_memory_create(void *ptr, size_t size,
                                                              hsa_amd_ipc_memory_t *handle)
{
    return (hsa_status_t)ipccache_vendor_hsa_create(ipccache_call_hsa_create, ptr, size, handle);
}

static inline hsa_status_t ipccache_hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t *handle,
                                                              size_t size, uint32_t agent_count,
                                                              const hsa_agent_t *agents, void **ptr)
{
    return (hsa_status_t)ipccache_vendor_hsa_attach(ipccache_call_hsa_attach, handle, size,
                                                    agent_count, agents, ptr);
}

static inline hsa_status_t ipccache_hsa_amd_ipc_memory_detach(void *ptr)
{
    return (hsa_status_t)ipccache_vendor_close(IPCCACHE_BACKEND_HSA, ipccache_call_hsa_detach, ptr);
}

#endif
