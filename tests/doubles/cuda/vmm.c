/* Virtual memory management: allocations, reservations, and mapping one into the other. None of it
 * needs a context or waits for the device. */
#include "driver.h"

struct cu_allocation {
    struct shareable_object head;
    size_t size;
    long handles, mappings;
};

int cuMemGetAllocationGranularity(size_t *granularity,
                                  const struct cu_allocation_properties *properties, int option)
{
    CU_CALL();
    REQUIRE(granularity && properties && (option == 0 || option == 1), CU_INVALID_VALUE);
    *granularity = SIM_GRANULE;
    return CU_OK;
}

static int hand_out(struct shareable *memory, cu_allocation *allocation)
{
    struct sim_block_info info;
    cu_allocation made = sim_block_info(memory->block, &info)
                             ? object_create(OBJECT_ALLOCATION, sizeof(*made))
                             : NULL;
    if (!made) {
        shareable_release(memory);
        return CU_OUT_OF_MEMORY;
    }
    made->head.memory = *memory;
    made->size = info.size;
    made->handles = 1;
    *allocation = made;
    return CU_OK;
}

static void destroy_if_unused(cu_allocation allocation)
{
    if (allocation->handles > 0 || allocation->mappings > 0)
        return;
    shareable_release(&allocation->head.memory);
    object_destroy(&allocation->head.object);
}

static int check_handle(cu_allocation allocation)
{
    return object_is(allocation, OBJECT_ALLOCATION) && allocation->handles > 0 ? CU_OK
                                                                               : CU_INVALID_VALUE;
}

int cuMemCreate(cu_allocation *allocation, size_t size,
                const struct cu_allocation_properties *properties, uint64_t flags)
{
    CU_CALL();
    REQUIRE(allocation && properties && properties->type == CU_ALLOCATION_PINNED && flags == 0,
            CU_INVALID_VALUE);
    struct shareable memory;
    TRY(shareable_create(&memory, MEMORY_VMM, properties->handle_types, properties->location, size,
                         size));
    return hand_out(&memory, allocation);
}

int cuMemRelease(cu_allocation allocation)
{
    CU_CALL();
    TRY(check_handle(allocation));
    allocation->handles--;
    destroy_if_unused(allocation);
    return CU_OK;
}

static struct sim_region *chunk_at(const void *ptr)
{
    struct sim_region *region = sim_find(ptr);
    return region && region->kind == MEMORY_VMM ? region : NULL;
}

int cuMemRetainAllocationHandle(cu_allocation *allocation, void *ptr)
{
    CU_CALL();
    const struct sim_region *chunk = chunk_at(ptr);
    REQUIRE(allocation && chunk, CU_INVALID_VALUE);
    *allocation = chunk->data;
    (*allocation)->handles++;
    return CU_OK;
}

int cuMemGetAllocationPropertiesFromHandle(struct cu_allocation_properties *properties,
                                           cu_allocation allocation)
{
    enum {
        LOCATION_HOST_NUMA = 3
    };
    CU_CALL();
    REQUIRE(properties, CU_INVALID_VALUE);
    TRY(check_handle(allocation));
    const struct shareable *memory = &allocation->head.memory;
    *properties = (struct cu_allocation_properties){
        .type = CU_ALLOCATION_PINNED,
        .handle_types = memory->handle_types,
        .location = memory->device == SIM_HOST
                        ? (struct cu_location){LOCATION_HOST_NUMA, 0}
                        : (struct cu_location){CU_LOCATION_DEVICE, memory->device}};
    return CU_OK;
}

int cuMemExportToShareableHandle(void *shareable, cu_allocation allocation, int type,
                                 uint64_t flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_INVALID_VALUE);
    TRY(check_handle(allocation));
    return shareable_export(&allocation->head.memory, type, shareable);
}

int cuMemImportFromShareableHandle(cu_allocation *allocation, void *shareable, int type)
{
    CU_CALL();
    REQUIRE(allocation, CU_INVALID_VALUE);
    struct shareable memory;
    TRY(shareable_import(&memory, MEMORY_VMM, type, shareable));
    return hand_out(&memory, allocation);
}

int cuMemAddressReserve(cu_ptr *ptr, size_t size, size_t alignment, cu_ptr hint, uint64_t flags)
{
    CU_CALL();
    (void)hint;
    REQUIRE(ptr && flags == 0, CU_INVALID_VALUE);
    return result_of(sim_reserve(size, alignment, ptr));
}

int cuMemAddressFree(cu_ptr ptr, size_t size)
{
    CU_CALL();
    return result_of(sim_unreserve(ptr, size));
}

int cuMemMap(cu_ptr ptr, size_t size, size_t offset, cu_allocation allocation, uint64_t flags)
{
    CU_CALL();
    REQUIRE(ptr && size > 0 && size % SIM_GRANULE == 0 && flags == 0, CU_INVALID_VALUE);
    TRY(check_handle(allocation));
    REQUIRE(offset == 0 && size == allocation->size, CU_NOT_SUPPORTED);
    const struct shareable *memory = &allocation->head.memory;
    struct sim_region *chunk = NULL;
    TRY(result_of(sim_map(memory->device, memory->block, 0, size, ptr,
                          memory->imported ? SIM_IMPORTED : 0, &chunk)));
    chunk->kind = MEMORY_VMM;
    chunk->data = allocation;
    chunk->access = 0;
    allocation->mappings++;
    sim_count(DOUBLE_OPENS, memory->imported);
    return CU_OK;
}

static int check_whole_chunks(const char *ptr, size_t size)
{
    REQUIRE(size > 0, CU_INVALID_VALUE);
    for (size_t done = 0; done < size;) {
        const struct sim_region *chunk = chunk_at(ptr + done);
        REQUIRE(chunk && chunk->base == ptr + done && chunk->size <= size - done, CU_INVALID_VALUE);
        done += chunk->size;
    }
    return CU_OK;
}

int cuMemUnmap(cu_ptr ptr, size_t size)
{
    CU_CALL();
    TRY(check_whole_chunks(ptr, size));
    for (size_t done = 0; done < size;) {
        struct sim_region *chunk = sim_find(ptr + done);
        memory_begin_free(chunk);
        cu_allocation allocation = chunk->data;
        done += chunk->size;
        sim_count(DOUBLE_CLOSES, chunk->imported);
        sim_free(chunk);
        allocation->mappings--;
        destroy_if_unused(allocation);
    }
    return CU_OK;
}

int cuMemSetAccess(cu_ptr ptr, size_t size, const struct cu_access *list, size_t count)
{
    CU_CALL();
    TRY(check_whole_chunks(ptr, size));
    for (size_t done = 0; done < size;) {
        struct sim_region *chunk = sim_find(ptr + done);
        cu_allocation allocation = chunk->data;
        TRY(shareable_access(&allocation->head.memory, list, count, &chunk->access));
        done += chunk->size;
    }
    return CU_OK;
}

int cuMemGetAccess(uint64_t *flags, const struct cu_location *location, cu_ptr ptr)
{
    CU_CALL();
    REQUIRE(flags && location && location->type == CU_LOCATION_DEVICE && chunk_at(ptr),
            CU_INVALID_VALUE);
    TRY(check_device(location->id));
    *flags = sim_can_access(location->id, ptr, 1) ? CU_ACCESS_READ_WRITE : 0;
    return CU_OK;
}
