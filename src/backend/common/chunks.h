/* Mapping a run of VMM chunks side by side, for any vendor that has them. */
#ifndef IPCCACHE_BACKEND_COMMON_CHUNKS_H
#define IPCCACHE_BACKEND_COMMON_CHUNKS_H

#include "backend/backend.h"

/* A call that fails sets the error, and may set *refusal. */
struct chunks_driver {
    /* Sets mapping->base. */
    ipccache_status_t (*reserve)(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal);
    /* Imports one chunk and maps it at `at`, so that the mapping alone keeps it alive. */
    ipccache_status_t (*map)(const struct backend_request *request, struct backend_mapping *mapping,
                             const struct backend_part *part, char *at,
                             enum backend_refusal *refusal);
    /* Once every chunk is mapped: gives the request's device access to them. */
    ipccache_status_t (*finish)(const struct backend_request *request, char *base,
                                enum backend_refusal *refusal);
};

/* Takes one part at a time from `source`, so that any number of chunks needs few fds. After
 * a failure the caller undoes what its `driver` has done. */
ipccache_status_t chunks_open(const struct chunks_driver *driver,
                              const struct backend_request *request, struct backend_source *source,
                              struct backend_mapping *mapping, enum backend_refusal *refusal);

#endif
