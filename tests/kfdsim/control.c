/* The answers to control.h. */
#include "control.h"

#include "sim.h"

static bool control_is_mapped(int gpu, const void *address)
{
    uint64_t size = 1;
    pthread_mutex_lock(&sim.lock);
    bool mapped = gpu >= 0 && gpu < sim.gpus && vm_translate(gpu, (uintptr_t)address, &size, false);
    pthread_mutex_unlock(&sim.lock);
    return mapped;
}

static size_t control_foreign_buffers(void)
{
    pthread_mutex_lock(&sim.lock);
    size_t count = bo_count_foreign();
    pthread_mutex_unlock(&sim.lock);
    return count;
}

EXPORT const struct kfdsim_control kfdsim_control = {
    .vram_used = bo_vram_used,
    .is_mapped = control_is_mapped,
    .imports = kfd_count_imports,
    .foreign_buffers = control_foreign_buffers,
};
