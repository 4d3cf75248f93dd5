/* The page tables: for each GPU, a tree of the ranges that this process has mapped there. */
#include "sim.h"

#include <linux/kfd_ioctl.h>
#include <search.h>
#include <utlist.h>

struct vm_range {
    uint64_t va, size;
    char *bytes;
    bool writable, vram;
    struct vm_range *next; /* of the same handle */
};

static void *trees[MAX_GPUS];

/* Ranges that overlap are equal. */
static int vm_compare(const void *left, const void *right)
{
    const struct vm_range *a = left;
    const struct vm_range *b = right;
    return a->va + a->size <= b->va ? -1 : b->va + b->size <= a->va;
}

static struct vm_range *vm_find(int gpu, uint64_t va, uint64_t size)
{
    struct vm_range **found =
        tfind(&(struct vm_range){.va = va, .size = size}, &trees[gpu], vm_compare);
    return found ? *found : NULL;
}

int vm_map(int gpu, struct vm_ranges *owner, uint64_t va, uint64_t size, const struct bo *bo,
           uint64_t offset, bool writable)
{
    bool vram = bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    bool reachable = sim.peers || !vram || gpu == bo->gpu;
    if (!va || !size || (va | size | offset) % PAGE || offset + size > bo->size || !reachable ||
        vm_find(gpu, va, size))
        return -EINVAL;
    struct vm_range *range = sim_alloc(sizeof(*range));
    *range = (struct vm_range){va, size, bo->bytes + offset, writable, vram, NULL};
    if (!tsearch(range, &trees[gpu], vm_compare)) {
        free(range);
        return -ENOMEM;
    }
    LL_PREPEND(owner->head, range);
    return 0;
}

int vm_unmap(int gpu, struct vm_ranges *owner, uint64_t va)
{
    struct vm_range *range;
    LL_SEARCH_SCALAR(owner->head, range, va, va);
    if (!range)
        return -ENOENT;
    tdelete(range, &trees[gpu], vm_compare);
    LL_DELETE(owner->head, range);
    free(range);
    return 0;
}

void vm_unmap_all(int gpu, struct vm_ranges *owner)
{
    while (owner->head)
        vm_unmap(gpu, owner, owner->head->va);
}

char *vm_translate(int gpu, uint64_t va, uint64_t *size, bool write)
{
    const struct vm_range *range = vm_find(gpu, va, 1);
    if (!range || (write && !range->writable))
        return NULL;
    uint64_t offset = va - range->va;
    if (*size > range->size - offset)
        *size = range->size - offset;
    return range->bytes + offset;
}

bool vm_is_vram(uint64_t va)
{
    for (int gpu = 0; gpu < sim.gpus; gpu++) {
        const struct vm_range *range = vm_find(gpu, va, 1);
        if (range && range->vram)
            return true;
    }
    return false;
}

void vm_forget(void)
{
    memset(trees, 0, sizeof(trees));
}
