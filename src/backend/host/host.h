/* What the host back end offers beside the vtable: its allocator, and copies of plain memory. */
#ifndef IPCCACHE_BACKEND_HOST_H
#define IPCCACHE_BACKEND_HOST_H

#include "backend/backend.h"

#include <string.h>

/* The first bytes of a host handle, which tell it from any vendor's. */
#define HOST_HANDLE_MAGIC "ipcchost"

static inline bool host_is_handle(const void *handle)
{
    return memcmp(handle, HOST_HANDLE_MAGIC, sizeof(HOST_HANDLE_MAGIC) - 1) == 0;
}

#define PLAIN_NO_NATIVE_HANDLE                                                                     \
    "plain host memory has no native handle; use ipc_handle_export, or allocate it with "          \
    "ipccache_host_alloc"

extern const struct backend_kind host_memfd_kind, host_cma_kind;

/* Operations of backend_host. */
ipccache_status_t host_query(const void *ptr, struct backend_memory *memory);
uint64_t host_identify(const void *ptr);
ipccache_status_t host_inspect(const unsigned char *bytes, struct backend_traits *traits);

ipccache_status_t host_alloc(void **ptr, size_t size);
/* Freeing has two steps, so that the allocation's exports can be ended after it has stopped being
 * exportable and before its address can be used again. */
ipccache_status_t host_withdraw(void *ptr, size_t *size);
void host_unmap(void *ptr, size_t size);

/* The file behind one of this process's allocations, for as long as that lasts. */
int host_file(const void *ptr);
/* For a holder that maps such memory itself: an entry of this kind only keeps the file open. */
extern const struct backend_kind host_file_kind;
static inline int host_file_of(const struct backend_mapping *mapping)
{
    return (int)mapping->state[0];
}

/* Describes a range that no back end claims. INVALID if it is not readable memory. */
ipccache_status_t plain_describe(const void *ptr, size_t size, struct backend_memory *memory);
/* Whether this process can map the plain memory behind a descriptor's handle. UNSUPPORTED says why
 * not. With no lock held. */
ipccache_status_t plain_check_mappable(const unsigned char *handle, size_t handle_size);

/* A peer's plain memory, as a copy reaches it. */
struct plain_source {
    const struct backend_mapping *mapping; /* of host_cma_kind */
    char *attached; /* where XPMEM has mapped the same export; NULL for cross-memory attach */
};
/* Copies between local host memory and the owner's, `offset` bytes into what the owner exported. */
ipccache_status_t plain_transfer(const struct plain_source *source, size_t offset, void *local,
                                 size_t size, bool write);
/* Whether XPMEM can make a copy that cross-memory attach has failed with `status`. */
bool plain_needs_xpmem(const struct backend_mapping *mapping, ipccache_status_t status, bool write);

#endif
