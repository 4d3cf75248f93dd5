/* The Level Zero functions that we call, as X(name, parameters...). All return ze_result_t.
 * It includes no types, so that a test can expand it against the vendor's header. */
#ifndef IPCCACHE_BACKEND_ZE_FUNCTIONS_H
#define IPCCACHE_BACKEND_ZE_FUNCTIONS_H

#define ZE_SONAME "libze_loader.so.1"

/* In every loader, and used by both the library and the tools. */
#define ZE_COMMON_FUNCTIONS(X)                                                                     \
    X(zeDriverGet, uint32_t *, ze_driver_handle_t *)                                               \
    X(zeDeviceGetProperties, ze_device_handle_t, ze_device_properties_t *)                         \
    X(zeMemAllocDevice, ze_context_handle_t, const ze_device_mem_alloc_desc_t *, size_t, size_t,   \
      ze_device_handle_t, void **)                                                                 \
    X(zeMemFree, ze_context_handle_t, void *)                                                      \
    X(zeMemGetAllocProperties, ze_context_handle_t, const void *,                                  \
      ze_memory_allocation_properties_t *, ze_device_handle_t *)                                   \
    X(zeCommandListCreateImmediate, ze_context_handle_t, ze_device_handle_t,                       \
      const ze_command_queue_desc_t *, ze_command_list_handle_t *)                                 \
    X(zeCommandListAppendMemoryCopy, ze_command_list_handle_t, void *, const void *, size_t,       \
      ze_event_handle_t, uint32_t, ze_event_handle_t *)

#define ZE_LIBRARY_FUNCTIONS(X)                                                                    \
    X(zeDriverGetExtensionFunctionAddress, ze_driver_handle_t, const char *, void **)              \
    X(zeContextGetStatus, ze_context_handle_t)                                                     \
    X(zeContextMakeMemoryResident, ze_context_handle_t, ze_device_handle_t, void *, size_t)        \
    X(zeContextEvictMemory, ze_context_handle_t, ze_device_handle_t, void *, size_t)               \
    X(zeDeviceGetSubDevices, ze_device_handle_t, uint32_t *, ze_device_handle_t *)                 \
    X(zeDeviceCanAccessPeer, ze_device_handle_t, ze_device_handle_t, ze_bool_t *)                  \
    X(zeMemGetAddressRange, ze_context_handle_t, const void *, void **, size_t *)                  \
    X(zeMemGetIpcHandle, ze_context_handle_t, const void *, ze_ipc_mem_handle_t *)                 \
    X(zeMemOpenIpcHandle, ze_context_handle_t, ze_device_handle_t, ze_ipc_mem_handle_t, uint32_t,  \
      void **)                                                                                     \
    X(zeMemCloseIpcHandle, ze_context_handle_t, const void *)                                      \
    X(zeVirtualMemGetAccessAttribute, ze_context_handle_t, const void *, size_t,                   \
      ze_memory_access_attribute_t *, size_t *)                                                    \
    X(zeCommandListDestroy, ze_command_list_handle_t)                                              \
    X(zeCommandListAppendBarrier, ze_command_list_handle_t, ze_event_handle_t, uint32_t,           \
      ze_event_handle_t *)                                                                         \
    X(zeEventPoolCreate, ze_context_handle_t, const ze_event_pool_desc_t *, uint32_t,              \
      ze_device_handle_t *, ze_event_pool_handle_t *)                                              \
    X(zeEventPoolDestroy, ze_event_pool_handle_t)                                                  \
    X(zeEventCreate, ze_event_pool_handle_t, const ze_event_desc_t *, ze_event_handle_t *)         \
    X(zeEventDestroy, ze_event_handle_t)                                                           \
    X(zeEventHostReset, ze_event_handle_t)                                                         \
    X(zeEventHostSynchronize, ze_event_handle_t, uint64_t)                                         \
    X(zeEventQueryStatus, ze_event_handle_t)

/* Missing from old loaders. A new loader over an old driver has them, and gives an error. */
#define ZE_OPTIONAL_FUNCTIONS(X)                                                                   \
    X(zelLoaderTranslateHandle, uint32_t, void *, void **)                                         \
    X(zeMemPutIpcHandle, ze_context_handle_t, ze_ipc_mem_handle_t)                                 \
    X(zeCommandListGetContextHandle, ze_command_list_handle_t, ze_context_handle_t *)              \
    X(zeCommandListIsImmediate, ze_command_list_handle_t, ze_bool_t *)

#define ZE_TOOLS_FUNCTIONS(X)                                                                      \
    X(zeInit, uint32_t)                                                                            \
    X(zeDriverGetProperties, ze_driver_handle_t, ze_driver_properties_t *)                         \
    X(zeDeviceGet, ze_driver_handle_t, uint32_t *, ze_device_handle_t *)                           \
    X(zeContextCreate, ze_driver_handle_t, const ze_context_desc_t *, ze_context_handle_t *)       \
    X(zesDeviceEnumMemoryModules, ze_device_handle_t, uint32_t *, zes_mem_handle_t *)              \
    X(zesMemoryGetState, zes_mem_handle_t, zes_mem_state_t *)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define ZE_FUNCTION_POINTER(name, ...) ze_result_t (*name)(__VA_ARGS__);

#endif
