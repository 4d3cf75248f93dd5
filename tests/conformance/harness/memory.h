/* A test's memory: allocating it, and writing and checking a pattern through the device. */
#ifndef CONFORMANCE_MEMORY_H
#define CONFORMANCE_MEMORY_H

#include "harness/expect.h"
#include "harness/kit.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
    BLOCK = 2 * MIB, /* an allocation of this size has a driver block to itself */
    SAMPLE = 4 * KIB /* what is filled and checked at each end of a range by the *_ends calls */
};

/* What a process has not freed when the test ends is freed for it. A VMM size is one chunk. */
void *memory_alloc(size_t size, enum memory_kind kind);
void *memory_try_alloc(size_t size, enum memory_kind kind); /* NULL if the vendor refuses */
void memory_free(void *ptr);
/* Revokes the kinds whose free the library cannot see, and frees everything. */
void memory_free_all(void);

/* A seed names an endless pattern; `offset` is where in it ptr lies. For device memory and
 * mappings, and for host memory of any kind. */
void memory_fill(void *ptr, size_t size, unsigned seed, size_t offset);
bool memory_matches(const void *ptr, size_t size, unsigned seed, size_t offset);
#define expect_pattern(ptr, size, seed, offset) expect(memory_matches(ptr, size, seed, offset))
void memory_fill_ends(void *ptr, size_t size, unsigned seed);
bool memory_ends_match(const void *ptr, size_t size, unsigned seed);

size_t memory_available(void); /* on the current device */

#endif
