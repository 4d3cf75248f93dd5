/* A libxpmem whose every segment holds the bytes of fuzz_fill(). An attachment is on the heap, so
 * that the sanitizer sees a touch outside it, a leak and a second release. */
#include "doubles/xpmem/api.h"
#include "fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    SEGMENT = 1, /* the fake owner's is 0 */
    LARGEST = 1 << 20
};

int64_t xpmem_make(void *start, size_t size, int permit_type, void *mode)
{
    (void)start, (void)size, (void)permit_type, (void)mode;
    return SEGMENT;
}

int xpmem_remove(int64_t segid)
{
    return segid == SEGMENT ? 0 : -1;
}

/* A permit is the address of the pointer to its attachment. */
int64_t xpmem_get(int64_t segid, int flags, int permit_type, void *unused)
{
    (void)flags, (void)permit_type, (void)unused;
    errno = ENOENT;
    return segid == 0 ? (intptr_t)calloc(1, sizeof(void *)) : -1;
}

void *xpmem_attach(struct xpmem_addr where, size_t size, void *unused)
{
    (void)unused;
    errno = EINVAL;
    unsigned char *pages = size <= LARGEST ? malloc(size) : NULL;
    if (!pages)
        return MAP_FAILED;
    for (size_t i = 0; i < size; i++)
        pages[i] = fuzz_byte_at(i);
    return *(void **)(intptr_t)where.apid = pages;
}

int xpmem_release(int64_t apid)
{
    void **permit = (void **)(intptr_t)apid;
    free(*permit);
    free(permit);
    return 0;
}
