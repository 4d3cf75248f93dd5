/* Reserved addresses and the physical memory mapped at them, which reads as device memory. */
#include "driver.h"

#include <stdlib.h>

struct _ze_physical_mem_handle_t {
    sim_block_t block;
    ze_device_handle_t device;
};

static ze_result_t result_of(enum sim_status status)
{
    if (status == SIM_NO_MEMORY)
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    return status == SIM_OK ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

ze_result_t zeVirtualMemReserve(ze_context_handle_t hContext, const void *pStart, size_t size,
                                void **pptr)
{
    CONTEXT_CALL(hContext);
    (void)pStart;
    if (behaviour.release < RELEASE_TYPED)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    return result_of(sim_reserve(size, 0, (char **)pptr));
}

ze_result_t zeVirtualMemFree(ze_context_handle_t hContext, const void *ptr, size_t size)
{
    CONTEXT_CALL(hContext);
    return result_of(sim_unreserve(ptr, size));
}

ze_result_t zePhysicalMemCreate(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                ze_physical_mem_desc_t *desc,
                                ze_physical_mem_handle_t *phPhysicalMemory)
{
    CONTEXT_CALL(hContext);
    ze_physical_mem_handle_t physical = malloc(sizeof(*physical));
    if (!physical)
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    physical->device = hDevice;
    enum sim_status status =
        sim_block_create(hDevice->ordinal, desc->size, desc->size, &physical->block);
    if (status == SIM_OK)
        *phPhysicalMemory = physical;
    else
        free(physical);
    return result_of(status);
}

ze_result_t zePhysicalMemDestroy(ze_context_handle_t hContext,
                                 ze_physical_mem_handle_t hPhysicalMemory)
{
    CONTEXT_CALL(hContext);
    sim_block_release(hPhysicalMemory->block);
    free(hPhysicalMemory);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeVirtualMemMap(ze_context_handle_t hContext, const void *ptr, size_t size,
                            ze_physical_mem_handle_t hPhysicalMemory, size_t offset,
                            ze_memory_access_attribute_t access)
{
    CONTEXT_CALL(hContext);
    (void)access;
    struct sim_region *region;
    enum sim_status status = sim_map(hPhysicalMemory->device->ordinal, hPhysicalMemory->block,
                                     offset, size, (void *)ptr, 0, &region);
    if (status == SIM_OK) {
        region->kind = ZE_MEMORY_TYPE_DEVICE;
        region->domain = hContext;
        region->data = hPhysicalMemory->device;
    }
    return result_of(status);
}

ze_result_t zeVirtualMemUnmap(ze_context_handle_t hContext, const void *ptr, size_t size)
{
    CONTEXT_CALL(hContext);
    struct sim_region *region = sim_find(ptr);
    if (!region || region->base != ptr || region->size != size)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    sim_free(region);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeVirtualMemGetAccessAttribute(ze_context_handle_t hContext, const void *ptr,
                                           size_t size, ze_memory_access_attribute_t *access,
                                           size_t *outSize)
{
    CONTEXT_CALL(hContext);
    (void)size;
    char *base;
    if (!sim_find_reservation(ptr, &base, outSize))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *access = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;
    return ZE_RESULT_SUCCESS;
}
