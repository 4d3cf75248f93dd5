/* Finding a vendor's library in the process, and its functions in the library.
 *
 * A constructor runs under the dynamic loader's lock, and may call us. So nothing here, nor dlsym,
 * is called with a lock of ours held, or from pthread_once. */
#ifndef IPCCACHE_BACKEND_LOADER_H
#define IPCCACHE_BACKEND_LOADER_H

#include "backend/symbols.h"

#include <ipccache.h>

/* A number that changes whenever a library is loaded. It is above 0 and below 2^56. */
uint64_t loader_generation(void);
/* Whether the program has loaded a library whose file name starts with `name`. What follows ".so"
 * in `name` is ignored. Unlike the rest, this and loader_generation() wait for no constructor. */
bool loader_has(const char *name);
/* A handle for such a library, or NULL. Copies count from 0 in the order of loading. The handle is
 * never closed, so that the library cannot be unloaded under us. */
void *loader_find(const char *name, unsigned copy);
/* Loads a library that the program may not have; NULL if that fails. */
void *loader_load(const char *soname);
/* Fills `table`. NO_BACKEND names the first required function that is missing. */
ipccache_status_t loader_bind(void *library, const char *what, const struct loader_symbol *symbols,
                              size_t count, void *table);

#endif
