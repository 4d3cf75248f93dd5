/* Pins of device memory, for the GDRCopy double. */
#include "pin.h"
#include "driver.h"

#include <sys/mman.h>

/* A rounded range may begin where a small neighbour has been freed. */
static const struct sim_region *first_in(const char *start, size_t size)
{
    const struct sim_region *region = sim_find(start);
    if (region || !sim_is_device_address(start))
        return region;
    region = sim_next(start);
    return region && region->slice && region->base < start + size &&
                   region->base - region->offset <= start
               ? region
               : NULL;
}

static bool pin_locked(const char *start, size_t size, bool persistent, struct cuda_pin *pin)
{
    const struct sim_region *region = first_in(start, size);
    if (!region || region->device == SIM_HOST)
        return false;
    size_t offset = (size_t)((ptrdiff_t)region->offset + (start - region->base));
    size_t end = (region->offset + region->size + SIM_GRANULE - 1) / SIM_GRANULE * SIM_GRANULE;
    char *view = size <= end - offset ? sim_block_view(region->block, offset, size, NULL) : NULL;
    if (!view)
        return false;
    *pin = (struct cuda_pin){.view = view,
                             .size = size,
                             .granule = start - (uintptr_t)start % SIM_GRANULE,
                             .block = region->block,
                             .held = persistent && sim_block_hold(region->block) == SIM_OK};
    return true;
}

bool double_cuda_pin(const char *start, size_t size, bool persistent, struct cuda_pin *pin)
{
    sim_lock();
    bool pinned = pin_locked(start, size, persistent, pin);
    sim_unlock();
    return pinned;
}

bool double_cuda_pin_freed(const struct cuda_pin *pin)
{
    sim_lock();
    /* What is pinned is the mapping, which a small allocation shares with its neighbours. */
    const struct sim_region *region = first_in(pin->granule, SIM_GRANULE);
    bool freed = !region || region->block != pin->block;
    sim_unlock();
    return freed;
}

void double_cuda_unpin(struct cuda_pin *pin)
{
    munmap(pin->view, pin->size);
    sim_lock();
    if (pin->held)
        sim_block_release(pin->block);
    sim_unlock();
}
