/* Ordinary, managed and pinned allocations, and what can be asked about any pointer. */
#include "driver.h"

#include <string.h>

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    if (free_bytes)
        *free_bytes = sim_device_free(context->device);
    if (total_bytes)
        *total_bytes = sim_device_total();
    return CU_OK;
}

static int allocate(cu_ptr *ptr, size_t size, enum memory_kind kind)
{
    REQUIRE(ptr, CU_INVALID_VALUE);
    cu_context context = NULL;
    TRY(context_current(&context));
    UNSAFE_IN_CAPTURE();
    struct sim_region *region = NULL;
    TRY(result_of(sim_alloc(kind == MEMORY_LEGACY ? context->device : SIM_HOST, context, size,
                            SIM_PACK, &region)));
    region->kind = (int)kind;
    region->follows_peers = true;
    *ptr = region->base;
    return CU_OK;
}

int cuMemAlloc_v2(cu_ptr *ptr, size_t size)
{
    CU_CALL();
    return allocate(ptr, size, MEMORY_LEGACY);
}

int cuMemAllocManaged(cu_ptr *ptr, size_t size, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags == 1 || flags == 2, CU_INVALID_VALUE);
    return allocate(ptr, size, MEMORY_MANAGED);
}

int cuMemAllocHost_v2(cu_ptr *ptr, size_t size)
{
    CU_CALL();
    return allocate(ptr, size, MEMORY_PINNED);
}

int cuMemHostAlloc(cu_ptr *ptr, size_t size, unsigned flags)
{
    CU_CALL();
    (void)flags;
    return allocate(ptr, size, MEMORY_PINNED);
}

/* Managed memory has no preferred place here. UCX links to this, and does without an answer. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature */
int cuMemRangeGetAttribute(void *value, size_t value_size, int attribute, cu_ptr ptr, size_t size)
{
    CU_CALL();
    (void)value, (void)value_size, (void)attribute, (void)ptr, (void)size;
    return CU_NOT_SUPPORTED;
}

/* The address whose range this thread has just asked for. Any free of it has begun since, and so is
 * still far from destroying anything. */
static _Thread_local const void *range_just_asked;

void memory_begin_free(struct sim_region *region)
{
    long microseconds = sim_setting("DOUBLE_CUDA_FREE_US", 0);
    if (microseconds <= 0)
        return;
    region->unlisted = true;
    sim_sleep((uint64_t)microseconds);
    sim_wake();
}

static void check_no_free_under_way(const void *ptr, const char *function)
{
    const struct sim_region *region = sim_find(ptr);
    if (region && region->unlisted && ptr != range_just_asked)
        sim_violation("%s reads memory that another thread is freeing", function);
    range_just_asked = NULL;
}

/* Waits for the context's work, and holds up its launches meanwhile. */
static int free_after_work(struct sim_region *region)
{
    UNSAFE_IN_CAPTURE();
    const char *base = region->base;
    uint64_t id = region->id;
    sim_drain(region->domain, SIM_DRAIN_STALLING);
    region = sim_find(base);
    REQUIRE(region && region->id == id, CU_INVALID_VALUE);
    memory_begin_free(region);
    sim_free(region);
    return CU_OK;
}

int cuMemFree_v2(cu_ptr ptr)
{
    CU_CALL();
    if (!ptr)
        return CU_OK;
    struct sim_region *region = sim_find(ptr);
    REQUIRE(region && region->base == ptr, CU_INVALID_VALUE);
    if (region->kind == MEMORY_POOL) {
        pool_free(region);
        return CU_OK;
    }
    REQUIRE(!region->imported && (region->kind == MEMORY_LEGACY || region->kind == MEMORY_MANAGED),
            CU_INVALID_VALUE);
    return free_after_work(region);
}

int cuMemFreeHost(void *ptr)
{
    CU_CALL();
    if (!ptr)
        return CU_OK;
    struct sim_region *region = sim_find(ptr);
    REQUIRE(region && region->base == ptr && region->kind == MEMORY_PINNED, CU_INVALID_VALUE);
    return free_after_work(region);
}

int cuMemGetAddressRange_v2(cu_ptr *base, size_t *size, cu_ptr ptr)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    const struct sim_region *region;
    while ((region = sim_find(ptr)) != NULL && region->unlisted)
        sim_wait();
    range_just_asked = ptr;
    REQUIRE(region, CU_NOT_FOUND);
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CU_OK;
}

static int put32(void *value, int number)
{
    memcpy(value, &number, sizeof(number));
    return CU_OK;
}

static int put64(void *value, uint64_t number)
{
    memcpy(value, &number, sizeof(number));
    return CU_OK;
}

/* For VMM the whole reservation, mapped or not. Where there is no range, nothing is written. */
static int range_attribute(void *value, int attribute, const char *ptr,
                           const struct sim_region *region)
{
    char *base = region ? region->base : NULL;
    size_t size = region ? region->size : 0;
    if (!region || region->kind == MEMORY_VMM)
        sim_find_reservation(ptr, &base, &size);
    if (!base)
        return CU_OK;
    return put64(value, attribute == CU_POINTER_RANGE_START ? (uintptr_t)base : size);
}

