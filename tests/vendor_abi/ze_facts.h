/* Every size, offset and value of backend/ze/types.h and of the kit's additions to it. */
#ifndef VENDOR_ABI_ZE_FACTS_H
#define VENDOR_ABI_ZE_FACTS_H

#include "facts.h"

#define STRUCT(type) TYPE(type) FIELD(type, stype) FACT(offsetof(type, pNext))

#define ZE_FACTS                                                                                   \
    TYPE(ze_result_t)                                                                              \
    TYPE(ze_bool_t)                                                                                \
    TYPE(ze_ipc_mem_handle_t)                                                                      \
    FIELD(ze_ipc_mem_handle_t, data)                                                               \
    STRUCT(ze_driver_properties_t)                                                                 \
    FIELD(ze_driver_properties_t, uuid)                                                            \
    FIELD(ze_driver_properties_t, driverVersion)                                                   \
    STRUCT(ze_device_properties_t)                                                                 \
    FIELD(ze_device_properties_t, uuid)                                                            \
    FIELD(ze_device_properties_t, name)                                                            \
    STRUCT(ze_context_desc_t)                                                                      \
    FIELD(ze_context_desc_t, flags)                                                                \
    STRUCT(ze_command_queue_desc_t)                                                                \
    FIELD(ze_command_queue_desc_t, ordinal)                                                        \
    FIELD(ze_command_queue_desc_t, index)                                                          \
    FIELD(ze_command_queue_desc_t, flags)                                                          \
    FIELD(ze_command_queue_desc_t, mode)                                                           \
    FIELD(ze_command_queue_desc_t, priority)                                                       \
    STRUCT(ze_event_pool_desc_t)                                                                   \
    FIELD(ze_event_pool_desc_t, flags)                                                             \
    FIELD(ze_event_pool_desc_t, count)                                                             \
    STRUCT(ze_event_desc_t)                                                                        \
    FIELD(ze_event_desc_t, index)                                                                  \
    FIELD(ze_event_desc_t, signal)                                                                 \
    FIELD(ze_event_desc_t, wait)                                                                   \
    STRUCT(ze_device_mem_alloc_desc_t)                                                             \
    FIELD(ze_device_mem_alloc_desc_t, flags)                                                       \
    FIELD(ze_device_mem_alloc_desc_t, ordinal)                                                     \
    STRUCT(ze_memory_allocation_properties_t)                                                      \
    FIELD(ze_memory_allocation_properties_t, type)                                                 \
    FIELD(ze_memory_allocation_properties_t, id)                                                   \
    FIELD(ze_memory_allocation_properties_t, pageSize)                                             \
    STRUCT(zes_mem_state_t)                                                                        \
    FIELD(zes_mem_state_t, health)                                                                 \
    FIELD(zes_mem_state_t, free)                                                                   \
    FIELD(zes_mem_state_t, size)                                                                   \
    STRUCT(ze_command_list_desc_t)                                                                 \
    FIELD(ze_command_list_desc_t, commandQueueGroupOrdinal)                                        \
    FIELD(ze_command_list_desc_t, flags)                                                           \
    STRUCT(ze_physical_mem_desc_t)                                                                 \
    FIELD(ze_physical_mem_desc_t, flags)                                                           \
    FIELD(ze_physical_mem_desc_t, size)                                                            \
    TYPE(ze_memory_access_attribute_t)                                                             \
    FACT(ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC)                                                      \
    FACT(ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE)                                                     \
    STRUCT(ze_host_mem_alloc_desc_t)                                                               \
    FACT(ZE_RESULT_SUCCESS)                                                                        \
    FACT(ZE_RESULT_NOT_READY)                                                                      \
    FACT(ZE_RESULT_ERROR_DEVICE_LOST)                                                              \
    FACT(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY)                                                       \
    FACT(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)                                                     \
    FACT(ZE_RESULT_ERROR_UNINITIALIZED)                                                            \
    FACT(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)                                                      \
    FACT(ZE_RESULT_ERROR_INVALID_ARGUMENT)                                                         \
    FACT(ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES)                                                      \
    FACT(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES)                                                      \
    FACT(ZE_STRUCTURE_TYPE_CONTEXT_DESC)                                                           \
    FACT(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC)                                                     \
    FACT(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC)                                                        \
    FACT(ZE_STRUCTURE_TYPE_EVENT_DESC)                                                             \
    FACT(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC)                                                  \
    FACT(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES)                                           \
    FACT(ZES_STRUCTURE_TYPE_MEM_STATE)                                                             \
    FACT(ZE_INIT_FLAG_GPU_ONLY)                                                                    \
    FACT(ZE_MEMORY_TYPE_DEVICE)                                                                    \
    FACT(ZE_MEMORY_TYPE_SHARED)                                                                    \
    FACT(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS)                                                        \
    FACT(ZE_EVENT_POOL_FLAG_HOST_VISIBLE)                                                          \
    FACT(ZE_EVENT_SCOPE_FLAG_HOST)                                                                 \
    FACT(ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC)                                                      \
    FACT(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)                                                    \
    FACT(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)

#endif
