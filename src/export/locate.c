/* Finds the export under any address with no lock, so that a query can be answered from it.
 *
 * An export of up to 2^n bytes touches at most two aligned spans of that size, and leaves a hint
 * for each. A search tries each n that has been used. A lost hint only means asking the driver. */
#include "base/process.h"
#include "export/hints.h"

enum {
    SMALLEST_ORDER = 9 /* drivers align allocations to 512 bytes */
};

static size_t locate_set_of(uintptr_t address, unsigned order)
{
    return ((address >> order) + order * (HINT_SETS / 64)) % HINT_SETS;
}

void locate_remember(struct export *export)
{
    uintptr_t last = export->memory.size - 1;
    unsigned order = last >> SMALLEST_ORDER ? 64 - (unsigned)__builtin_clzll(last) : SMALLEST_ORDER;
    hints_add(&exports.spans, locate_set_of(export->base, order), export);
    hints_add(&exports.spans, locate_set_of(export->base + last, order), export);
    if (exports.spans && !(exports.span_orders >> order & 1))
        exports.span_orders |= UINT64_C(1) << order;
}

static bool locate_try(const struct export *export, const void *ptr, size_t size,
                       ipccache_memory_info_t *info)
{
    uint64_t tag = READ(export->tag);
    uintptr_t base = READ(export->base);
    uint64_t offset = (uintptr_t)ptr - base;
    uint64_t whole = READ(export->words[WORD_OF(allocation_size)]);
    if (!tag || !descriptor_range_fits(offset, size, whole))
        return false;
    const struct backend_kind *kind = READ(export->kind);
    uint64_t id = READ(export->id);
    size_t part = READ(export->part_size);
    int device = READ(export->device);
    bool vouched = READ(export->registered) || kind->monitor == MONITOR_ALLOCATOR;
    if (!part || READ(export->tag) != tag)
        return false;
    if (!vouched && !(kind->on_device && id && GATED_OR(kind->backend->identify(ptr), 0) == id))
        return false;
    if (!kind->maps) {
        base = (uintptr_t)ptr;
        whole = size;
    } else if (part != whole) {
        base += offset / part * part;
        whole = ((offset + size - 1) / part - offset / part + 1) * part;
    }
    *info = (ipccache_memory_info_t){.backend = kind->backend->id,
                                     .kind = kind->id,
                                     .device = device,
                                     .base = (void *)base,
                                     .size = whole};
    return true;
}

bool export_locate(const void *ptr, size_t size, ipccache_memory_info_t *info)
{
    if (atomic_load_explicit(&process_exiting, memory_order_relaxed))
        return false;
    /* The largest first, so that a region is found before the export of one of its chunks. */
    for (uint64_t orders = READ(exports.span_orders); orders;) {
        unsigned order = 63 - (unsigned)__builtin_clzll(orders);
        orders ^= UINT64_C(1) << order;
        const struct hint_set *set = &READ(exports.spans)[locate_set_of((uintptr_t)ptr, order)];
        const struct export *export;
        for (int way = 0; way < HINT_WAYS && (export = READ(set->ways[way])) != NULL; way++)
            if (locate_try(export, ptr, size ? size : 1, info))
                return true;
    }
    return false;
}
