/* Mapping plain memory through XPMEM, where its library and its kernel module are installed. */
#ifndef IPCCACHE_BACKEND_HOST_XPMEM_H
#define IPCCACHE_BACKEND_HOST_XPMEM_H

#include "backend/host/host.h"

/* The holder's table for plain memory that it acquires. The owner's is host_cma_kind. */
extern const struct backend_kind host_xpmem_kind;

/* Looks for the library, once. With no lock held, as loader.h requires. */
void xpmem_load(void);
/* NULL if this process can use XPMEM; else why not. Call xpmem_load() first. */
const char *xpmem_lack(void);
/* Whether holders could map this range of the process's own. Call xpmem_load() first. */
bool xpmem_can_expose(const void *ptr, size_t size);

/* A released format: the data of an export's one part. */
struct xpmem_part {
    int64_t segment;
    uint64_t offset; /* of the export's first byte in the segment */
};

/* What an export of such a range keeps in its share's state. It starts zeroed. */
struct xpmem_segment {
    int64_t id;
};
/* Makes the segment when the first holder asks, so that memory which is only copied has none. */
ipccache_status_t xpmem_expose(struct xpmem_segment *segment, const struct backend_memory *memory,
                               struct backend_part *part);
void xpmem_withdraw(const struct xpmem_segment *segment);

#endif
