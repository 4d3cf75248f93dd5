/* Keeps the list of a process's allocations, and makes and checks patterns. */
#include "harness/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct allocation {
    void *ptr;
    size_t size;
    enum memory_kind kind;
    struct allocation *prev, *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards allocations. */
static struct allocation *allocations;

static int alloc_vmm(void **ptr, size_t size, enum memory_kind kind)
{
    expect_zero(kit->vmm_reserve(ptr, size));
    int code = kit->vmm_map(*ptr, size, kind);
    if (code != 0)
        expect_zero(kit->vmm_unreserve(*ptr, size));
    return code;
}

static int alloc_kind(void **ptr, size_t size, enum memory_kind kind)
{
    switch (kind) {
    case MEMORY_DEVICE:
        return tools->alloc(ptr, size);
    case MEMORY_HOST:
        return (int)ipccache_host_alloc(ptr, size);
    case MEMORY_PLAIN:
        *ptr = malloc(size);
        return *ptr == NULL;
    default:
        return kind >= MEMORY_VMM ? alloc_vmm(ptr, size, kind) : kit->alloc(ptr, size, kind);
    }
}

static int free_kind(void *ptr, size_t size, enum memory_kind kind)
{
    switch (kind) {
    case MEMORY_DEVICE:
        return tools->free(ptr);
    case MEMORY_HOST:
        return (int)ipccache_host_free(ptr);
    case MEMORY_PLAIN:
        free(ptr);
        return 0;
    default:
        if (kind < MEMORY_VMM)
            return kit->free(ptr, kind);
        expect_zero(kit->vmm_unmap(ptr, size));
        return kit->vmm_unreserve(ptr, size);
    }
}

void *memory_try_alloc(size_t size, enum memory_kind kind)
{
    void *ptr = NULL;
    if (alloc_kind(&ptr, size, kind) != 0)
        return NULL;
    struct allocation *allocation = malloc(sizeof(*allocation));
    expect(allocation);
    *allocation = (struct allocation){.ptr = ptr, .size = size, .kind = kind};
    pthread_mutex_lock(&lock);
    DL_APPEND(allocations, allocation);
    pthread_mutex_unlock(&lock);
    return ptr;
}

void *memory_alloc(size_t size, enum memory_kind kind)
{
    void *ptr = memory_try_alloc(size, kind);
    if (!ptr)
        fail_test("cannot allocate %zu bytes of kind %d", size, (int)kind);
    return ptr;
}

void memory_free(void *ptr)
{
    struct allocation *allocation;
    pthread_mutex_lock(&lock);
    DL_SEARCH_SCALAR(allocations, allocation, ptr, ptr);
    expect(allocation);
    DL_DELETE(allocations, allocation);
    pthread_mutex_unlock(&lock);
    expect_zero(free_kind(ptr, allocation->size, allocation->kind));
    free(allocation);
}

void memory_free_all(void)
{
    while (allocations) {
        enum memory_kind kind = allocations->kind;
        if (kind == MEMORY_PLAIN || kind == MEMORY_PINNED || kind == MEMORY_POOL ||
            kind == MEMORY_POOL_FABRIC || (kind == MEMORY_DEFAULT_POOL && kit_has(CAP_HIP)))
            expect_ok(ipccache_revoke(allocations->ptr, allocations->size, PATIENCE_MS));
        memory_free(allocations->ptr);
    }
}

/* A sanitizer would spend most of a copying test on these stores. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static unsigned char *
make_pattern(size_t size, unsigned seed, size_t offset)
{
    unsigned char *bytes = malloc(size);
    expect(bytes);
    uint32_t position = seed * 0x01000193U + (uint32_t)offset;
    for (size_t i = 0; i < size; i++, position++) {
        uint32_t mixed = position * 0x9e3779b1U;
        bytes[i] = (unsigned char)((mixed ^ mixed >> 15) * 0x85ebca6bU >> 24);
    }
    return bytes;
}

void memory_fill(void *ptr, size_t size, unsigned seed, size_t offset)
{
    unsigned char *bytes = make_pattern(size, seed, offset);
    expect_zero(tools->copy(ptr, bytes, size));
    free(bytes);
}

bool memory_matches(const void *ptr, size_t size, unsigned seed, size_t offset)
{
    unsigned char *wanted = make_pattern(size, seed, offset);
    unsigned char *found = calloc(1, size);
    expect(found);
    expect_zero(tools->copy(found, ptr, size));
    bool equal = memcmp(found, wanted, size) == 0;
    free(found);
    free(wanted);
    return equal;
}

static size_t end_size(size_t size)
{
    return size < SAMPLE ? size : SAMPLE;
}

void memory_fill_ends(void *ptr, size_t size, unsigned seed)
{
    size_t end = end_size(size);
    memory_fill(ptr, end, seed, 0);
    if (end < size)
        memory_fill((char *)ptr + size - end, end, seed, size - end);
}

bool memory_ends_match(const void *ptr, size_t size, unsigned seed)
{
    size_t end = end_size(size);
    return memory_matches(ptr, end, seed, 0) &&
           (end == size || memory_matches((const char *)ptr + size - end, end, seed, size - end));
}

size_t memory_available(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    expect_zero(tools->memory_free(&free_bytes, &total_bytes));
    return free_bytes;
}
