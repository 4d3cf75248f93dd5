/* What a test may ask the simulated kernel driver. GPUs are numbered as the machine has them,
 * whatever HIP_VISIBLE_DEVICES says. Every function is thread-safe. */
#ifndef KFDSIM_CONTROL_H
#define KFDSIM_CONTROL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kfdsim_control {
    /* Bytes of the GPU's VRAM that any process of the machine keeps allocated. */
    uint64_t (*vram_used)(int gpu);
    /* Whether this process's page table on the GPU has the address. */
    bool (*is_mapped)(int gpu, const void *address);
    /* This process's live imports into KFD, by dma-buf or by legacy name. A buffer that was
     * imported twice counts twice. */
    size_t (*imports)(void);
    /* The other processes' buffers that this one has imported, into KFD or into a render node as
     * VMM does. Each counts once. A dma-buf fd pins a buffer too, but is no import. */
    size_t (*foreign_buffers)(void);
};

/* NULL if the process does not run on the simulator. */
static inline const struct kfdsim_control *kfdsim_find(void)
{
    return dlsym(RTLD_DEFAULT, "kfdsim_control");
}

#endif
