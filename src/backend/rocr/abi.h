/* The part of ROCr's binary interface that we use, declared here so that building needs no ROCm.
 * tests/vendor_abi holds it against the real headers and libraries. */
#ifndef IPCCACHE_BACKEND_ROCR_ABI_H
#define IPCCACHE_BACKEND_ROCR_ABI_H

#include <stddef.h>
#include <stdint.h>

#define ROCR_SONAME "libhsa-runtime64.so.1"
#define ROCR_FILE_PREFIX "libhsa-runtime64" /* of any copy */

enum {
    ROCR_INVALID_ARGUMENT = 0x1001,
    ROCR_INVALID_ALLOCATION = 0x1003,
    ROCR_OUT_OF_RESOURCES = 0x1008,
    ROCR_NOT_INITIALIZED = 0x100B,
};

enum {
    ROCR_INFO_VERSION_MAJOR = 0, /* 2 bytes */
    ROCR_INFO_AMD_MINOR = 0x208, /* 2 bytes: the version of AMD's extensions */
    ROCR_AGENT_NAME = 0,         /* 64 bytes */
    ROCR_AGENT_TYPE = 17,
    ROCR_AGENT_PCI_LOCATION = 0xA006,
    ROCR_AGENT_PCI_DOMAIN = 0xA00F,
    ROCR_AGENT_UUID = 0xA011,        /* 21 bytes of text */
    ROCR_AGENT_FREE_MEMORY = 0xA015, /* 8 bytes */
    ROCR_AGENT_GPU = 1,
    ROCR_POOL_SEGMENT = 0,
    ROCR_POOL_FLAGS = 1,
    ROCR_POOL_SIZE = 2, /* 8 bytes */
    ROCR_SEGMENT_GLOBAL = 0,
    ROCR_POOL_COARSE_GRAINED = 4,
    ROCR_AGENT_POOL_ACCESS = 0,
    ROCR_ACCESS_NEVER = 0,
    ROCR_POINTER_ALLOCATED = 1,
    ROCR_POINTER_DMABUF = 3,
    ROCR_POINTER_IMPORTED = 4,
    ROCR_HANDLE_WORDS = 8,
};

/* What ROCR_INFO_AMD_MINOR gives in some releases of ROCm. 5.2 cannot be asked. */
enum {
    ROCR_MINOR_6_0 = 3,
    ROCR_MINOR_6_3 = 6, /* and in 6.2 */
    ROCR_MINOR_7_2 = 15,
};

/* The start of a struct of which ROCr fills only `size` bytes. */
struct rocr_pointer_info {
    uint32_t size;
    int type;
    void *agent_base, *host_base;
    size_t bytes;
    void *user_data;
    uint64_t owner; /* an agent; 0 if this process does not see it */
};

typedef void (*rocr_free_callback)(void *ptr, void *arg);
typedef int (*rocr_agent_callback)(uint64_t agent, void *arg);
typedef int (*rocr_pool_callback)(uint64_t pool, void *arg);

/* X(name, parameters); each returns an int. An agent or a pool is a uint64_t. */
#define ROCR_FUNCTIONS(X)                                                                          \
    X(hsa_init, (void))                                                                            \
    X(hsa_system_get_info, (int, void *))                                                          \
    X(hsa_iterate_agents, (rocr_agent_callback, void *))                                           \
    X(hsa_agent_get_info, (uint64_t, int, void *))                                                 \
    X(hsa_amd_pointer_info, (const void *, void *, void *, void *, void *))                        \
    X(hsa_amd_pointer_info_set_userdata, (const void *, void *))                                   \
    X(hsa_amd_register_deallocation_callback, (void *, rocr_free_callback, void *))                \
    X(hsa_amd_deregister_deallocation_callback, (void *, rocr_free_callback))                      \
    X(hsa_amd_ipc_memory_detach, (void *))
/* What HIP would otherwise call for us. */
#define ROCR_DIRECT_FUNCTIONS(X)                                                                   \
    X(hsa_amd_ipc_memory_create, (void *, size_t, void *))                                         \
    X(hsa_amd_ipc_memory_attach, (const void *, size_t, uint32_t, const void *, void **))          \
    X(hsa_amd_agent_iterate_memory_pools, (uint64_t, rocr_pool_callback, void *))                  \
    X(hsa_amd_memory_pool_get_info, (uint64_t, int, void *))                                       \
    X(hsa_amd_agent_memory_pool_get_info, (uint64_t, uint64_t, int, void *))                       \
    X(hsa_memory_copy, (void *, const void *, size_t))
/* For programs, as opposed to the library. */
#define ROCR_TOOL_FUNCTIONS(X)                                                                     \
    X(hsa_shut_down, (void))                                                                       \
    X(hsa_amd_memory_pool_allocate, (uint64_t, size_t, uint32_t, void **))                         \
    X(hsa_amd_agents_allow_access, (uint32_t, const void *, const uint32_t *, const void *))       \
    X(hsa_amd_memory_pool_free, (void *))
/* The next two lists exist from ROCm 6.0. */
#define ROCR_DMABUF_FUNCTIONS(X)                                                                   \
    X(hsa_amd_portable_export_dmabuf, (const void *, size_t, int *, uint64_t *))
#define ROCR_VMM_FUNCTIONS(X)                                                                      \
    X(hsa_amd_vmem_retain_alloc_handle, (uint64_t *, void *))                                      \
    X(hsa_amd_vmem_export_shareable_handle, (int *, uint64_t, uint64_t))                           \
    X(hsa_amd_vmem_handle_release, (uint64_t))                                                     \
    X(hsa_amd_vmem_address_free, (void *, size_t))                                                 \
    X(hsa_amd_vmem_unmap, (void *, size_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define ROCR_FUNCTION_POINTER(name, parameters) int(*name) parameters;

#endif
