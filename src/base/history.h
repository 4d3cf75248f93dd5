/* A table that remembers a number for each of the latest hashes, and forgets the oldest to make
 * room. Its user does the locking, and must be able to do without what it has forgotten. */
#ifndef IPCCACHE_BASE_HISTORY_H
#define IPCCACHE_BASE_HISTORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
struct history {
    struct history_set *sets;
    size_t set_count;
};

/* If it has less than half the `capacity`, it first starts afresh with that. Does nothing if there
 * is no memory. */
void history_put(struct history *history, size_t capacity, uint64_t hash, uint64_t value);
bool history_get(const struct history *history, uint64_t hash, uint64_t *value);
void history_clear(struct history *history);

#endif
