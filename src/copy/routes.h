/* Moving the bytes, by the route that suits their size and kinds of memory. Each copy that succeeds
 * is counted once. */
#ifndef IPCCACHE_COPY_ROUTES_H
#define IPCCACHE_COPY_ROUTES_H

#include "backend/backend.h"
#include "copy/copy.h"

/* The device that ptr is on; -1 for host memory. */
ipccache_status_t route_device_of(const void *ptr, int *device);
/* Between two addresses of this process. `context` is that of a GPU mapping at either end, or NULL.
 * *queued says whether the stream may still be at it. */
ipccache_status_t route_direct(const struct backend_context *ctx, void *dst, const void *src,
                               size_t size, void *stream, bool *queued);
/* To or from a peer's plain memory. Complete on return. */
ipccache_status_t route_plain(const struct backend_mapping *mapping,
                              const struct copy_request *request);
/* Returns once the stream's work so far is done. */
ipccache_status_t route_wait(const struct backend_context *ctx, void *stream);

#endif
