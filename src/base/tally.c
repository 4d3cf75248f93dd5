/* A uthash table of addresses and their counts. */
#include "base/tally.h"

#include "base/hash.h"

#include <stdlib.h>

struct tally {
    const void *address;
    long count;
    int label;
    UT_hash_handle hh;
};

static struct tally *find(struct tally *tally, const void *address)
{
    struct tally *entry;
    HASH_FIND_PTR(tally, &address, entry);
    return entry;
}

bool tally_add(struct tally **tally, const void *address, int label)
{
    struct tally *entry = find(*tally, address);
    if (!entry) {
        entry = calloc(1, sizeof(*entry));
        if (!entry)
            return false;
        entry->address = address;
        HASH_ADD_PTR(*tally, address, entry);
        if (!HASH_ADDED(hh, entry)) {
            free(entry);
            return false;
        }
    }
    entry->count++;
    entry->label = label;
    return true;
}

long tally_take(struct tally **tally, const void *address, int *label)
{
    struct tally *entry = find(*tally, address);
    if (!entry)
        return -1;
    if (label)
        *label = entry->label;
    long left = --entry->count;
    if (left == 0) {
        HASH_DEL(*tally, entry);
        free(entry);
    }
    return left;
}

bool tally_has(struct tally *tally, const void *address)
{
    return find(tally, address) != NULL;
}

void tally_clear(struct tally **tally)
{
    struct tally *entry = *tally;
    HASH_CLEAR(hh, *tally);
    for (struct tally *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
}
