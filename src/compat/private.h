/* What libipccache exports for its own preload library, which is always of the same release. No
 * other program may call these. Change their version node with any change to them. */
#ifndef IPCCACHE_COMPAT_PRIVATE_H
#define IPCCACHE_COMPAT_PRIVATE_H

#include <ipccache/vendor.h>
#include <stdbool.h>

/* As ipccache_vendor_open, _close and _hsa_attach. by_runtime: the caller is an MPI runtime whose
 * own cache is off. Its mappings are kept as the API's are, and its close does not wait. */
IPCCACHE_API int ipccache_private_open(ipccache_backend_t backend,
                                       ipccache_vendor_open_fn vendor_open, void **ptr,
                                       const void *handle, unsigned flags, bool by_runtime);
IPCCACHE_API int ipccache_private_close(ipccache_backend_t backend,
                                        ipccache_vendor_close_fn vendor_close, void *ptr,
                                        bool by_runtime);
IPCCACHE_API int ipccache_private_attach(ipccache_vendor_hsa_attach_fn vendor_attach,
                                         const void *handle, size_t size, uint32_t agent_count,
                                         const void *agents, void **ptr, bool by_runtime);
/* The same for a runtime's own map and unmap of a CUDA handle. False if it is left to the runtime.
 */
IPCCACHE_API bool ipccache_private_map(void **ptr, const void *handle);
IPCCACHE_API bool ipccache_private_unmap(void *ptr);

/* Zeroed before an allocation's first try. */
struct compat_shortage {
    uint64_t deadline;
    uint64_t returning_bytes;
};
/* After an allocation of `size` bytes (0 if unknown) has failed: gets back what the caches of this
 * process and others pin, if that can help. The caller then tries again. True if more may come
 * back after that try. */
IPCCACHE_API bool ipccache_private_await_memory(ipccache_backend_t backend,
                                                struct compat_shortage *shortage, size_t size);
/* Ends the exports that overlap a range which the program is about to free or unmap. */
IPCCACHE_API void ipccache_private_before_free(const void *ptr, size_t size);
/* As export_hook(), export_unhook() and export_unhook_all(). They do not start the library. */
IPCCACHE_API void ipccache_private_hook(const void *base);
IPCCACHE_API void ipccache_private_unhook(const void *base);
IPCCACHE_API void ipccache_private_unhook_all(bool for_good);
/* Closes the idle mappings of a context, or with NULL of a device. */
IPCCACHE_API void ipccache_private_before_reset(ipccache_backend_t backend, const void *context,
                                                int device);
/* Has that process close its idle mappings, and waits until it has. */
IPCCACHE_API void ipccache_private_before_checkpoint(int pid);

/* As loader_find(), so that a fork beside the search is safe. */
IPCCACHE_API void *ipccache_private_find_library(const char *name, unsigned copy);
IPCCACHE_API void ipccache_private_log(ipccache_log_level_t level, const char *text);

#endif
