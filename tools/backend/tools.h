/* What a program does with a vendor directly: start it, allocate, and use its uncached IPC calls.
 * For the ipccache command, the benchmarks and the tests; no part of the library. */
#ifndef IPCCACHE_TOOLS_BACKEND_H
#define IPCCACHE_TOOLS_BACKEND_H

#include <ipccache.h>

/* A call that gives an int gives 0, or the vendor's own error code. */
struct backend_tools {
    /* Loads and starts the runtime, so that the library finds it, and gives the number of devices.
     * With none, `why` has the reason; else the runtime's version. */
    int (*start)(char *why, size_t why_size);
    int (*device_name)(int device, char *name, size_t name_size);
    int (*set_device)(int device); /* for this thread */
    int (*alloc)(void **ptr, size_t size);
    int (*free)(void *ptr);
    int (*copy)(void *dst, const void *src, size_t size); /* complete on return */
    int (*memory_free)(size_t *free_bytes, size_t *total_bytes);
    /* NULL where the vendor's handle does not open in another process unaided. */
    int (*get)(void *handle, void *ptr);
    int (*open)(void **ptr, const void *handle);
    int (*close)(void *ptr);
};

/* NULL if this build has no such back end. */
const struct backend_tools *backend_tools(ipccache_backend_t id);

#endif
