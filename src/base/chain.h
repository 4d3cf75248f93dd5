/* A chained hash table, at most half full, for look-ups that are too hot for uthash. Items embed a
 * chain_link, and their user walks a chain and compares the keys itself.
 *
 * A hash's slot is its remainder by a prime. So hashes at any regular step never collide, unless
 * the step is a multiple of that prime, and consecutive ones share cache lines. */
#ifndef IPCCACHE_BASE_CHAIN_H
#define IPCCACHE_BASE_CHAIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `next` and the slots point at the items themselves, so that a look-up adds no offset. */
struct chain_link {
    void *next;
    uint32_t hash;
    bool added; /* it is in the table */
};

/* Starts zeroed but for link_offset, and needs chain_reserve() before its first look-up. */
struct chain_table {
    void **slots;
    uint64_t inverse; /* 2^64 / size, rounded up */
    uint32_t size, count;
    uint32_t link_offset; /* of the chain_link in each item */
};

/* hash % size, by two multiplications (Lemire, Kaser and Kurz, 2019). */
static inline void **chain_slot(const struct chain_table *table, uint32_t hash)
{
    uint64_t fraction = table->inverse * hash;
    return &table->slots[(size_t)((__uint128_t)fraction * table->size >> 64)];
}

static inline void *chain_first(const struct chain_table *table, uint32_t hash)
{
    return *chain_slot(table, hash);
}

/* Makes room for one chain_add(). False if there is no memory. */
bool chain_reserve(struct chain_table *table);
void chain_add(struct chain_table *table, void *item, uint32_t hash);
/* The item need not be in the table. */
void chain_remove(struct chain_table *table, void *item);

#endif
