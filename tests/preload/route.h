/* One way in which a program reaches a vendor's IPC calls. Each is a module built from route*.c. */
#ifndef PRELOAD_ROUTE_H
#define PRELOAD_ROUTE_H

#include <stdbool.h>
#include <stddef.h>

/* Each call gives the vendor's own code. */
struct route_calls {
    int (*get)(void *handle, void *ptr);
    int (*open)(void **ptr, const void *handle, unsigned flags);
    int (*close)(void *ptr);
};

struct route {
    struct route_calls vendor;
    struct route_calls header; /* the same with ipccache_ before each name; else NULLs */
    int (*alloc)(void **ptr, size_t size);
    int (*free)(void *ptr);
    int (*unmap)(void *ptr, size_t size); /* NULL for the CUDA runtime, and for a header */
    int (*reset)(void);
    int (*last_error)(void);  /* clears it */
    int (*hip_version)(void); /* as 602 for 6.2; NULL but on HIP */
    bool starts_itself;
};

extern __attribute__((visibility("default"))) const struct route route;

#endif
