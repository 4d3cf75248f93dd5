/* The HIP double's virtual memory management, and the ROCr calls beneath it. */
#include "internal.h"

#include <stdlib.h>

enum {
    LOWEST_ADDRESS = 1 << 16, /* below it, a "pointer" is a descriptor */
};

/* HIP's handle and ROCr's in one. */
struct chunk {
    sim_block_t block;
    struct hip_chunk_properties properties;
    long holds;      /* on HIP's: by the program, and by each hipMemMap */
    long references; /* on ROCr's: by HIP's, and by retains */
    long mappings;
    int fd; /* that it was imported from, until access is set; else -1 */
    bool imported;
};

static int chunk_new(void **handle, sim_block_t block,
                     const struct hip_chunk_properties *properties, int fd)
{
    struct chunk *chunk = malloc(sizeof(*chunk));
    if (!chunk) {
        sim_block_release(block);
        return HIP_OUT_OF_MEMORY;
    }
    *chunk = (struct chunk){block, *properties, 1, 1, 0, fd, fd >= 0};
    *handle = chunk;
    return HIP_OK;
}

static void chunk_settle(struct chunk *chunk)
{
    if (chunk->block && chunk->references == 0 && chunk->mappings == 0) {
        if (chunk->imported)
            sim_count(DOUBLE_CLOSES, 1);
        sim_block_release(chunk->block);
        chunk->block = 0;
    }
    if (!chunk->block && chunk->holds == 0)
        free(chunk);
}

/* Like 6.2 to 6.4, early 7.x never releases ROCr's handle of an import. */
static void chunk_drop(struct chunk *chunk)
{
    if (--chunk->holds == 0 && chunk->references > 0 && (!chunk->imported || is_development()))
        chunk->references--;
    chunk_settle(chunk);
}

static struct sim_region *chunk_at(const void *ptr)
{
    struct sim_region *region = sim_find(ptr);
    return region && region->kind == KIND_CHUNK && region->base == ptr ? region : NULL;
}

int hipMemAddressReserve(void **ptr, size_t size, size_t alignment, void *wanted,
                         unsigned long long flags)
{
    HIP_CALL();
    (void)wanted;
    if (!ptr || flags || !size || size % SIM_GRANULE)
        return answer(HIP_INVALID_VALUE);
    char *base = NULL;
    if (sim_reserve(size, alignment, &base) != SIM_OK)
        return answer(HIP_OUT_OF_MEMORY);
    *ptr = base;
    return answer(HIP_OK);
}

int hipMemAddressFree(void *ptr, size_t size)
{
    HIP_CALL();
    return answer(sim_unreserve(ptr, size) == SIM_OK ? HIP_OK : HIP_UNKNOWN);
}

int hipMemCreate(void **handle, size_t size, const struct hip_chunk_properties *properties,
                 unsigned long long flags)
{
    HIP_CALL();
    if (flags || !size || size % SIM_GRANULE || properties->type != HIP_ALLOCATION_PINNED ||
        properties->location.type != HIP_LOCATION_DEVICE || !is_device(properties->location.id))
        return answer(HIP_INVALID_VALUE);
    sim_block_t block = 0;
    if (sim_block_create(properties->location.id, size, size, &block) != SIM_OK)
        return answer(HIP_OUT_OF_MEMORY);
    return answer(chunk_new(handle, block, properties, -1));
}

int hipMemRelease(void *handle)
{
    HIP_CALL();
    if (!handle)
        return answer(HIP_INVALID_VALUE);
    chunk_drop(handle);
    return answer(HIP_OK);
}

int hipMemRetainAllocationHandle(void **handle, void *ptr)
{
    HIP_CALL();
    struct sim_region *region = sim_find(ptr);
    if (region && region->kind != KIND_CHUNK && !is_development())
        return answer(crash(__func__, "that is not a VMM chunk"));
    if (!region || region->kind != KIND_CHUNK)
        return answer(HIP_INVALID_VALUE);
    /* Despite its name it takes no reference, so that a release would drop somebody else's. */
    struct chunk *chunk = region->data;
    if (is_development())
        chunk->holds++;
    *handle = chunk;
    return answer(HIP_OK);
}

