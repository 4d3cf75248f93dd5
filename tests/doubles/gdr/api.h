/* The part of GDRCopy's API that the double has. Failures are positive errno values. */
#ifndef DOUBLE_GDR_API_H
#define DOUBLE_GDR_API_H

#include "control.h"

enum {
    GDR_PAGE_SIZE = 64 << 10
};

typedef struct gdr *gdr_t;
typedef struct {
    unsigned long h;
} gdr_mh_t;

struct gdr_info {
    uint64_t va, mapped_size;
    uint32_t page_size;
    uint64_t pin_cycles;
    uint32_t cycles_per_ms;
    uint32_t flags; /* bit 0: mapped; bit 1: write-combining */
};

struct gdr_info_v2 {
    struct gdr_info common;
    int mapping_type;
};

DOUBLE_EXPORT gdr_t gdr_open(void);
DOUBLE_EXPORT int gdr_close(gdr_t gdr);
DOUBLE_EXPORT int gdr_pin_buffer(gdr_t gdr, unsigned long address, size_t size, uint64_t token,
                                 uint32_t va_space, gdr_mh_t *handle);
DOUBLE_EXPORT int gdr_unpin_buffer(gdr_t gdr, gdr_mh_t handle);
DOUBLE_EXPORT int gdr_map(gdr_t gdr, gdr_mh_t handle, void **va, size_t size);
DOUBLE_EXPORT int gdr_unmap(gdr_t gdr, gdr_mh_t handle, void *va, size_t size);
DOUBLE_EXPORT int gdr_get_info(gdr_t gdr, gdr_mh_t handle, struct gdr_info *info);
DOUBLE_EXPORT int gdr_get_info_v2(gdr_t gdr, gdr_mh_t handle, struct gdr_info_v2 *info);
DOUBLE_EXPORT int gdr_get_callback_flag(gdr_t gdr, gdr_mh_t handle, int *flag);
DOUBLE_EXPORT int gdr_copy_to_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size);
DOUBLE_EXPORT int gdr_copy_from_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size);

#endif
