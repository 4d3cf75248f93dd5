/* An index of address ranges, which may overlap: a treap whose nodes know their subtree's end. */
#ifndef IPCCACHE_BASE_RANGE_TREE_H
#define IPCCACHE_BASE_RANGE_TREE_H

#include <stddef.h>
#include <stdint.h>

#define CONTAINER_OF(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

/* Embedded in what is indexed. A tree is a pointer to its root, NULL when empty. */
struct range {
    uintptr_t start, end; /* set before inserting; start < end */
    uintptr_t subtree_end;
    struct range *left, *right;
};

void range_insert(struct range **tree, struct range *range);
void range_remove(struct range **tree, struct range *range);
/* The first range that overlaps [start, end) and comes after `after`, which may be NULL. */
struct range *range_next(struct range *tree, uintptr_t start, uintptr_t end,
                         const struct range *after);
/* How much of [start, end) no range of the tree covers. */
uintptr_t range_uncovered(struct range *tree, uintptr_t start, uintptr_t end);

#endif
