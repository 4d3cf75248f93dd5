/* The index of ranges, against a plain list. */
#include "base/range_tree.h"
#include "unit.h"

#include <stdbool.h>

enum {
    RANGES = 300,
    SPACE = 2000,
    MANY = 100000
};

static void expect_overlaps(struct range *tree, const struct range *ranges, const bool *present,
                            uintptr_t start, uintptr_t end)
{
    bool seen[RANGES] = {false};
    uintptr_t last_start = 0;
    for (struct range *at = NULL; (at = range_next(tree, start, end, at)) != NULL;) {
        assert_false(seen[at - ranges]);
        assert_true(at->start >= last_start);
        seen[at - ranges] = true;
        last_start = at->start;
    }
    for (size_t i = 0; i < RANGES; i++)
        assert_int_equal(seen[i], present[i] && ranges[i].start < end && start < ranges[i].end);

    uintptr_t uncovered = 0;
    for (uintptr_t at = start; at < end; at++)
        uncovered += range_next(tree, at, at + 1, NULL) == NULL;
    assert_int_equal(range_uncovered(tree, start, end), uncovered);
}

static void test_a_search_finds_exactly_the_overlapping_ranges_in_order(void **state)
{
    (void)state;
    static struct range ranges[RANGES];
    bool present[RANGES] = {false};
    struct range *tree = NULL;
    uint64_t seed = 7;
    for (int step = 0; step < 5000; step++) {
        size_t i = next_random(&seed) % RANGES;
        if (present[i]) {
            range_remove(&tree, &ranges[i]);
        } else {
            ranges[i].start = next_random(&seed) % SPACE;
            ranges[i].end = ranges[i].start + 1 + next_random(&seed) % (step % 10 ? 8 : 400);
            range_insert(&tree, &ranges[i]);
        }
        present[i] = !present[i];
        uintptr_t start = next_random(&seed) % SPACE;
        expect_overlaps(tree, ranges, present, start, start + 1 + next_random(&seed) % 30);
    }
}

static void test_ranges_that_come_in_order_make_a_shallow_tree(void **state)
{
    (void)state;
    static struct range ranges[MANY];
    struct range *tree = NULL;
    for (uintptr_t i = 0; i < MANY; i++) {
        ranges[i] = (struct range){.start = i, .end = i + 1};
        range_insert(&tree, &ranges[i]);
    }
    for (uintptr_t i = 0; i < MANY; i++) {
        int depth = 0;
        for (const struct range *at = tree; at != &ranges[i]; depth++)
            at = i < at->start ? at->left : at->right;
        assert_in_range(depth, 0, 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_search_finds_exactly_the_overlapping_ranges_in_order),
        cmocka_unit_test(test_ranges_that_come_in_order_make_a_shallow_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
