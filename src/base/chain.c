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

void chain_add(struct chain_table *table, void *item, uint32_t hash)
{
    void **slot = chain_slot(table, hash);
    *chain_link_of(table, item) = (struct chain_link){*slot, hash, true};
    *slot = item;
    table->count++;
}

void chain_remove(struct chain_table *table, void *item)
{
    struct chain_link *link = chain_link_of(table, item);
    if (!link->added)
        return;
    void **at = chain_slot(table, link->hash);
    while (*at != item)
        at = &chain_link_of(table, *at)->next;
    *at = link->next;
    link->added = false;
    table->count--;
}

static uint32_t chain_prime_from(uint32_t number)
{
    for (uint32_t divisor = 2; divisor <= number / divisor; divisor++) {
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

bool chain_reserve(struct chain_table *table)
{
    if (table->count < table->size / 2)
        return true;
    uint32_t size = chain_prime_from(table->size ? 2 * table->size : FIRST_SLOTS);
    struct chain_table grown = {calloc(size, sizeof(void *)), UINT64_MAX / size + 1, size, 0,
                                table->link_offset};
    if (!grown.slots)
        return false;
    for (uint32_t at = 0; at < table->size; at++) {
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
