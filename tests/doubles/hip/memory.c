/* The HIP double's allocators, pools included, and what it says about a pointer. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

enum {
    PAGE = 4096,
    MAX_POOLS = 64,
};

static struct pool {
    int device;
    int handle_types;
} pools[MAX_POOLS], default_pools[SIM_MAX_DEVICES];
static int pool_count;
static bool any_cached[SIM_MAX_DEVICES];

static struct object *object_of(const struct sim_region *region)
{
    return region->kind == KIND_CHUNK ? NULL : region->data;
}

size_t size_of(const struct sim_region *region)
{
    return object_of(region) ? object_of(region)->size : region->size;
}

void region_free(struct sim_region *region)
{
    struct object *object = object_of(region);
    if (object && object->on_free) {
        rocr_free_callback callback = object->on_free;
        object->on_free = NULL;
        object->cached = false;
        region->unlisted = true;
        sim_unlock();
        callback(region->base, object->on_free_arg);
        sim_lock();
    }
    if (region->kind == KIND_IMPORT) {
        region->base -= region->offset;
        region->size += region->offset;
    }
    free(region->data);
    sim_free(region);
}

static int allocate(void **ptr, size_t size, int device, enum kind kind, struct pool *pool)
{
    if (!ptr)
        return HIP_INVALID_VALUE;
    *ptr = NULL;
    if (size == 0)
        return HIP_OK;
    struct object *object = calloc(1, sizeof(*object));
    struct sim_region *region = NULL;
    if (!object || size > sim_device_total() ||
        sim_alloc(device, device == SIM_HOST ? NULL : domain_of(device),
                  (size + PAGE - 1) / PAGE * PAGE, kind == KIND_DEVICE ? SIM_PACK : 0,
                  &region) != SIM_OK) {
        free(object);
        return HIP_OUT_OF_MEMORY;
    }
    *object = (struct object){.size = size, .pool = pool};
    region->data = object;
    region->kind = (int)kind;
    region->follows_peers = true;
    *ptr = region->base;
    return HIP_OK;
}

int hipMalloc(void **ptr, size_t size)
{
    HIP_CALL();
    if (sim_capture_unsafe_call())
        return answer(HIP_CAPTURE_UNSUPPORTED);
    return answer(allocate(ptr, size, current_device(), KIND_DEVICE, NULL));
}

int hipHostMalloc(void **ptr, size_t size, unsigned flags)
{
    HIP_CALL();
    (void)flags;
    return answer(allocate(ptr, size, SIM_HOST, KIND_PINNED, NULL));
}

int hipMallocManaged(void **ptr, size_t size, unsigned flags)
{
    HIP_CALL();
    (void)flags;
    return answer(allocate(ptr, size, SIM_HOST, KIND_MANAGED, NULL));
}

struct sim_region *listed_at(const void *ptr)
{
    struct sim_region *region = sim_find(ptr);
    return region && !region->unlisted &&
                   (size_t)((const char *)ptr - region->base) < size_of(region)
               ? region
               : NULL;
}

static struct sim_region *own_allocation(const void *ptr)
{
    struct sim_region *region = listed_at(ptr);
    return region && region->base == ptr ? region : NULL;
}

static int free_after_work(void *ptr)
{
    if (!ptr)
        return HIP_OK;
    struct sim_region *region = own_allocation(ptr);
    if (region) {
        sim_drain(domain_of(region->device == SIM_HOST ? current_device() : region->device),
                  SIM_DRAIN_QUIETLY);
        region = own_allocation(ptr);
    }
    if (!region)
        return HIP_INVALID_VALUE;
    /* A chunk is only forgotten, and stays mapped in ROCr. */
    region->unlisted = true;
    if (region->kind == KIND_IMPORT)
        import_release(region);
    else if (region->kind != KIND_CHUNK)
        region_free(region);
    return HIP_OK;
}

int hipFree(void *ptr)
{
    HIP_CALL();
    return answer(sim_capture_unsafe_call() ? HIP_CAPTURE_UNSUPPORTED : free_after_work(ptr));
}

int hipHostFree(void *ptr)
{
    HIP_CALL();
    return answer(free_after_work(ptr));
}

int hipHostRegister(void *ptr, size_t size, unsigned flags)
{
    HIP_CALL();
    (void)flags;
    if (sim_capture_unsafe_call())
        return answer(HIP_CAPTURE_UNSUPPORTED);
    enum sim_status status = sim_register(domain_of(current_device()), ptr, size);
    return answer(status == SIM_OK ? HIP_OK : HIP_INVALID_VALUE);
}

int hipHostUnregister(void *ptr)
{
    HIP_CALL();
    if (sim_capture_unsafe_call())
        return answer(HIP_CAPTURE_UNSUPPORTED);
    return answer(sim_unregister(ptr, SIM_DRAIN_QUIETLY) ? HIP_OK : HIP_NOT_REGISTERED);
}

int hipMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    HIP_CALL();
    *free_bytes = sim_device_free(current_device());
    *total_bytes = sim_device_total();
    return answer(HIP_OK);
}

/* ---- Pools. A freed block stays mapped, and keeps its id when it is handed out again ---- */

