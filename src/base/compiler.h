/* What the quick paths ask of the compiler and the processor. */
#ifndef IPCCACHE_BASE_COMPILER_H
#define IPCCACHE_BASE_COMPILER_H

#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
/* On the declaration of a variable, so that other files reach it without the GOT. */
#define HIDDEN __attribute__((visibility("hidden")))

enum {
    CACHE_LINE = 64
};

/* The 8 bytes at that offset, whatever their alignment. */
ALWAYS_INLINE uint64_t word_at(const void *bytes, size_t at)
{
    uint64_t word;
    memcpy(&word, (const char *)bytes + at, sizeof(word));
    return word;
}

#endif
