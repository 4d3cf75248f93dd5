/* The Level Zero functions that only tests call, in the form of backend/ze/functions.h. */
#ifndef CONFORMANCE_ZE_FUNCTIONS_H
#define CONFORMANCE_ZE_FUNCTIONS_H

#define ZE_KIT_FUNCTIONS(X)                                                                        \
    X(zeContextCreateEx, ze_driver_handle_t, const ze_context_desc_t *, uint32_t,                  \
      ze_device_handle_t *, ze_context_handle_t *)                                                 \
    X(zeContextDestroy, ze_context_handle_t)                                                       \
    X(zeMemAllocHost, ze_context_handle_t, const ze_host_mem_alloc_desc_t *, size_t, size_t,       \
      void **)                                                                                     \
    X(zeMemAllocShared, ze_context_handle_t, const ze_device_mem_alloc_desc_t *,                   \
      const ze_host_mem_alloc_desc_t *, size_t, size_t, ze_device_handle_t, void **)               \
    X(zeCommandListCreate, ze_context_handle_t, ze_device_handle_t,                                \
      const ze_command_list_desc_t *, ze_command_list_handle_t *)                                  \
    X(zeVirtualMemReserve, ze_context_handle_t, const void *, size_t, void **)                     \
    X(zeVirtualMemFree, ze_context_handle_t, const void *, size_t)                                 \
    X(zeVirtualMemMap, ze_context_handle_t, const void *, size_t, ze_physical_mem_handle_t,        \
      size_t, ze_memory_access_attribute_t)                                                        \
    X(zeVirtualMemUnmap, ze_context_handle_t, const void *, size_t)                                \
    X(zePhysicalMemCreate, ze_context_handle_t, ze_device_handle_t, ze_physical_mem_desc_t *,      \
      ze_physical_mem_handle_t *)                                                                  \
    X(zePhysicalMemDestroy, ze_context_handle_t, ze_physical_mem_handle_t)                         \
    X(zeEventHostSignal, ze_event_handle_t)

#define ZE_KIT_OPTIONAL_FUNCTIONS(X)                                                               \
    X(zeMemGetIpcHandleFromFileDescriptorExp, ze_context_handle_t, uint64_t,                       \
      ze_ipc_mem_handle_t *)                                                                       \
    X(zeMemGetFileDescriptorFromIpcHandleExp, ze_context_handle_t, ze_ipc_mem_handle_t, uint64_t *)

#define ZE_ALL_REQUIRED(X)                                                                         \
    ZE_COMMON_FUNCTIONS(X) ZE_LIBRARY_FUNCTIONS(X) ZE_TOOLS_FUNCTIONS(X) ZE_KIT_FUNCTIONS(X)
#define ZE_ALL_OPTIONAL(X) ZE_OPTIONAL_FUNCTIONS(X) ZE_KIT_OPTIONAL_FUNCTIONS(X)

#endif