int hipMemGetAllocationPropertiesFromHandle(struct hip_chunk_properties *properties, void *handle)
{
    HIP_CALL();
    *properties = ((struct chunk *)handle)->properties;
    return answer(HIP_OK);
}

int hipMemExportToShareableHandle(void *fd, void *handle, int type, unsigned long long flags)
{
    HIP_CALL();
    const struct chunk *chunk = handle;
    if (flags || !chunk || type != chunk->properties.handle_type)
        return answer(HIP_INVALID_VALUE);
    *(int *)fd = sim_block_export(chunk->block);
    return answer(*(int *)fd < 0 ? HIP_INVALID_VALUE : HIP_OK);
}

int hipMemImportFromShareableHandle(void **handle, void *os_handle, int type)
{
    HIP_CALL();
    if (!handle || !os_handle)
        return answer(HIP_INVALID_VALUE);
    if (!is_development() && (uintptr_t)os_handle < LOWEST_ADDRESS)
        return answer(crash(__func__, "it takes a pointer to the descriptor"));
    int fd = is_development() ? (int)(uintptr_t)os_handle : *(int *)os_handle;

    sim_block_t block = sim_block_of_fd(fd);
    struct sim_block_info info;
    if (!block || !sim_block_info(block, &info) || sim_block_hold(block) != SIM_OK)
        return answer(HIP_INVALID_VALUE);
    sim_count(DOUBLE_OPENS, 1);
    const struct hip_chunk_properties properties = {
        HIP_ALLOCATION_PINNED, type, {HIP_LOCATION_DEVICE, current_device()}, NULL, {0}};
    return answer(chunk_new(handle, block, &properties, fd));
}

/* In releases, mapping is a command in the null stream, and its failure goes unreported. */
int hipMemMap(void *ptr, size_t size, size_t offset, void *handle, unsigned long long flags)
{
    HIP_CALL();
    struct chunk *chunk = handle;
    if (!ptr || !chunk || !size || offset || flags)
        return answer(HIP_INVALID_VALUE);
    int device = chunk->properties.location.id;
    if (!is_development())
        wait_null_stream(device);

    struct sim_block_info info;
    struct sim_region *region = NULL;
    enum sim_status status = sim_block_info(chunk->block, &info) && info.size == size
                                 ? sim_map(device, chunk->block, 0, size, ptr,
                                           chunk->imported ? SIM_IMPORTED : 0, &region)
                                 : SIM_INVALID;
    if (status != SIM_OK && !is_development())
        return answer(HIP_OK);
    if (status != SIM_OK)
        return answer(status == SIM_NO_MEMORY ? HIP_OUT_OF_MEMORY : HIP_INVALID_VALUE);
    region->kind = KIND_CHUNK;
    region->data = chunk;
    region->access = 0;
    chunk->mappings++;
    chunk->holds++;
    return answer(HIP_OK);
}

static bool is_whole_chunks(const char *ptr, size_t size)
{
    size_t covered = 0;
    for (const struct sim_region *region; covered < size && (region = chunk_at(ptr + covered));)
        covered += region->size;
    return size && covered == size;
}

int hipMemUnmap(void *ptr, size_t size)
{
    HIP_CALL();
    if (is_development())
        sim_drain(domain_of(current_device()), SIM_DRAIN_QUIETLY);
    else
        wait_null_stream(current_device());
    if (!is_whole_chunks(ptr, size))
        return answer(HIP_INVALID_VALUE);
    for (char *at = ptr; at < (char *)ptr + size;) {
        struct sim_region *region = chunk_at(at);
        struct chunk *chunk = region->data;
        at += region->size;
        sim_free(region);
        chunk->mappings--;
        chunk_drop(chunk);
    }
    return answer(HIP_OK);
}

