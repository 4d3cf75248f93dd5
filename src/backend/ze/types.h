/* The few Level Zero types and values that we use, under the vendor's names, so that no vendor
 * header is needed to build. tests/vendor_abi holds them against the real ones. */
#ifndef IPCCACHE_BACKEND_ZE_TYPES_H
#define IPCCACHE_BACKEND_ZE_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef uint32_t ze_result_t;
typedef uint32_t ze_memory_access_attribute_t;
typedef uint8_t ze_bool_t;
typedef struct ze_opaque_driver *ze_driver_handle_t;
typedef struct ze_opaque_device *ze_device_handle_t;
typedef struct ze_opaque_context *ze_context_handle_t;
typedef struct ze_opaque_command_list *ze_command_list_handle_t;
typedef struct ze_opaque_event_pool *ze_event_pool_handle_t;
typedef struct ze_opaque_event *ze_event_handle_t;
typedef struct ze_opaque_memory_module *zes_mem_handle_t;

enum {
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_NOT_READY = 1,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
    ZE_RESULT_ERROR_UNINITIALIZED = 0x78000001,
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003,
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x78000004,

    ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1,
    ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3,
    ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
    ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10,
    ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11,
    ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
    ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17,
    ZES_STRUCTURE_TYPE_MEM_STATE = 0x1e,

    ZEL_HANDLE_CONTEXT = 2,
    ZE_INIT_FLAG_GPU_ONLY = 1,
    ZE_MEMORY_TYPE_DEVICE = 2,
    ZE_MEMORY_TYPE_SHARED = 3,
    ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS = 1,
    ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1,
    ZE_EVENT_SCOPE_FLAG_HOST = 4,
};

typedef struct {
    char data[64];
} ze_ipc_mem_handle_t;

typedef struct {
    uint32_t stype;
    void *pNext;
    uint8_t uuid[16];
    uint32_t driverVersion;
} ze_driver_properties_t;

typedef struct {
    uint32_t stype;
    void *pNext;
    uint64_t unused[10];
    uint8_t uuid[16];
    char name[256];
} ze_device_properties_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
} ze_context_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t ordinal, index, flags, mode, priority;
} ze_command_queue_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t flags, count;
} ze_event_pool_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t index, signal, wait;
} ze_event_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t flags, ordinal;
} ze_device_mem_alloc_desc_t;

typedef struct {
    uint32_t stype;
    void *pNext;
    uint32_t type;
    uint64_t id, pageSize;
} ze_memory_allocation_properties_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t health;
    uint64_t free, size;
} zes_mem_state_t;

#endif