int hipMemPoolCreate(void **pool, const struct hip_pool_properties *properties)
{
    HIP_CALL();
    if (properties->type != HIP_ALLOCATION_PINNED || !is_device(properties->location.id))
        return answer(HIP_INVALID_VALUE);
    if (pool_count == MAX_POOLS)
        return answer(HIP_OUT_OF_MEMORY);
    pools[pool_count] = (struct pool){properties->location.id, properties->handle_types};
    *pool = &pools[pool_count++];
    return answer(HIP_OK);
}

static int pool_allocate(void **ptr, size_t size, struct pool *pool)
{
    for (struct sim_region *region = sim_next(NULL); region; region = sim_next(region->base)) {
        struct object *object = object_of(region);
        if (object && object->cached && object->pool == pool && object->size == size) {
            object->cached = false;
            *ptr = region->base;
            return HIP_OK;
        }
    }
    return allocate(ptr, size, pool->device, pool->handle_types ? KIND_DEVICE : KIND_HEAP, pool);
}

int hipMallocFromPoolAsync(void **ptr, size_t size, void *pool, void *stream)
{
    HIP_CALL();
    return answer(stream_of(stream) ? pool_allocate(ptr, size, pool) : HIP_INVALID_HANDLE);
}

int hipMallocAsync(void **ptr, size_t size, void *stream)
{
    HIP_CALL();
    if (!stream_of(stream))
        return answer(HIP_INVALID_HANDLE);
    int device = sim_stream_device(stream_of(stream));
    default_pools[device].device = device;
    return answer(pool_allocate(ptr, size, &default_pools[device]));
}

/* Waiting here stands in for the event by which the real pool knows that a block is free. */
int hipFreeAsync(void *ptr, void *stream)
{
    HIP_CALL();
    if (!stream_of(stream))
        return answer(HIP_INVALID_HANDLE);
    sim_mark_wait(sim_stream_mark(stream_of(stream)));
    struct sim_region *region = own_allocation(ptr);
    if (!region || !object_of(region) || !object_of(region)->pool)
        return answer(free_after_work(ptr));
    object_of(region)->cached = true;
    any_cached[region->device] = true;
    return answer(HIP_OK);
}

void pools_trim(int device)
{
    if (!any_cached[device])
        return;
    any_cached[device] = false;
    const void *at = NULL;
    for (struct sim_region *region = sim_next(at); region; region = sim_next(at)) {
        at = region->base;
        if (region->device == device && object_of(region) && object_of(region)->cached)
            region_free(region);
    }
}

/* ---- Queries ---- */

static int memory_type(const struct sim_region *region)
{
    if (region->kind == KIND_MANAGED)
        return 3;
    return region->device == SIM_HOST ? 1 : 2;
}

int hipPointerGetAttributes(struct hip_pointer_info *info, const void *ptr)
{
    HIP_CALL();
    if (!info || !ptr)
        return answer(HIP_INVALID_VALUE);
    const struct sim_region *region = listed_at(ptr);
    if (!region) {
        *info = (struct hip_pointer_info){.device = -2};
        return answer(HIP_OK);
    }
    bool host = region->device == SIM_HOST;
    *info = (struct hip_pointer_info){
        .type = memory_type(region),
        .device = host ? 0 : region->device,
        .device_pointer = (void *)ptr,
        .host_pointer = host ? (void *)ptr : NULL,
        .managed = region->kind == KIND_MANAGED,
    };
    return answer(HIP_OK);
}

/* Writes 4 bytes, where CUDA writes 8. */
static int read_attribute(void *value, int attribute, const void *ptr)
{
    const struct sim_region *region = listed_at(ptr);
    uint32_t word = 0;
    if (attribute == HIP_ATTRIBUTE_BUFFER_ID)
        word = region ? (uint32_t)region->id : 0;
    else if (attribute == HIP_ATTRIBUTE_RANGE_SIZE)
        word = region ? (uint32_t)size_of(region) : 0;
    else if (attribute == HIP_ATTRIBUTE_DEVICE)
        word = (uint32_t)(region ? region->device : -2);
    else
        return HIP_NOT_SUPPORTED;
    memcpy(value, &word, sizeof(word));
    return region ? HIP_OK : HIP_INVALID_VALUE;
}

int hipPointerGetAttribute(void *value, int attribute, void *ptr)
{
    HIP_CALL();
    return answer(value && ptr ? read_attribute(value, attribute, ptr) : HIP_INVALID_VALUE);
}

int hipDrvPointerGetAttributes(unsigned count, int *attributes, void **values, void *ptr)
{
    HIP_CALL();
    if (!count || !ptr)
        return answer(HIP_INVALID_VALUE);
    for (unsigned i = 0; i < count; i++)
        (void)read_attribute(values[i], attributes[i], ptr);
    return answer(HIP_OK);
}

int hipMemGetAddressRange(void **base, size_t *size, void *ptr)
{
    HIP_CALL();
    const struct sim_region *region = listed_at(ptr);
    if (!region)
        return answer(HIP_NOT_FOUND);
    if ((!base || !size) && !is_development())
        return answer(crash(__func__, "an output is NULL"));
    if (base)
        *base = region->base;
    if (size)
        *size = size_of(region);
    return answer(HIP_OK);
}
