/* XXH3, and uthash set up for a library: a failed insert is reported, not fatal. */
#ifndef IPCCACHE_BASE_HASH_H
#define IPCCACHE_BASE_HASH_H

#include "base/compiler.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct hash128 {
    uint64_t word[2];
};

/* Both are stable across releases and machines, so formats may rest on them. */
uint64_t hash64(const void *bytes, size_t size, uint64_t seed);
struct hash128 hash128(const void *bytes, size_t size, uint64_t seed);

/* One full multiplication, folded. */
static inline uint64_t hash_mix(uint64_t a, uint64_t b)
{
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

enum {
    HASH_NH_WORDS = 8
};

/* NH, the universal hash of UMAC, of HASH_NH_WORDS words with an optional mask. With a random key,
 * any two inputs collide with a chance of 1 in 2^64. */
ALWAYS_INLINE struct hash128 hash_nh(const uint64_t *key, const uint64_t *mask, const void *bytes)
{
    __extension__ unsigned __int128 sum = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < HASH_NH_WORDS; i += 2) {
        atomic_signal_fence(memory_order_seq_cst); /* or gcc loads all at once, and spills them */
        __extension__ unsigned __int128 factor =
            (word_at(bytes, 8 * i) & (mask ? mask[i] : UINT64_MAX)) + key[i];
        sum +=
            factor * ((word_at(bytes, 8 * i + 8) & (mask ? mask[i + 1] : UINT64_MAX)) + key[i + 1]);
    }
    /* The low bits choose a table's slot, and need the high ones mixed in. */
    return (struct hash128){{(uint64_t)sum ^ (uint64_t)(sum >> 64), (uint64_t)sum}};
}

#define HASH_GOLDEN UINT64_C(0x9e3779b97f4a7c15)

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)hash64(key, size, 0))
#include <uthash.h>
#include <utlist.h>

/* After HASH_ADD: whether there was memory for it. */
#define HASH_ADDED(handle, item) ((item)->handle.tbl != NULL)

#endif
