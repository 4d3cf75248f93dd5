/* A count for each of some addresses. An empty tally is NULL, and its user provides the lock. */
#ifndef IPCCACHE_BASE_TALLY_H
#define IPCCACHE_BASE_TALLY_H

#include <stdbool.h>

struct tally;

/* Counts the address once more, and keeps `label` for it. False if there is no memory. */
bool tally_add(struct tally **tally, const void *address, int label);
/* Counts it once less, and gives the count that is left; -1 if it had none. *label, unless that is
 * NULL, gets the latest one. */
long tally_take(struct tally **tally, const void *address, int *label);
bool tally_has(struct tally *tally, const void *address);
void tally_clear(struct tally **tally);

#endif
