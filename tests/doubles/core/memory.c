/* This process's device addresses: reservations, mappings of blocks, and slices of small blocks.
 *
 * All lie in one window, whose granules index a table, so every look-up takes constant time. */
#include "internal.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

enum {
    UNITS = SIM_GRANULE / SIM_SLICE_ALIGN,
    INACCESSIBLE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
};

/* Among the addresses that the sanitizers leave to the program. */
static const uintptr_t WINDOW_HINT = 0x7e8100000000;

struct slices {
    uint64_t used[UNITS / 64];
    struct sim_region *at[UNITS];
    size_t count;
    size_t too_many; /* no run of this many units is free */
};

/* One mmap: a region, or a granule of slices. */
struct mapping {
    struct sim_region whole;
    struct slices *slices;
    bool published;
    struct mapping *prev, *next; /* in `packing`, if prev is set */
};

static char *window;
static size_t window_granules;
static size_t granules_touched;
static uint64_t granules_used[MAX_GRANULES / 64];
static struct mapping *mappings[MAX_GRANULES];
static struct {
    uint32_t first, count;
} * reservations;               /* by granule */
static struct mapping *packing; /* takes small allocations; the last one freed from comes first */
static struct mapping *(*sliced_imports)[SIM_MAX_DEVICES]; /* by block */
static unsigned peers_of[SIM_MAX_DEVICES];
static uint64_t last_id;

bool memory_start(void)
{
    reservations = runtime_table(MAX_GRANULES * sizeof(*reservations));
    sliced_imports = runtime_table(MAX_BLOCKS * sizeof(*sliced_imports));
    if (!reservations || !sliced_imports)
        return false;
    /* Processes get different addresses, unless they have the same pid. */
    void *hint = (void *)(WINDOW_HINT + ((uintptr_t)(sim_pid() % 61) << 30));
    for (size_t granules = MAX_GRANULES; granules >= 1024; granules /= 2) {
        char *start = mmap(hint, (granules + 1) * SIM_GRANULE, PROT_NONE, INACCESSIBLE, -1, 0);
        if (start != MAP_FAILED) {
            window = start + -(uintptr_t)start % SIM_GRANULE;
            window_granules = granules;
            return true;
        }
    }
    return false;
}

static size_t divide_up(size_t size, size_t unit)
{
    return size / unit + (size % unit != 0);
}

/* The start of the lowest run of `count` clear bits; `limit` if there is none. */
static size_t find_run(const uint64_t *bits, size_t limit, size_t count)
{
    size_t start = 0;
    for (size_t i = 0; i < limit;) {
        uint64_t word = bits[i / 64];
        size_t step = i % 64 == 0 && (word == 0 || word == UINT64_MAX) ? 64 : 1;
        bool used = word >> i % 64 & 1;
        i += step;
        if (used)
            start = i;
        else if (i - start >= count)
            return start;
    }
    return limit;
}

static void set_run(uint64_t *bits, size_t start, size_t count, bool used)
{
    for (size_t i = start; i < start + count; i++) {
        uint64_t bit = UINT64_C(1) << i % 64;
        bits[i / 64] = used ? bits[i / 64] | bit : bits[i / 64] & ~bit;
    }
}

bool sim_is_device_address(const void *ptr)
{
    return sim_started() && (uintptr_t)ptr - (uintptr_t)window < window_granules * SIM_GRANULE;
}

static size_t granule_of(const void *ptr)
{
    return (size_t)((const char *)ptr - window) / SIM_GRANULE;
}

static char *take_addresses(size_t count, size_t alignment)
{
    size_t slack = alignment > SIM_GRANULE ? alignment / SIM_GRANULE - 1 : 0;
    size_t first = find_run(granules_used, window_granules, count + slack);
    if (first == window_granules)
        return NULL;
    char *base = window + first * SIM_GRANULE;
    if (slack)
        base += -(uintptr_t)base % alignment;
    set_run(granules_used, granule_of(base), count, true);
    if (granules_touched < granule_of(base) + count)
        granules_touched = granule_of(base) + count;
    return base;
}

static bool is_vacant(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        if (mappings[i])
            return false;
    return true;
}