/* 7.0 checks the size against the reservation's first chunks, wherever the range starts. */
static bool passes_size_check(const void *ptr, size_t size)
{
    char *base = NULL;
    size_t reserved = 0;
    if (is_development() || !sim_find_reservation(ptr, &base, &reserved))
        return true;
    size_t sum = 0;
    for (const struct sim_region *region = chunk_at(base) ? chunk_at(base) : sim_next(base);
         region && region->base < base + reserved && sum < size; region = sim_next(region->base))
        sum += region->size;
    return sum == size;
}

static bool set_access(struct sim_region *region, const struct hip_access *access)
{
    struct chunk *chunk = region->data;
    struct sim_block_info info;
    int device = access->location.id;
    if (access->location.type != HIP_LOCATION_DEVICE || !is_device(device) ||
        !sim_block_info(chunk->block, &info))
        return false;
    if (access->flags == HIP_ACCESS_NONE) {
        region->access &= ~(1U << device);
        return true;
    }
    /* From 7.14 the import is finished only here. */
    if (is_development() && chunk->fd >= 0 && sim_block_of_fd(chunk->fd) != chunk->block)
        return false;
    chunk->fd = -1;
    if (!sim_has_path(sim_device_physical(device), info.physical))
        return false;
    region->access |= 1U << device;
    return true;
}

int hipMemSetAccess(void *ptr, size_t size, const struct hip_access *access, size_t count)
{
    HIP_CALL();
    if (!count || !is_whole_chunks(ptr, size) || !passes_size_check(ptr, size))
        return answer(HIP_INVALID_VALUE);
    for (char *at = ptr; at < (char *)ptr + size; at += chunk_at(at)->size)
        for (size_t i = 0; i < count; i++)
            if (!set_access(chunk_at(at), &access[i]))
                return answer(HIP_INVALID_VALUE);
    return answer(HIP_OK);
}

int hipMemGetAccess(unsigned long long *flags, const struct hip_location *location, void *ptr)
{
    HIP_CALL();
    const struct sim_region *region = sim_find(ptr);
    if (!region || (region->kind != KIND_CHUNK && region->kind != KIND_HEAP) ||
        !is_device(location->id))
        return answer(HIP_INVALID_VALUE);
    *flags = region->access >> location->id & 1 ? HIP_ACCESS_READ_WRITE : HIP_ACCESS_NONE;
    return answer(HIP_OK);
}

/* ROCr knows a chunk only by its first byte, counts properly, and has no handle types. */
int hsa_amd_vmem_retain_alloc_handle(uint64_t *handle, void *ptr)
{
    SIM_CALL();
    const struct sim_region *region = chunk_at(ptr);
    if (!region)
        return ROCR_INVALID_ALLOCATION;
    ((struct chunk *)region->data)->references++;
    *handle = (uintptr_t)region->data;
    return 0;
}

int hsa_amd_vmem_export_shareable_handle(int *fd, uint64_t handle, uint64_t flags)
{
    SIM_CALL();
    (void)flags;
    *fd = sim_block_export(((struct chunk *)(uintptr_t)handle)->block);
    return *fd < 0 ? ROCR_OUT_OF_RESOURCES : 0;
}

int hsa_amd_vmem_handle_release(uint64_t handle)
{
    SIM_CALL();
    struct chunk *chunk = (struct chunk *)(uintptr_t)handle;
    if (chunk->references == 0)
        return ROCR_INVALID_ALLOCATION;
    chunk->references--;
    chunk_settle(chunk);
    return 0;
}

int hsa_amd_vmem_unmap(void *ptr, size_t size)
{
    SIM_CALL();
    struct sim_region *region = chunk_at(ptr);
    if (!region || region->size != size)
        return ROCR_INVALID_ALLOCATION;
    struct chunk *chunk = region->data;
    sim_free(region);
    chunk->mappings--;
    chunk_settle(chunk);
    return 0;
}

int hsa_amd_vmem_address_free(void *ptr, size_t size)
{
    SIM_CALL();
    return sim_unreserve(ptr, size) == SIM_OK ? 0 : crash(__func__, "that is no empty reservation");
}
