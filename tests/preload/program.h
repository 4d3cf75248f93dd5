/* The steps of a program that uses only the route which the variable ROUTE names. */
#ifndef PRELOAD_PROGRAM_H
#define PRELOAD_PROGRAM_H

#include "harness/test.h"
#include "route.h"

const struct route *the_route(void);
/* The header's calls if the route has them, else the vendor's, for the preload library to catch. */
const struct route_calls *calls(void);
unsigned open_flags(void);

/* Starts a peer that has no preload library. */
struct peer *plain_peer_start(void);

/* The owner allocates, fills and gets the handle; the descriptor is left empty. */
struct shared offer(struct peer *owner, size_t size);
/* The same with the route's own allocation, which the test must withdraw. */
struct shared lend(struct peer *owner, size_t size);
void withdraw(struct peer *owner, struct shared *shared);

/* Each checks the contents. `visit` closes again. */
void *open_checked(const struct shared *shared);
void visit(const struct shared *shared);

/* For a test's environment, so that a slow machine does not end what the test has had kept. */
#define KEPT_FOR_GOOD "IPCCACHE_IDLE_TIMEOUT=inf"
/* False where the first mapping of a handle is kept: by the headers, and where HIP's close leaks.
 */
bool first_close_unmaps(void);
/* Visits often enough for the mapping to stay; skips the test if none can. */
void keep(const struct shared *shared);
void keep_here(void *shared); /* the same, for a peer to run */

#endif
