/* Stream-ordered pools. A pool is one block as large as its device, which is charged for as much of
 * it as has been used; each pointer takes whole granules of it. */
#include "driver.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

struct cu_pool {
    struct shareable_object head;
    struct cu_pool *next;
    char *base;
    size_t size, charged;
    unsigned access;
    long handles, pointers;
    int fd; /* an imported pool keeps a copy */
    bool exported;
};

/* The driver leaves the rest of the 64 bytes unwritten. */
struct pointer_data {
    uint64_t magic;
    sim_block_t block;
    uint64_t offset, size, zero[2];
};
static const uint64_t POINTER_MAGIC = 0x6c6f6f70;

static cu_pool default_pools[SIM_MAX_DEVICES];
static cu_pool pools;

static int hand_out(struct shareable *memory, cu_pool *pool)
{
    struct sim_block_info info;
    char *base = NULL;
    cu_pool made = NULL;
    if (sim_block_info(memory->block, &info) && sim_reserve(info.size, 0, &base) == SIM_OK) {
        made = object_create(OBJECT_POOL, sizeof(*made));
        if (!made)
            sim_unreserve(base, info.size);
    }
    if (!made) {
        shareable_release(memory);
        return CU_OUT_OF_MEMORY;
    }
    made->head.memory = *memory;
    made->base = base;
    made->size = info.size;
    made->fd = -1;
    made->handles = 1;
    int device = sim_device_ordinal(memory->physical);
    made->access = device >= 0 ? 1U << device : 0;
    LL_PREPEND(pools, made);
    *pool = made;
    return CU_OK;
}

static int create(cu_pool *pool, int handle_types, struct cu_location location)
{
    struct shareable memory;
    TRY(shareable_create(&memory, MEMORY_POOL, handle_types, location,
                         sim_device_total() / SIM_GRANULE * SIM_GRANULE, 0));
    return hand_out(&memory, pool);
}

static int check_pool(cu_pool pool)
{
    return object_is(pool, OBJECT_POOL) && pool->handles > 0 ? CU_OK : CU_INVALID_VALUE;
}

static int default_pool(cu_pool *pool, int device)
{
    TRY(check_device(device));
    if (!default_pools[device])
        TRY(create(&default_pools[device], 0, (struct cu_location){CU_LOCATION_DEVICE, device}));
    *pool = default_pools[device];
    return CU_OK;
}

int cuDeviceGetDefaultMemPool(cu_pool *pool, int device)
{
    CU_CALL();
    REQUIRE(pool, CU_INVALID_VALUE);
    return default_pool(pool, device);
}

int cuMemPoolCreate(cu_pool *pool, const struct cu_pool_properties *properties)
{
    CU_CALL();
    REQUIRE(pool && properties && properties->type == CU_ALLOCATION_PINNED, CU_INVALID_VALUE);
    return create(pool, properties->handle_types, properties->location);
}

/* An owner's destroyed pool lasts until its last pointer is freed. One that can be shared never
 * shrinks. */
static void settle(cu_pool pool)
{
    if (pool->pointers > 0)
        return;
    struct shareable *memory = &pool->head.memory;
    if (pool->handles == 0) {
        if (pool->fd >= 0)
            close(pool->fd);
        LL_DELETE(pools, pool);
        sim_unreserve(pool->base, pool->size);
        shareable_release(memory);
        object_destroy(&pool->head.object);
    } else if (!memory->imported && memory->handle_types == 0) {
        pool->charged = 0;
        sim_block_charge(memory->block, 0);
    }
}

int cuMemPoolDestroy(cu_pool pool)
{
    CU_CALL();
    TRY(check_pool(pool));
    int device = pool->head.memory.device;
    REQUIRE(device == SIM_HOST || pool != default_pools[device], CU_INVALID_VALUE);
    bool last_of_import = pool->head.memory.imported && pool->handles == 1;
    REQUIRE(!last_of_import || pool->pointers == 0, CU_INVALID_VALUE);
    pool->handles--;
    settle(pool);
    return CU_OK;
}

int cuMemPoolSetAccess(cu_pool pool, const struct cu_access *list, size_t count)
{
    CU_CALL();
    TRY(check_pool(pool));
    unsigned access = pool->access;
    TRY(shareable_access(&pool->head.memory, list, count, &access));
    int home = sim_device_ordinal(pool->head.memory.physical);
    REQUIRE(home < 0 || access >> home & 1, CU_INVALID_DEVICE);
    pool->access = access;
    for (size_t offset = 0; offset < pool->size; offset += SIM_GRANULE) {
        struct sim_region *region = sim_find(pool->base + offset);
        if (region)
            region->access = access;
    }
    return CU_OK;
}

int cuMemPoolGetAccess(int *flags, cu_pool pool, const struct cu_location *location)
{
    CU_CALL();
    TRY(check_pool(pool));
    REQUIRE(flags && location && location->type == CU_LOCATION_DEVICE, CU_INVALID_VALUE);
    TRY(check_device(location->id));
    *flags = pool->access >> location->id & 1 ? CU_ACCESS_READ_WRITE : 0;
    return CU_OK;
}

static int map_pointer(cu_pool pool, size_t offset, size_t size, cu_ptr *ptr)
{
    const struct shareable *memory = &pool->head.memory;
    struct sim_region *region = NULL;
    TRY(result_of(sim_map(memory->device, memory->block, offset, size, pool->base + offset,
                          memory->imported ? SIM_IMPORTED : 0, &region)));
    region->kind = MEMORY_POOL;
    region->data = pool;
    region->access = pool->access;
    pool->pointers++;
    *ptr = region->base;
    return CU_OK;
}

