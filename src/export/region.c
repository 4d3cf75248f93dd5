/* Registering and deregistering: the caller's word stands in for a monitor. */
#include "export/region.h"

#include "base/fork.h"
#include "export/internal.h"

#include <stdlib.h>

struct region *_Atomic region_blocks[REGION_LIMIT / REGION_BLOCK_SIZE];

/* Guarded by exports.lock. A child goes on counting, so no inherited handle is valid in it. */
static struct {
    struct region *unused;
    uint32_t block_count;
    _Atomic uint64_t last_serial;
    uint64_t last_inherited;
} regions;

static void regions_after_fork(void)
{
    fork_abandon(region_blocks, regions.block_count * sizeof(*region_blocks));
    regions.unused = NULL;
    regions.block_count = 0;
    regions.last_inherited = regions.last_serial;
}
FORK_CALLS(regions_after_fork);

static ipccache_status_t regions_add_block(void)
{
    if (regions.block_count == REGION_LIMIT / REGION_BLOCK_SIZE)
        return error_set(IPCCACHE_ERR_NO_RESOURCES,
                         "the limit of %d regions in a process is reached; deregister some",
                         REGION_LIMIT);
    struct region *block =
        aligned_alloc(alignof(struct region), REGION_BLOCK_SIZE * sizeof(*block));
    if (!block)
        return error_no_memory();
    for (uint32_t i = REGION_BLOCK_SIZE; i-- > 0;) {
        block[i] = (struct region){.index = regions.block_count * REGION_BLOCK_SIZE + i};
        LL_PREPEND(regions.unused, &block[i]);
    }
    region_blocks[regions.block_count++] = block;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t region_grant(struct export *export, const struct export_request *request)
{
    struct region *region = request->result;
    export_add_registration(export);
    region->start = (uintptr_t)request->ptr;
    region->size = request->size;
    region->tag_at = &export->tag;
    region->tag = export->tag;
    region->descriptor = export->descriptor;
    region->descriptor.head.offset = region->start - export->base;
    region->inside = descriptor_inside(&export->descriptor);
    region->handle = ++regions.last_serial << REGION_INDEX_BITS | region->index;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t region_register(ipccache_region_t **handle, const void *ptr, size_t size)
{
    /* Taken first, so that no export is made for a region that then cannot be. */
    exports_lock();
    ipccache_status_t status = regions.unused ? IPCCACHE_SUCCESS : regions_add_block();
    struct region *region = regions.unused;
    if (region)
        LL_DELETE(regions.unused, region);
    exports_unlock();
    if (!region)
        return status;

    status = export_obtain(&(struct export_request){
        .ptr = ptr, .size = size, .registered = true, .grant = region_grant, .result = region});
    if (status == IPCCACHE_SUCCESS) {
        *handle = (ipccache_region_t *)region->handle;
        return status;
    }
    exports_lock();
    LL_PREPEND(regions.unused, region);
    exports_unlock();
    return status;
}

static ipccache_status_t region_explain_handle(const ipccache_region_t *handle)
{
    uint64_t serial = (uintptr_t)handle >> REGION_INDEX_BITS;
    if (!handle)
        return error_set(IPCCACHE_ERR_INVALID, "region is NULL");
    if (serial == 0 || serial > regions.last_serial)
        return error_set(IPCCACHE_ERR_INVALID, "%p is not a region from ipccache_register",
                         (const void *)handle);
    if (serial <= regions.last_inherited)
        return error_set(IPCCACHE_ERR_INVALID, "the region was inherited over a fork, and stays "
                                               "the parent's; register the memory again here");
    return error_set(IPCCACHE_ERR_INVALID, "the region has been deregistered");
}

ipccache_status_t region_explain(const ipccache_region_t *handle, const void *ptr, size_t size)
{
    const struct region *region = region_find(handle);
    if (!region)
        return region_explain_handle(handle);
    if (!descriptor_range_fits((uintptr_t)ptr - region->start, size, region->size))
        return error_set(IPCCACHE_ERR_INVALID,
                         "%zu bytes at %p are not inside the region, which has %zu bytes at %p",
                         size, ptr, region->size, (void *)region->start);
    return error_set(IPCCACHE_ERR_STALE,
                     "the region's memory has been revoked or freed; deregister the region, and "
                     "register the memory again if it is still there");
}

ipccache_status_t region_deregister(const ipccache_region_t *handle)
{
    exports_lock();
    struct region *region = region_find(handle);
    if (region) {
        struct export *export = region_is_live(region) ? export_at(region->descriptor.slot) : NULL;
        region->handle = 0;
        LL_PREPEND(regions.unused, region);
        if (export)
            export_remove_registration(export);
        if (export && export->state != EXPORT_LIVE)
            export_finish_answer(export);
        if (exports.ending)
            holders_confirm();
    }
    exports_unlock();
    return region ? IPCCACHE_SUCCESS : region_explain_handle(handle);
}