enum sim_status sim_reserve(size_t size, size_t alignment, char **base)
{
    if (size == 0 || size % SIM_GRANULE != 0 || (alignment & (alignment - 1)) != 0)
        return SIM_INVALID;
    size_t count = size / SIM_GRANULE;
    char *start = take_addresses(count, alignment);
    if (!start)
        return SIM_NO_MEMORY;
    size_t first = granule_of(start);
    for (size_t i = first; i < first + count; i++) {
        reservations[i].first = (uint32_t)first;
        reservations[i].count = (uint32_t)count;
    }
    *base = start;
    return SIM_OK;
}

bool sim_find_reservation(const void *ptr, char **base, size_t *size)
{
    if (!sim_is_device_address(ptr) || reservations[granule_of(ptr)].count == 0)
        return false;
    *base = window + (size_t)reservations[granule_of(ptr)].first * SIM_GRANULE;
    *size = (size_t)reservations[granule_of(ptr)].count * SIM_GRANULE;
    return true;
}

enum sim_status sim_unreserve(const char *base, size_t size)
{
    char *found = NULL;
    size_t found_size = 0;
    if (!sim_find_reservation(base, &found, &found_size) || found != base || found_size != size ||
        !is_vacant(granule_of(base), size / SIM_GRANULE))
        return SIM_INVALID;
    for (size_t i = 0; i < size / SIM_GRANULE; i++)
        reservations[granule_of(base) + i].count = 0;
    set_run(granules_used, granule_of(base), size / SIM_GRANULE, false);
    return SIM_OK;
}

static enum sim_status check_fixed_address(const char *at, size_t count)
{
    char *base = NULL;
    size_t size = 0;
    if ((uintptr_t)at % SIM_GRANULE != 0 || !sim_find_reservation(at, &base, &size) ||
        count > (size_t)(base + size - at) / SIM_GRANULE)
        return SIM_INVALID;
    return is_vacant(granule_of(at), count) ? SIM_OK : SIM_OVERLAP;
}

static void set_mapping(const struct sim_region *region, struct mapping *mapping)
{
    size_t first = granule_of(region->base);
    size_t count = divide_up(region->size, SIM_GRANULE);
    for (size_t i = first; i < first + count; i++)
        mappings[i] = mapping;
    if (!mapping && reservations[first].count == 0)
        set_run(granules_used, first, count, false);
}

static enum sim_status map(int device, sim_block_t block, size_t offset, size_t size, char *at,
                           struct mapping **made)
{
    size_t count = divide_up(size, SIM_GRANULE);
    struct sim_block_info info;
    if (!sim_block_info(block, &info))
        return SIM_GONE;
    if (size == 0 || offset % SIM_GRANULE != 0 || offset > info.size || size > info.size - offset)
        return SIM_INVALID;
    enum sim_status status = at ? check_fixed_address(at, count) : SIM_OK;
    if (status == SIM_OK)
        status = sim_block_hold(block);
    if (status != SIM_OK)
        return status;
    struct mapping *mapping = calloc(1, sizeof(*mapping));
    if (!mapping)
        goto release_block;
    mapping->whole = (struct sim_region){.base = at ? at : take_addresses(count, 0),
                                         .size = size,
                                         .block = block,
                                         .offset = offset,
                                         .device = device,
                                         .access = device == SIM_HOST ? ~0U : 1U << device};
    if (!mapping->whole.base)
        goto free_mapping;
    if (!sim_block_view(block, offset, count * SIM_GRANULE, mapping->whole.base))
        goto return_addresses;
    set_mapping(&mapping->whole, mapping);
    *made = mapping;
    return SIM_OK;

return_addresses:
    set_mapping(&mapping->whole, NULL);
free_mapping:
    free(mapping);
release_block:
    sim_block_release(block);
    return SIM_NO_MEMORY;
}

static void stop_packing(struct mapping *mapping)
{
    if (mapping->prev)
        DL_DELETE(packing, mapping);
    mapping->prev = NULL;
}

static void unmap(struct mapping *mapping)
{
    struct sim_region *whole = &mapping->whole;
    size_t size = divide_up(whole->size, SIM_GRANULE) * SIM_GRANULE;
    /* At vm.max_map_count, even a mapping that replaces another is refused. */
    if (mmap(whole->base, size, PROT_NONE, INACCESSIBLE | MAP_FIXED, -1, 0) == MAP_FAILED &&
        munmap(whole->base, size) == 0)
        (void)mmap(whole->base, size, PROT_NONE, INACCESSIBLE | MAP_FIXED, -1, 0);
    if (mapping->published)
        sim_publish((uintptr_t)whole->base, 0);
    if (whole->device != SIM_HOST &&
        sliced_imports[block_index(whole->block)][whole->device] == mapping)
        sliced_imports[block_index(whole->block)][whole->device] = NULL;
    stop_packing(mapping);
    set_mapping(whole, NULL);
    sim_block_release(whole->block);
    free(mapping->slices);
    free(mapping);
}

