/* The vendor-signature headers compile as C++, with the vendors' types. */
#include VENDOR_HEADER

#include <type_traits>

#define SAME_TYPE(name)                                                                            \
    static_assert(std::is_same<decltype(name), decltype(ipccache_##name)>::value, #name)

#ifdef IPCCACHE_HIP_H
SAME_TYPE(hipIpcGetMemHandle);
SAME_TYPE(hipIpcOpenMemHandle);
SAME_TYPE(hipIpcCloseMemHandle);
#elif defined(IPCCACHE_HSA_H)
SAME_TYPE(hsa_amd_ipc_memory_create);
SAME_TYPE(hsa_amd_ipc_memory_attach);
SAME_TYPE(hsa_amd_ipc_memory_detach);
#else
SAME_TYPE(cudaIpcGetMemHandle);
SAME_TYPE(cudaIpcOpenMemHandle);
SAME_TYPE(cudaIpcCloseMemHandle);
SAME_TYPE(cuIpcGetMemHandle);
SAME_TYPE(cuIpcOpenMemHandle);
SAME_TYPE(cuIpcCloseMemHandle);
#endif
