/* Adding to, removing from and growing a chained hash table. */
#include "base/chain.h"

#include <stdlib.h>

enum {
    FIRST_SLOTS = 16
};

static struct chain_link *chain_link_of(const struct chain_table *table, void *item)
{
    return (void *)((char *)item + table->link_offset);
}

void chain_add(struct chain_table *table, void *item, uint64_t hash)
{
    void **slot = &table->slots[hash & table->mask];
    *chain_link_of(table, item) = (struct chain_link){*slot, (uint32_t)hash, true};
    *slot = item;
    table->count++;
}

void chain_remove(struct chain_table *table, void *item)
{
    struct chain_link *link = chain_link_of(table, item);
    if (!link->added)
        return;
    void **at = &table->slots[link->hash & table->mask];
    while (*at != item)
        at = &chain_link_of(table, *at)->next;
    *at = link->next;
    link->added = false;
    table->count--;
}

bool chain_reserve(struct chain_table *table)
{
    size_t slots = table->slots ? table->mask + 1 : 0;
    if (2 * ((size_t)table->count + 1) <= slots)
        return true;
    size_t more = slots ? 2 * slots : FIRST_SLOTS;
    struct chain_table grown = {calloc(more, sizeof(void *)), more - 1, 0, table->link_offset};
    if (!grown.slots)
        return false;
    for (size_t at = 0; at < slots; at++) {
        for (void *item = table->slots[at]; item;) {
            struct chain_link link = *chain_link_of(table, item);
            chain_add(&grown, item, link.hash);
            item = link.next;
        }
    }
    free(table->slots);
    *table = grown;
    return true;
}
