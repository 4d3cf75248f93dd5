/* Tables of guesses at the export for an address, which are read with no lock. A hint outlives its
 * export, so a reader checks what it finds, between two readings of the tag. */
#ifndef IPCCACHE_EXPORT_HINTS_H
#define IPCCACHE_EXPORT_HINTS_H

#include "export/internal.h"

#include <stdlib.h>

#define WORD_OF(member) (offsetof(struct descriptor, member) / sizeof(uint64_t))
/* Each is an acquire, so that the second reading of the tag cannot come before it. */
#define READ(field) atomic_load_explicit(&(field), memory_order_acquire)

enum {
    HINT_SETS = (1 << 17) - 1, /* a prime, so that addresses at any even spacing do not collide */
    HINT_WAYS = 4,
};

/* The latest exports from the addresses that hash to this set, newest first. */
struct hint_set {
    struct export *_Atomic ways[HINT_WAYS];
};

/* With exports.lock held. Without memory for the table it does nothing. */
static inline void hints_add(struct hint_set *_Atomic *table, size_t set, struct export *export)
{
    if (!*table) /* untouched pages cost nothing */
        *table = calloc(HINT_SETS, sizeof(struct hint_set));
    struct export *moved = export;
    for (int way = 0; *table && way < HINT_WAYS && (way == 0 || moved != export); way++)
        moved = atomic_exchange(&(*table)[set].ways[way], moved);
}

#endif