static int absent_attribute(void *value, int attribute)
{
    switch (attribute) {
    case CU_POINTER_DEVICE_ORDINAL:
        return put32(value, -2);
    case CU_POINTER_MEMORY_TYPE:
    case CU_POINTER_SYNC_MEMOPS:
    case CU_POINTER_IS_MANAGED:
    case CU_POINTER_IS_LEGACY_IPC_CAPABLE:
    case CU_POINTER_MAPPED:
    case CU_POINTER_IS_RDMA_CAPABLE:
    case CU_POINTER_ACCESS_FLAGS:
        return put32(value, 0);
    default:
        REQUIRE(attribute >= CU_POINTER_CONTEXT && attribute <= CU_POINTER_MAPPING_BASE,
                CU_INVALID_VALUE);
        return put64(value, 0);
    }
}

static int device_of(const struct sim_region *region)
{
    if (region->device != SIM_HOST)
        return region->device;
    return region->domain ? ((cu_context)region->domain)->device : 0;
}

static int attribute_of(void *value, int attribute, const char *ptr)
{
    REQUIRE(value, CU_INVALID_VALUE);
    const struct sim_region *region = sim_find(ptr);
    if (attribute == CU_POINTER_RANGE_START || attribute == CU_POINTER_RANGE_SIZE)
        return range_attribute(value, attribute, ptr, region);
    if (!region)
        return absent_attribute(value, attribute);
    bool on_host = region->device == SIM_HOST;
    bool shareable = region->kind == MEMORY_VMM || region->kind == MEMORY_POOL;
    const struct shareable_object *source = shareable ? region->data : NULL;
    cu_context context = NULL;
    switch (attribute) {
    case CU_POINTER_CONTEXT:
        return put64(value, (uintptr_t)region->domain);
    case CU_POINTER_MEMORY_TYPE:
        return put32(value,
                     on_host && region->kind != MEMORY_MANAGED ? CU_MEMORY_HOST : CU_MEMORY_DEVICE);
    case CU_POINTER_DEVICE_POINTER:
        return put64(value, (uintptr_t)ptr);
    case CU_POINTER_HOST_POINTER:
        return put64(value, on_host ? (uintptr_t)ptr : 0);
    case CU_POINTER_SYNC_MEMOPS:
        return put32(value, region->count != 0);
    case CU_POINTER_BUFFER_ID:
        return put64(value, region->id);
    case CU_POINTER_IS_MANAGED:
        return put32(value, region->kind == MEMORY_MANAGED);
    case CU_POINTER_DEVICE_ORDINAL:
        return put32(value, device_of(region));
    case CU_POINTER_IS_LEGACY_IPC_CAPABLE:
        return put32(value, region->kind == MEMORY_LEGACY && !region->imported);
    case CU_POINTER_MAPPED:
        return put32(value, 1);
    case CU_POINTER_ALLOWED_HANDLE_TYPES:
        return put64(value, source ? (uint64_t)source->memory.handle_types : 0);
    case CU_POINTER_IS_RDMA_CAPABLE:
        return put32(value, !on_host);
    case CU_POINTER_ACCESS_FLAGS:
        TRY(context_current(&context));
        return put32(value, sim_can_access(context->device, ptr, 1) ? CU_ACCESS_READ_WRITE : 0);
    case CU_POINTER_MEMPOOL:
        return put64(value, region->kind == MEMORY_POOL ? (uintptr_t)source : 0);
    case CU_POINTER_MAPPING_SIZE:
        return put64(value, (region->size + SIM_GRANULE - 1) / SIM_GRANULE * SIM_GRANULE);
    case CU_POINTER_MAPPING_BASE:
        return put64(value, (uintptr_t)region->base / SIM_GRANULE * SIM_GRANULE);
    default:
        return CU_INVALID_VALUE;
    }
}

int cuPointerGetAttribute(void *value, int attribute, cu_ptr ptr)
{
    CU_CALL();
    check_no_free_under_way(ptr, __func__);
    REQUIRE(sim_find(ptr), CU_INVALID_VALUE);
    return attribute_of(value, attribute, ptr);
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, cu_ptr ptr)
{
    CU_CALL();
    REQUIRE(count > 0 && attributes && values, CU_INVALID_VALUE);
    check_no_free_under_way(ptr, __func__);
    for (unsigned i = 0; i < count; i++)
        TRY(attribute_of(values[i], attributes[i], ptr));
    return CU_OK;
}

int cuPointerSetAttribute(const void *value, int attribute, cu_ptr ptr)
{
    CU_CALL();
    struct sim_region *region = sim_find(ptr);
    REQUIRE(value && region && attribute == CU_POINTER_SYNC_MEMOPS, CU_INVALID_VALUE);
    REQUIRE(region->kind != MEMORY_VMM, CU_NOT_SUPPORTED);
    region->count = *(const unsigned char *)value; /* which has no other use in this double */
    return CU_OK;
}
