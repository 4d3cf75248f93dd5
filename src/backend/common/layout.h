/* Where a run of VMM chunks lies in its owner, and which chunks it has. It follows the handle in a
 * descriptor, so it is a released format. */
#ifndef IPCCACHE_BACKEND_COMMON_LAYOUT_H
#define IPCCACHE_BACKEND_COMMON_LAYOUT_H

#include "backend/kind.h"

struct layout {
    uint64_t address;       /* of the run, in the owner */
    uint64_t before, after; /* how far the owner may have other chunks on each side */
    uint64_t count;         /* of chunks */
    uint64_t digest;        /* of their ids and sizes; of a single chunk, its id */
};

/* The digest of a run's first `index` + 1 chunks, from that of its first `index`. */
uint64_t layout_digest(uint64_t digest, size_t index, uint64_t id, uint64_t size);
/* Adds the layout to a share whose handle is complete, if a descriptor has room for both. */
void layout_write(struct backend_share *share, const struct backend_memory *parts, size_t count,
                  size_t before, size_t after);
/* All zeros if the request has none. INVALID if it makes no sense. */
ipccache_status_t layout_read(const struct backend_request *request, struct layout *layout);
/* Fills in layout->count chunks, asking the owner if there are several, and checks them. */
ipccache_status_t layout_list(const struct backend_request *request, const struct layout *layout,
                              struct backend_chunk *list);

#endif
