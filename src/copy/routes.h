/* Moving the bytes, by the route that suits their size and kinds of memory. Each copy that succeeds
 * is counted once. */
#ifndef IPCCACHE_COPY_ROUTES_H
#define IPCCACHE_COPY_ROUTES_H

#include "backend/host/host.h"
#include "copy/copy.h"

/* The device that ptr is on, and its vendor; -1 and NULL for host memory. */
ipccache_status_t route_device_of(const void *ptr, const struct backend **gpu, int *device);

/* Whose stream and copy to use. */
struct route_vendor {
    const struct backend *gpu;         /* NULL while neither end is known to be device memory */
    const struct backend_context *ctx; /* of a GPU mapping at either end, or NULL */
    const void *mapped;                /* the end that is in a mapping of ours, or NULL */
};
/* Between two addresses of this process. Fills in vendor->gpu. *queued says whether the copy may
 * still be in the stream. */
ipccache_status_t route_direct(struct route_vendor *vendor, void *dst, const void *src, size_t size,
                               void *stream, bool *queued);
/* To or from a peer's plain memory. Complete on return. */
ipccache_status_t route_plain(const struct plain_source *source,
                              const struct copy_request *request);
/* Returns once the stream's work so far is done. */
ipccache_status_t route_wait(const struct route_vendor *vendor, void *stream);

#endif