static enum sim_status hand_out(struct sim_region *made, struct sim_region **region)
{
    made->id = ++last_id;
    sim_count(DOUBLE_MAPPINGS, made->imported);
    *region = made;
    return SIM_OK;
}

static void set_slice(struct slices *slices, const struct sim_region *slice,
                      struct sim_region *value)
{
    size_t first = (uintptr_t)slice->base % SIM_GRANULE / SIM_SLICE_ALIGN;
    size_t count = divide_up(slice->size, SIM_SLICE_ALIGN);
    set_run(slices->used, first, count, value != NULL);
    for (size_t i = first; i < first + count; i++)
        slices->at[i] = value;
}

/* On failure a mapping that has no other slice goes too. */
static enum sim_status add_slice(struct mapping *mapping, size_t offset, size_t size,
                                 struct sim_region **region)
{
    if (!mapping->slices)
        mapping->slices = calloc(1, sizeof(*mapping->slices));
    struct sim_region *slice = mapping->slices ? malloc(sizeof(*slice)) : NULL;
    if (!slice) {
        if (!mapping->slices || mapping->slices->count == 0)
            unmap(mapping);
        return SIM_NO_MEMORY;
    }
    *slice = mapping->whole;
    slice->base += offset;
    slice->offset = offset;
    slice->size = size;
    slice->slice = true;
    set_slice(mapping->slices, slice, slice);
    mapping->slices->count++;
    return hand_out(slice, region);
}

static struct mapping *find_room(int device, const void *domain, size_t size, size_t *offset)
{
    size_t units = divide_up(size, SIM_SLICE_ALIGN);
    struct mapping *mapping = NULL;
    DL_FOREACH (packing, mapping) {
        struct slices *slices = mapping->slices;
        if (mapping->whole.device != device || mapping->whole.domain != domain ||
            (slices->too_many && units >= slices->too_many))
            continue;
        size_t first = find_run(slices->used, UNITS, units);
        if (first < UNITS) {
            *offset = first * SIM_SLICE_ALIGN;
            return mapping;
        }
        slices->too_many = units;
    }
    return NULL;
}

enum sim_status sim_alloc(int device, void *domain, size_t size, unsigned flags,
                          struct sim_region **region)
{
    if (size == 0)
        return SIM_INVALID;
    if (size / SIM_GRANULE > MAX_GRANULES)
        return SIM_NO_MEMORY;
    bool packed = (flags & SIM_PACK) && size <= SIM_SMALL;
    size_t offset = 0;
    struct mapping *mapping = packed ? find_room(device, domain, size, &offset) : NULL;
    if (mapping)
        return add_slice(mapping, offset, size, region);

    size_t block_size = divide_up(size, SIM_GRANULE) * SIM_GRANULE;
    sim_block_t block = 0;
    enum sim_status status = sim_block_create(device, block_size, block_size, &block);
    if (status != SIM_OK)
        return status;
    status = map(device, block, 0, packed ? block_size : size, NULL, &mapping);
    sim_block_release(block);
    if (status != SIM_OK)
        return status;
    mapping->whole.domain = domain;
    mapping->published = sim_publish((uintptr_t)mapping->whole.base, block);
    if (!packed)
        return hand_out(&mapping->whole, region);
    DL_PREPEND(packing, mapping);
    return add_slice(mapping, 0, size, region);
}

enum sim_status sim_map(int device, sim_block_t block, size_t offset, size_t size, void *at,
                        unsigned flags, struct sim_region **region)
{
    if ((flags & SIM_IMPORTED) && !runtime_may_import())
        return SIM_NO_MEMORY;
    struct mapping *mapping = NULL;
    enum sim_status status = map(device, block, offset, size, at, &mapping);
    if (status != SIM_OK)
        return status;
    mapping->whole.imported = flags & SIM_IMPORTED;
    return hand_out(&mapping->whole, region);
}

