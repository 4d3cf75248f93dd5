/* XXH3, and uthash set up for a library: a failed insert is reported, not fatal. */
#ifndef IPCCACHE_BASE_HASH_H
#define IPCCACHE_BASE_HASH_H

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

#define HASH_GOLDEN UINT64_C(0x9e3779b97f4a7c15)

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)hash64(key, size, 0))
#include <uthash.h>
#include <utlist.h>

/* After HASH_ADD: whether there was memory for it. */
#define HASH_ADDED(handle, item) ((item)->handle.tbl != NULL)

#endif
