/* Allocations, their properties and their residency. A region's kind is its ze_memory_type_t, its
 * domain the context and its data the device. As in the real driver, any context knows them all. An
 * `unlisted` one has been freed, and is kept for reuse. */
#include "driver.h"

#include <stdlib.h>
#include <utlist.h>

enum {
    ADDRESS_NOT_FOUND = 0x78000021,
    LARGEST_REUSED = 256 << 20,
};

/* One for each buffer, and so for a whole pool. */
static struct registration {
    sim_block_t block;
    struct free_callback callback;
    struct registration *next;
} * registrations;

static struct sim_region *reusable(ze_context_handle_t context, ze_device_handle_t device,
                                   size_t size)
{
    struct sim_region *region = sim_next(NULL);
    while (region && !(region->unlisted && region->domain == context && region->data == device &&
                       region->size == size))
        region = sim_next(region->base);
    return region;
}

static ze_result_t allocate(ze_context_handle_t context, ze_device_handle_t device,
                            ze_memory_type_t type, size_t size, void **ptr)
{
    if (device && !(context->devices >> device->ordinal & 1))
        return ZE_RESULT_ERROR_DEVICE_LOST;
    struct sim_region *region =
        behaviour.reuse && type == ZE_MEMORY_TYPE_DEVICE ? reusable(context, device, size) : NULL;
    if (region) {
        region->unlisted = false;
        *ptr = region->base;
        return ZE_RESULT_SUCCESS;
    }
    unsigned flags = behaviour.pools && type == ZE_MEMORY_TYPE_DEVICE ? SIM_PACK : 0;
    enum sim_status status =
        sim_alloc(device ? device->ordinal : SIM_HOST, context, size, flags, &region);
    if (status != SIM_OK)
        return status == SIM_INVALID ? ZE_RESULT_ERROR_UNSUPPORTED_SIZE
                                     : ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    region->kind = (int)type;
    region->data = device;
    *ptr = region->base;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemAllocDevice(ze_context_handle_t hContext,
                             const ze_device_mem_alloc_desc_t *device_desc, size_t size,
                             size_t alignment, ze_device_handle_t hDevice, void **pptr)
{
    CONTEXT_CALL(hContext);
    (void)device_desc;
    (void)alignment;
    return allocate(hContext, hDevice, ZE_MEMORY_TYPE_DEVICE, size, pptr);
}

ze_result_t zeMemAllocHost(ze_context_handle_t hContext, const ze_host_mem_alloc_desc_t *host_desc,
                           size_t size, size_t alignment, void **pptr)
{
    CONTEXT_CALL(hContext);
    (void)host_desc;
    (void)alignment;
    return allocate(hContext, NULL, ZE_MEMORY_TYPE_HOST, size, pptr);
}

ze_result_t zeMemAllocShared(ze_context_handle_t hContext,
                             const ze_device_mem_alloc_desc_t *device_desc,
                             const ze_host_mem_alloc_desc_t *host_desc, size_t size,
                             size_t alignment, ze_device_handle_t hDevice, void **pptr)
{
    CONTEXT_CALL(hContext);
    (void)device_desc;
    (void)host_desc;
    (void)alignment;
    return allocate(hContext, hDevice, ZE_MEMORY_TYPE_SHARED, size, pptr);
}

/* Any allocation of the pool that ptr lies in; NULL if it lies in none. */
static struct sim_region *pool_member(const void *ptr)
{
    if (!behaviour.pools || !sim_is_device_address(ptr))
        return NULL;
    const char *pool = (const char *)ptr - (uintptr_t)ptr % SIM_GRANULE;
    struct sim_region *member = sim_find(pool) ? sim_find(pool) : sim_next(pool);
    return member && member->slice && member->base < pool + SIM_GRANULE ? member : NULL;
}

static ze_result_t release(const void *ptr)
{
    struct sim_region *region = sim_find(ptr);
    if (!region)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    sim_block_t block = region->block;
    bool imported = region->imported;
    sim_free(region);
    if (imported)
        sim_count(DOUBLE_CLOSES, 1);
    else
        export_freed(block, !pool_member(ptr));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zexMemFreeRegisterCallbackExt(ze_context_handle_t hContext,
                                          const struct free_callback *desc, void *ptr)
{
    CONTEXT_CALL(hContext);
    const struct sim_region *region = sim_find(ptr);
    if (!region || !desc->pfnCallback)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    struct registration *registration;
    LL_SEARCH_SCALAR(registrations, registration, block, region->block);
    if (!registration) {
        registration = calloc(1, sizeof(*registration));
        if (!registration)
            return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
        LL_PREPEND(registrations, registration);
    }
    registration->block = region->block;
    registration->callback = *desc;
    return ZE_RESULT_SUCCESS;
}

/* Waits. */
static void run_free_callback(sim_block_t block)
{
    struct registration *registration;
    LL_SEARCH_SCALAR(registrations, registration, block, block);
    if (!registration)
        return;
    LL_DELETE(registrations, registration);
    sim_unlock();
    registration->callback.pfnCallback(registration->callback.pUserData);
    sim_lock();
    free(registration);
}

ze_result_t zeMemFree(ze_context_handle_t hContext, void *ptr)
{
    CONTEXT_CALL(hContext);
    struct sim_region *region = sim_find(ptr);
    if (!region)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    run_free_callback(region->block);
    if (!behaviour.reuse || region->kind != ZE_MEMORY_TYPE_DEVICE || region->imported ||
        region->slice || region->size > LARGEST_REUSED)
        return release(ptr);
    region->unlisted = true;
    export_freed(region->block, true);
    return ZE_RESULT_SUCCESS;
}

/* The ordinary free: it frees a local allocation too, and leaves the importer's fd open. */
ze_result_t zeMemCloseIpcHandle(ze_context_handle_t hContext, const void *ptr)
{
    CONTEXT_CALL(hContext);
    return release(ptr);
}

void memory_destroy(ze_context_handle_t context)
{
    const char *at = NULL;
    for (const struct sim_region *region; (region = sim_next(at));) {
        at = region->base;
        if (region->domain == context)
            (void)release(at);
    }
}

ze_result_t zeMemGetAllocProperties(ze_context_handle_t hContext, const void *ptr,
                                    ze_memory_allocation_properties_t *pMemAllocProperties,
                                    ze_device_handle_t *phDevice)
{
    CONTEXT_CALL(hContext);
    const struct sim_region *region = sim_find(ptr);
    if (!region) /* The free parts of a pool answer too. */
        region = pool_member(ptr);
    struct sim_block_info info;
    pMemAllocProperties->type = ZE_MEMORY_TYPE_UNKNOWN;
    if (!region || !sim_block_info(region->block, &info))
        return ZE_RESULT_SUCCESS;
    pMemAllocProperties->type = (ze_memory_type_t)region->kind;
    pMemAllocProperties->id = region->imported ? UINT32_MAX - region->id : info.serial - 1;
    pMemAllocProperties->pageSize = 64 << 10;
    if (phDevice)
        *phDevice = region->data;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemGetAddressRange(ze_context_handle_t hContext, const void *ptr, void **pBase,
                                 size_t *pSize)
{
    CONTEXT_CALL(hContext);
    const struct sim_region *region = sim_find(ptr);
    if (!region)
        return behaviour.release >= RELEASE_NOT_FOUND ? (ze_result_t)ADDRESS_NOT_FOUND
                                                      : ZE_RESULT_ERROR_UNKNOWN;
    if (pBase)
        *pBase = region->base;
    if (pSize)
        *pSize = region->size;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t set_resident(ze_context_handle_t context, ze_device_handle_t device,
                                const char *ptr, size_t size, bool resident)
{
    struct sim_region *region = sim_find(ptr);
    if (!context_has(context, device) || !region ||
        size > (size_t)(region->base + region->size - ptr) ||
        !device_reaches(device, region->block))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    unsigned bit = 1U << device->ordinal;
    if (!resident && !(region->access & bit))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    region->access = resident ? region->access | bit : region->access & ~bit;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextMakeMemoryResident(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                        void *ptr, size_t size)
{
    CONTEXT_CALL(hContext);
    return set_resident(hContext, hDevice, ptr, size, true);
}

ze_result_t zeContextEvictMemory(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                 void *ptr, size_t size)
{
    CONTEXT_CALL(hContext);
    return set_resident(hContext, hDevice, ptr, size, false);
}