enum sim_status sim_map_slice(int device, sim_block_t block, size_t offset, size_t size,
                              struct sim_region **region)
{
    if (size == 0 || offset % SIM_SLICE_ALIGN != 0 || offset > SIM_GRANULE ||
        size > SIM_GRANULE - offset)
        return SIM_INVALID;
    struct mapping **known = &sliced_imports[block_index(block)][device];
    struct mapping *mapping = *known;
    if (mapping && mapping->whole.block != block)
        return SIM_GONE;
    for (size_t at = offset; mapping && at < offset + size; at += SIM_SLICE_ALIGN) {
        if (mapping->slices->at[at / SIM_SLICE_ALIGN]) {
            *region = mapping->slices->at[at / SIM_SLICE_ALIGN];
            return SIM_OVERLAP;
        }
    }
    if (!runtime_may_import())
        return SIM_NO_MEMORY;
    enum sim_status status = mapping ? SIM_OK : map(device, block, 0, SIM_GRANULE, NULL, &mapping);
    if (status != SIM_OK)
        return status;
    mapping->whole.imported = true;
    *known = mapping;
    return add_slice(mapping, offset, size, region);
}

void sim_free(struct sim_region *region)
{
    struct mapping *mapping = mappings[granule_of(region->base)];
    stream_cancel_touching(region->base, region->size);
    sim_count(DOUBLE_MAPPINGS, -(long)region->imported);
    if (region->slice) {
        set_slice(mapping->slices, region, NULL);
        free(region);
        mapping->slices->too_many = 0;
        if (mapping->prev) {
            DL_DELETE(packing, mapping);
            DL_PREPEND(packing, mapping);
        }
        if (--mapping->slices->count > 0)
            return;
    }
    unmap(mapping);
}

void sim_seal(struct sim_region *region)
{
    stop_packing(mappings[granule_of(region->base)]);
}

struct sim_region *sim_find(const void *ptr)
{
    struct mapping *mapping = sim_is_device_address(ptr) ? mappings[granule_of(ptr)] : NULL;
    if (!mapping)
        return NULL;
    struct sim_region *region = &mapping->whole;
    if (mapping->slices)
        region = mapping->slices->at[(uintptr_t)ptr % SIM_GRANULE / SIM_SLICE_ALIGN];
    return region && (const char *)ptr < region->base + region->size ? region : NULL;
}

/* From `at` to the next place where a region can start. */
static size_t step_from(const char *at)
{
    const struct mapping *mapping = mappings[granule_of(at)];
    size_t offset = (uintptr_t)at % SIM_GRANULE;
    size_t unit = mapping && mapping->slices ? offset / SIM_SLICE_ALIGN + 1 : UNITS;
    while (unit < UNITS && unit % 64 == 0 && mapping->slices->used[unit / 64] == 0)
        unit += 64;
    return unit * SIM_SLICE_ALIGN - offset;
}

struct sim_region *sim_next(const void *after)
{
    const char *at = after ? after : window;
    while (granule_of(at) < granules_touched) {
        struct sim_region *region = sim_find(at);
        if (region && (uintptr_t)region->base > (uintptr_t)after)
            return region;
        at = region ? region->base + region->size - 1 : at;
        at += step_from(at);
    }
    return NULL;
}

/* Whether regions cover the range, each within reach of one of the `devices`, if any is given. */
static bool covered(const char *ptr, size_t size, unsigned devices)
{
    while (size > 0) {
        const struct sim_region *region = sim_find(ptr);
        if (!region)
            return false;
        unsigned access = region->access;
        if (region->follows_peers && region->device >= 0)
            access |= peers_of[region->device];
        if (devices && !(devices & access))
            return false;
        size_t rest = (size_t)(region->base + region->size - ptr);
        ptr += rest;
        size -= rest < size ? rest : size;
    }
    return true;
}

bool sim_is_mapped(const void *ptr, size_t size)
{
    return covered(ptr, size, 0);
}

bool sim_can_access(int device, const void *ptr, size_t size)
{
    return covered(ptr, size, 1U << device);
}

bool sim_peer_set(int device, int peer, bool enable)
{
    unsigned bit = 1U << device;
    bool before = peers_of[peer] & bit;
    peers_of[peer] = enable ? peers_of[peer] | bit : peers_of[peer] & ~bit;
    return before;
}
