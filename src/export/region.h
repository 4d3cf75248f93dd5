/* The regions' table, and an export from a region, which only reads it. */
#ifndef IPCCACHE_EXPORT_REGION_H
#define IPCCACHE_EXPORT_REGION_H

#include "ipc/descriptor.h"

/* An ipccache_region_t * is not an address: it is a serial above an index into the table. So one
 * that was deregistered, inherited or made up is told from the rest without being followed. */
enum {
    REGION_INDEX_BITS = 21,
    REGION_LIMIT = 1 << REGION_INDEX_BITS,
    REGION_BLOCK_SIZE = 256,
};

/* Nothing in it changes while it is registered. Its memory is recycled, and never freed. */
struct region {
    alignas(CACHE_LINE) _Atomic uintptr_t handle; /* 0 unless it is registered */
    uintptr_t start;
    size_t size;
    const _Atomic uint64_t *tag_at; /* its export's, whose slot may by now be another's */
    uint64_t tag;
    struct region *next; /* among the unused ones */
    uint32_t index;
    struct descriptor_inside inside;
    alignas(CACHE_LINE) struct descriptor descriptor; /* its offset is that of `start` */
};

extern HIDDEN struct region *_Atomic region_blocks[REGION_LIMIT / REGION_BLOCK_SIZE];

/* NULL unless the handle is registered in this process. */
ALWAYS_INLINE struct region *region_find(const ipccache_region_t *handle)
{
    size_t index = (uintptr_t)handle % REGION_LIMIT;
    struct region *block =
        atomic_load_explicit(&region_blocks[index / REGION_BLOCK_SIZE], memory_order_acquire);
    if (UNLIKELY(!handle || !block))
        return NULL;
    struct region *region = &block[index % REGION_BLOCK_SIZE];
    return LIKELY(atomic_load_explicit(&region->handle, memory_order_acquire) == (uintptr_t)handle)
               ? region
               : NULL;
}

ALWAYS_INLINE bool region_is_live(const struct region *region)
{
    return atomic_load_explicit(region->tag_at, memory_order_relaxed) == region->tag;
}

/* If it gives false, it has written nothing, and region_explain() says why. */
ALWAYS_INLINE bool region_export(ipccache_desc_t *desc, const ipccache_region_t *handle,
                                 const void *ptr, size_t size)
{
    const struct region *region = region_find(handle);
    if (UNLIKELY(!region))
        return false;
    uint64_t offset = (uintptr_t)ptr - region->start;
    if (UNLIKELY(!descriptor_range_fits(offset, size, region->size) || !region_is_live(region)))
        return false;
    const struct descriptor *descriptor = &region->descriptor;
    memcpy(desc, descriptor, sizeof(*desc));
    offset += descriptor->head.offset;
    descriptor_set_range(desc, descriptor->head.key, offset, size);
    if (UNLIKELY(region->inside.kind != descriptor->head.kind) && offset != 0) {
        desc->bytes[offsetof(struct descriptor_head, kind)] = region->inside.kind;
        memcpy(desc->bytes + offsetof(struct descriptor, checksum), &region->inside.checksum,
               sizeof(region->inside.checksum));
    }
    return true;
}

ipccache_status_t region_explain(const ipccache_region_t *handle, const void *ptr, size_t size);

/* Inside the gate. size is not 0. */
ipccache_status_t region_register(ipccache_region_t **handle, const void *ptr, size_t size);
ipccache_status_t region_deregister(const ipccache_region_t *handle);

#endif
