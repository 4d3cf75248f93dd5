/* A chained hash table, at most half full, for look-ups that are too hot for uthash. Items embed a
 * chain_link, and their user walks a chain and compares the keys itself. */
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
    size_t mask;
    uint32_t count;
    uint32_t link_offset; /* of the chain_link in each item */
};

static inline void *chain_first(const struct chain_table *table, uint64_t hash)
{
    return table->slots[hash & table->mask];
}

/* Makes room for one chain_add(). False if there is no memory. */
bool chain_reserve(struct chain_table *table);
void chain_add(struct chain_table *table, void *item, uint64_t hash);
/* The item need not be in the table. */
void chain_remove(struct chain_table *table, void *item);

#endif
