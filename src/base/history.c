/* A set-associative table. With one cell for a hash, two busy hashes would wipe each other out. */
#include "base/history.h"

#include <stdlib.h>

enum {
    WAYS = 8
};

/* The newest first. The low bit of a hash marks its cell as used. */
struct history_set {
    struct {
        uint64_t hash, value;
    } cells[WAYS];
};

static struct history_set *history_set_of(const struct history *history, uint64_t hash)
{
    return history->sets ? &history->sets[hash % history->set_count] : NULL;
}

/* The hash's own cell; else the last. */
static size_t history_way_of(const struct history_set *set, uint64_t hash)
{
    size_t way = 0;
    while (way < WAYS - 1 && set->cells[way].hash != (hash | 1))
        way++;
    return way;
}

void history_put(struct history *history, size_t capacity, uint64_t hash, uint64_t value)
{
    size_t wanted = (capacity + WAYS - 1) / WAYS;
    struct history_set *sets =
        wanted > 2 * history->set_count ? calloc(wanted, sizeof(*sets)) : NULL;
    if (sets) {
        free(history->sets);
        *history = (struct history){sets, wanted};
    }
    struct history_set *set = history_set_of(history, hash);
    if (!set)
        return;
    for (size_t way = history_way_of(set, hash); way > 0; way--)
        set->cells[way] = set->cells[way - 1];
    set->cells[0].hash = hash | 1;
    set->cells[0].value = value;
}

bool history_get(const struct history *history, uint64_t hash, uint64_t *value)
{
    const struct history_set *set = history_set_of(history, hash);
    size_t way = set ? history_way_of(set, hash) : 0;
    if (!set || set->cells[way].hash != (hash | 1))
        return false;
    *value = set->cells[way].value;
    return true;
}

void history_clear(struct history *history)
{
    free(history->sets);
    *history = (struct history){0};
}
