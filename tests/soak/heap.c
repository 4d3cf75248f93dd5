/* The library's calls for heap memory, counted to the byte. Each block has its size in front. */
#include "soak.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct header {
    alignas(max_align_t) void *block;
    size_t size;
};

static atomic_long bytes;

long heap_bytes(void)
{
    return bytes;
}

void *heap_aligned_alloc(size_t alignment, size_t size)
{
    size_t offset = alignment > sizeof(struct header) ? alignment : sizeof(struct header);
    void *block;
    if (posix_memalign(&block, offset, offset + size + 1) != 0)
        return NULL;
    struct header *end = (void *)((char *)block + offset);
    end[-1] = (struct header){block, size};
    atomic_fetch_add_explicit(&bytes, (long)size, memory_order_relaxed);
    return end;
}

void heap_free(void *ptr)
{
    if (!ptr)
        return;
    const struct header *header = (struct header *)ptr - 1;
    atomic_fetch_sub_explicit(&bytes, (long)header->size, memory_order_relaxed);
    free(header->block);
}

void *heap_malloc(size_t size)
{
    return heap_aligned_alloc(1, size);
}

void *heap_calloc(size_t count, size_t size)
{
    void *ptr = heap_malloc(count * size);
    return ptr ? memset(ptr, 0, count * size) : NULL;
}

void *heap_realloc(void *old, size_t size)
{
    void *ptr = heap_malloc(size);
    if (ptr && old) {
        size_t old_size = ((const struct header *)old)[-1].size;
        memcpy(ptr, old, old_size < size ? old_size : size);
        heap_free(old);
    }
    return ptr;
}
