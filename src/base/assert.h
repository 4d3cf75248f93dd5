/* Invariants. Only builds with IPCCACHE_ASSERTS check them: a released library never aborts. */
#ifndef IPCCACHE_BASE_ASSERT_H
#define IPCCACHE_BASE_ASSERT_H

#ifdef IPCCACHE_ASSERTS
#undef NDEBUG
#include <assert.h>
#define ASSERT(condition) assert(condition)
#else
#define ASSERT(condition) ((void)sizeof(condition))
#endif

#endif
