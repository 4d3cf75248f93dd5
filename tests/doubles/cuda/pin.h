/* What the CUDA double does for the GDRCopy double, as NVIDIA's kernel driver does for gdrdrv. */
#ifndef DOUBLE_CUDA_PIN_H
#define DOUBLE_CUDA_PIN_H

#include "control.h"

struct cuda_pin {
    char *view; /* the same memory at another address */
    size_t size;
    const char *granule; /* where the range begins, and what was there */
    uint64_t block;
    bool held; /* a persistent pin keeps the block */
};

/* False unless the range, a multiple of the page size, is device memory of one block. */
DOUBLE_EXPORT bool double_cuda_pin(const char *start, size_t size, bool persistent,
                                   struct cuda_pin *pin);
DOUBLE_EXPORT bool double_cuda_pin_freed(const struct cuda_pin *pin);
DOUBLE_EXPORT void double_cuda_unpin(struct cuda_pin *pin);

#endif
