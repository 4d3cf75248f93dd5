/* Level Zero for tests, once the kit has started. */
#ifndef CONFORMANCE_ZE_H
#define CONFORMANCE_ZE_H

#include "backend/ze/functions.h"
#include "backend/ze/types.h"
#include "kits/ze_functions.h"
#include "tools/backend/ze.h"

enum {
    ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC = 0xf,
    ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
    ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC = 0x20,
    ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE = 1,
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
};

typedef ze_context_desc_t ze_host_mem_alloc_desc_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t commandQueueGroupOrdinal, flags;
} ze_command_list_desc_t;

typedef struct ze_opaque_physical *ze_physical_mem_handle_t;

typedef struct {
    uint32_t stype;
    const void *pNext;
    uint32_t flags;
    size_t size;
} ze_physical_mem_desc_t;

extern struct ze_kit_api {
    ZE_ALL_REQUIRED(ZE_FUNCTION_POINTER)
    ZE_ALL_OPTIONAL(ZE_FUNCTION_POINTER)
} ze;

#endif
