/* Finding a vendor's library in the process, and its functions in the library. */
#ifndef IPCCACHE_BACKEND_LOADER_H
#define IPCCACHE_BACKEND_LOADER_H

#include "backend/symbols.h"

#include <ipccache.h>

/* A handle for the first of the NULL-terminated sonames that the program has loaded; else NULL.
 * *seen, 0 at first, remembers a failure, so that the search is repeated only after a dlopen. */
void *loader_find(const char *const *sonames, unsigned long long *seen);
/* Handles for the loaded libraries whose file names start with `prefix`, in the order of loading.
 * Gives how many, or 0 if nothing has been loaded since the call that set *seen. */
size_t loader_find_all(const char *prefix, void **libraries, size_t most, unsigned long long *seen);
/* Fills `table`. NO_BACKEND names the first required function that is missing. */
ipccache_status_t loader_bind(void *library, const char *what, const struct loader_symbol *symbols,
                              size_t count, void *table);

#endif
