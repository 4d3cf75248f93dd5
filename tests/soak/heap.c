/* The library's calls for heap memory, counted to the byte. Each block has its size in front. */
#include "soak.h"

#include "base/error.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct header {
    alignas(max_align_t) void *block;
    size_t size;
};

static atomic_long bytes, error_records;

long heap_bytes(long threads)
{
    long records = error_records;
    return bytes - (records < threads ? records : threads) * (long)sizeof(struct error);
}

static void heap_count(size_t size, long blocks)
{
    atomic_fetch_add_explicit(&bytes, blocks * (long)size, memory_order_relaxed);
    if (size == sizeof(struct error))
        atomic_fetch_add_explicit(&error_records, blocks, memory_order_relaxed);
}

void *heap_aligned_alloc(size_t alignment, size_t size)
{
    size_t offset = alignment > sizeof(struct header) ? alignment : sizeof(struct header);
    void *block;
    if (posix_memalign(&block, offset, offset + size + 1) != 0)
        return NULL;
    struct header *end = (void *)((char *)block + offset);
    end[-1] = (struct header){block, size};
    heap_count(size, 1);
    return end;
}

void heap_free(void *ptr)
{
    if (!ptr)
        return;
    const struct header *header = (struct header *)ptr - 1;
    heap_count(header->size, -1);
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
