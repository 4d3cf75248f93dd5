/* What the quick paths ask of the compiler and the processor. */
#ifndef IPCCACHE_BASE_COMPILER_H
#define IPCCACHE_BASE_COMPILER_H

#include <stdalign.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* On the declaration of a variable, so that other files reach it without the GOT. */
#define HIDDEN __attribute__((visibility("hidden")))

enum {
    CACHE_LINE = 64
};

#endif