static int allocate(cu_ptr *ptr, size_t size, cu_pool pool)
{
    REQUIRE(ptr && size > 0 && !pool->head.memory.imported, CU_INVALID_VALUE);
    size_t start = 0;
    size_t end = 0;
    for (; end - start < size; end += SIM_GRANULE) {
        REQUIRE(end < pool->size, CU_OUT_OF_MEMORY);
        if (sim_find(pool->base + end))
            start = end + SIM_GRANULE;
    }
    if (end > pool->charged) {
        TRY(result_of(sim_block_charge(pool->head.memory.block, end)));
        pool->charged = end;
    }
    return map_pointer(pool, start, size, ptr);
}

/* Allocations inside a graph are not modelled. */
static int stream_outside_capture(cu_stream handle, struct sim_stream **stream)
{
    TRY(stream_use(handle, stream));
    return sim_capture_state(*stream) == SIM_CAPTURE_NONE ? CU_OK : CU_NOT_SUPPORTED;
}

int cuMemAllocAsync(cu_ptr *ptr, size_t size, cu_stream stream)
{
    CU_CALL();
    struct sim_stream *queue = NULL;
    TRY(stream_outside_capture(stream, &queue));
    cu_pool pool = NULL;
    TRY(default_pool(&pool, sim_stream_device(queue)));
    return allocate(ptr, size, pool);
}

int cuMemAllocFromPoolAsync(cu_ptr *ptr, size_t size, cu_pool pool, cu_stream stream)
{
    CU_CALL();
    struct sim_stream *queue = NULL;
    TRY(stream_outside_capture(stream, &queue));
    TRY(check_pool(pool));
    return allocate(ptr, size, pool);
}

void pool_free(struct sim_region *region)
{
    cu_pool pool = region->data;
    sim_count(DOUBLE_CLOSES, region->imported);
    sim_free(region);
    pool->pointers--;
    settle(pool);
}

static void free_in_turn(const struct sim_work *work)
{
    sim_lock();
    struct sim_region *region = sim_find(work->argument);
    if (region && region->id == work->value)
        pool_free(region);
    sim_unlock();
}

int cuMemFreeAsync(cu_ptr ptr, cu_stream stream)
{
    CU_CALL();
    struct sim_stream *queue = NULL;
    TRY(stream_outside_capture(stream, &queue));
    bool idle = sim_mark_reached(sim_stream_mark(queue));
    struct sim_region *region = sim_find(ptr);
    REQUIRE(region && region->base == ptr && region->kind == MEMORY_POOL, CU_INVALID_VALUE);
    if (idle) {
        pool_free(region);
        return CU_OK;
    }
    struct sim_work work = {
        .kind = SIM_WORK_CALL, .call = free_in_turn, .argument = ptr, .value = region->id};
    return result_of(sim_submit(queue, &work));
}

int cuMemPoolExportToShareableHandle(void *shareable, cu_pool pool, int type, uint64_t flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_INVALID_VALUE);
    TRY(check_pool(pool));
    TRY(shareable_export(&pool->head.memory, type, shareable));
    if (type == CU_HANDLE_FD)
        (void)fcntl(*(int *)shareable, F_SETFD, 0); /* unlike a VMM fd, it survives an exec */
    pool->exported = true;
    return CU_OK;
}

int cuMemPoolImportFromShareableHandle(cu_pool *pool, void *shareable, int type, uint64_t flags)
{
    CU_CALL();
    REQUIRE(pool && flags == 0, CU_INVALID_VALUE);
    struct shareable memory;
    TRY(shareable_import(&memory, MEMORY_POOL, type, shareable));
    for (cu_pool known = pools; known; known = known->next) {
        if (known->head.memory.block == memory.block && known->handles > 0) {
            known->handles++;
            shareable_release(&memory);
            *pool = known;
            return CU_OK;
        }
    }
    TRY(hand_out(&memory, pool));
    if (type == CU_HANDLE_FD)
        (*pool)->fd = fcntl((int)(intptr_t)shareable, F_DUPFD, 0); /* not close-on-exec */
    return CU_OK;
}

int cuMemPoolExportPointer(cu_handle *data, cu_ptr ptr)
{
    CU_CALL();
    const struct sim_region *region = sim_find(ptr);
    REQUIRE(data && region && region->base == ptr && region->kind == MEMORY_POOL &&
                ((cu_pool)region->data)->exported,
            CU_INVALID_VALUE);
    struct pointer_data made = {.magic = POINTER_MAGIC,
                                .block = region->block,
                                .offset = region->offset,
                                .size = region->size};
    memcpy(data, &made, sizeof(made));
    return CU_OK;
}

/* There is no count: the import of an address that is imported already is that one, with
 * its old size. */
int cuMemPoolImportPointer(cu_ptr *ptr, cu_pool pool, cu_handle *data)
{
    CU_CALL();
    TRY(check_pool(pool));
    REQUIRE(ptr && data && pool->head.memory.imported, CU_INVALID_VALUE);
    struct pointer_data given;
    memcpy(&given, data, sizeof(given));
    REQUIRE(given.magic == POINTER_MAGIC && given.block == pool->head.memory.block &&
                given.offset < pool->size && given.size <= pool->size - given.offset,
            CU_INVALID_VALUE);
    char *base = pool->base + given.offset;
    const struct sim_region *known = sim_find(base);
    if (known && known->base == base) {
        *ptr = base;
    } else {
        for (size_t offset = 0; offset < given.size; offset += SIM_GRANULE) {
            struct sim_region *in_the_way = sim_find(base + offset);
            if (in_the_way)
                pool_free(in_the_way);
        }
        TRY(map_pointer(pool, given.offset, given.size, ptr));
    }
    sim_count(DOUBLE_OPENS, 1);
    return CU_OK;
}
