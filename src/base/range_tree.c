/* Ranges are ordered by start, then by their own address, which also gives their heap priority. */
#include "base/range_tree.h"

#include "base/hash.h"

#include <stdbool.h>

static bool before(const struct range *a, const struct range *b)
{
    return a->start != b->start ? a->start < b->start : (uintptr_t)a < (uintptr_t)b;
}

static uint64_t priority(const struct range *range)
{
    return hash_mix(hash_mix((uintptr_t)range, HASH_GOLDEN), HASH_GOLDEN);
}

static struct range *summed(struct range *range)
{
    range->subtree_end = range->end;
    if (range->left && range->left->subtree_end > range->subtree_end)
        range->subtree_end = range->left->subtree_end;
    if (range->right && range->right->subtree_end > range->subtree_end)
        range->subtree_end = range->right->subtree_end;
    return range;
}

static void split(struct range *tree, const struct range *at, struct range **low,
                  struct range **high)
{
    if (!tree) {
        *low = *high = NULL;
    } else if (before(tree, at)) {
        split(tree->right, at, &tree->right, high);
        *low = summed(tree);
    } else {
        split(tree->left, at, low, &tree->left);
        *high = summed(tree);
    }
}

static struct range *join(struct range *low, struct range *high)
{
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high)) {
        low->right = join(low->right, high);
        return summed(low);
    }
    high->left = join(low, high->left);
    return summed(high);
}

void range_insert(struct range **tree, struct range *range)
{
    struct range *root = *tree;
    if (!root || priority(range) > priority(root)) {
        split(root, range, &range->left, &range->right);
        root = range;
    } else {
        range_insert(before(range, root) ? &root->left : &root->right, range);
    }
    *tree = summed(root);
}

void range_remove(struct range **tree, struct range *range)
{
    struct range *root = *tree;
    if (root == range) {
        *tree = join(root->left, root->right);
        return;
    }
    range_remove(before(range, root) ? &root->left : &root->right, range);
    summed(root);
}

struct range *range_next(struct range *tree, uintptr_t start, uintptr_t end,
                         const struct range *after)
{
    for (; tree && tree->subtree_end > start; tree = tree->right) {
        if (after && !before(after, tree))
            continue;
        struct range *found = range_next(tree->left, start, end, after);
        if (found || tree->start >= end)
            return found;
        if (tree->end > start)
            return tree;
    }
    return NULL;
}

uintptr_t range_uncovered(struct range *tree, uintptr_t start, uintptr_t end)
{
    uintptr_t uncovered = 0;
    for (struct range *next; start < end && (next = range_next(tree, start, end, NULL));) {
        uncovered += next->start > start ? next->start - start : 0;
        start = next->end;
    }
    return uncovered + (start < end ? end - start : 0);
}
