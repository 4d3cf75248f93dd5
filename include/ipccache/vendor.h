/* What <ipccache/cuda.h>, <ipccache/hip.h> and <ipccache/hsa.h> are built on. Programs use those.
 *
 * Each call is given the vendor's own function, and returns the vendor's own error code. Whatever
 * the cache cannot do goes to that function, so every failure is the vendor's.
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_VENDOR_H
#define IPCCACHE_VENDOR_H

#include <ipccache.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Laid out, and passed, like CUipcMemHandle, cudaIpcMemHandle_t and hipIpcMemHandle_t. */
typedef struct {
    char bytes[IPCCACHE_HANDLE_SIZE];
} ipccache_vendor_handle_t;

typedef int (*ipccache_vendor_get_fn)(void *handle, void *ptr);
typedef int (*ipccache_vendor_open_fn)(void **ptr, ipccache_vendor_handle_t handle, unsigned flags);
typedef int (*ipccache_vendor_close_fn)(void *ptr);

IPCCACHE_API int ipccache_vendor_get(ipccache_backend_t backend, ipccache_vendor_get_fn vendor_get,
                                     void *handle, void *ptr);
IPCCACHE_API int ipccache_vendor_open(ipccache_backend_t backend,
                                      ipccache_vendor_open_fn vendor_open, void **ptr,
                                      const void *handle, unsigned flags);
/* Waits for the GPU as the vendor's close does. */
IPCCACHE_API int ipccache_vendor_close(ipccache_backend_t backend,
                                       ipccache_vendor_close_fn vendor_close, void *ptr);

/* ROCr's get and open have signatures of their own; its close is as above. Since 1.1. */
typedef int (*ipccache_vendor_hsa_create_fn)(void *ptr, size_t size, void *handle);
typedef int (*ipccache_vendor_hsa_attach_fn)(const void *handle, size_t size, uint32_t agent_count,
                                             const void *agents, void **ptr);
IPCCACHE_API int ipccache_vendor_hsa_create(ipccache_vendor_hsa_create_fn vendor_create, void *ptr,
                                            size_t size, void *handle);
IPCCACHE_API int ipccache_vendor_hsa_attach(ipccache_vendor_hsa_attach_fn vendor_attach,
                                            const void *handle, size_t size, uint32_t agent_count,
                                            const void *agents, void **ptr);

/* With IPCCACHE_STATS=y, logs one line if no get, open or close above has been called. */
IPCCACHE_API void ipccache_vendor_report(void);

#ifdef __cplusplus
}
#endif

/* Defines ipccache_GET, ipccache_OPEN and ipccache_CLOSE for one vendor's three calls. They are
 * inline so that they call the very runtime that the program is linked with, a static one too. */
/* NOLINTBEGIN(bugprone-macro-parentheses): some are types */
#define IPCCACHE_VENDOR_CALLS(backend, error_t, handle_t, ptr_t, get, open, close)                 \
    static inline int ipccache_call_##get(void *handle, void *ptr)                                 \
    {                                                                                              \
        return (int)get((handle_t *)handle, (ptr_t)ptr);                                           \
    }                                                                                              \
    static inline int ipccache_call_##open(void **ptr, ipccache_vendor_handle_t bytes,             \
                                           unsigned flags)                                         \
    {                                                                                              \
        handle_t handle;                                                                           \
        __builtin_memcpy(&handle, &bytes, sizeof(handle));                                         \
        return (int)open((ptr_t *)ptr, handle, flags);                                             \
    }                                                                                              \
    static inline int ipccache_call_##close(void *ptr)                                             \
    {                                                                                              \
        return (int)close((ptr_t)ptr);                                                             \
    }                                                                                              \
    static inline error_t ipccache_##get(handle_t *handle, ptr_t ptr)                              \
    {                                                                                              \
        return (error_t)ipccache_vendor_get(backend, ipccache_call_##get, handle, (void *)ptr);    \
    }                                                                                              \
    static inline error_t ipccache_##open(ptr_t *ptr, handle_t handle, unsigned int flags)         \
    {                                                                                              \
        return (error_t)ipccache_vendor_open(backend, ipccache_call_##open, (void **)ptr, &handle, \
                                             flags);                                               \
    }                                                                                              \
    static inline error_t ipccache_##close(ptr_t ptr)                                              \
    {                                                                                              \
        return (error_t)ipccache_vendor_close(backend, ipccache_call_##close, (void *)ptr);        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
