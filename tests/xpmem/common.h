/* What the tests of XPMEM share. They run alike on the double and on the real module. */
#ifndef TESTS_XPMEM_COMMON_H
#define TESTS_XPMEM_COMMON_H

#include "doubles/xpmem/api.h"
#include "harness/test.h"

#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

/* A function of libxpmem, as in XPMEM(remove)(id). */
#define XPMEM(name) ((__typeof__(&xpmem_##name))xpmem_function("xpmem_" #name))
void *xpmem_function(const char *name);
bool xpmem_is_double(void);

/* Each takes a struct shared. The double moves the pages of a segment, so they must be no part of
 * the heap. */
peer_fn pages_map;     /* sets ptr, and fills all of it from the seed */
peer_fn pages_unmap;   /* with no revoke */
peer_fn pages_replace; /* by new ones at the same address, with the next seed */
peer_fn pages_protect; /* makes them read-only */
peer_fn pages_check;   /* that their ends hold the pattern */
peer_fn pages_refill;  /* with the next seed */

/* Whole pages that the peer has filled, and not yet exported. */
struct shared pages_of(struct peer *owner, size_t size);
/* Has the peer export a part of them, whose pattern is its own. */
struct shared range_of(struct peer *owner, const struct shared *pages, size_t offset, size_t size);
/* Both at once: a BLOCK that starts and ends inside pages. */
struct shared share_plain(struct peer *owner);
/* Before the test ends, since the harness does not know of this memory. */
void revoke_plain(struct peer *owner, const struct shared *shared);

/* Checks a struct shared by a copy, and then by a mapping. */
peer_fn read_and_touch;
/* Runs fn in a forked child, which has to exit with 0. */
void run_forked(peer_fn *fn, void *arg);
/* The signal that reading the byte raises, or 0. */
int signal_from_reading(const void *ptr);

#endif
