/* The functions of libxpmem that the double has. Each gives -1 and errno if it fails. */
#ifndef DOUBLE_XPMEM_API_H
#define DOUBLE_XPMEM_API_H

#include <stdint.h>
#include <sys/types.h>

enum {
    XPMEM_PERMIT_MODE = 1,
    XPMEM_RDWR = 2
};

/* The low half of a segment's id names its process, and the high half counts from 1. */
#define XPMEM_ID_STEP (INT64_C(1) << 32)

struct xpmem_addr {
    int64_t apid;
    off_t offset;
};

int64_t xpmem_make(void *start, size_t size, int permit_type, void *mode);
int xpmem_remove(int64_t segid);
int64_t xpmem_get(int64_t segid, int flags, int permit_type, void *unused);
int xpmem_release(int64_t apid);
void *xpmem_attach(struct xpmem_addr where, size_t size, void *unused);

/* The kernel tells the module when an owner maps or unmaps pages. A test has to tell the double. */
void double_xpmem_notice(void);

#endif
