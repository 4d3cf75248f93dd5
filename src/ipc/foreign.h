/* Foreign handles: checking one, naming it, and handing what it carries to a back end. */
#ifndef IPCCACHE_IPC_FOREIGN_H
#define IPCCACHE_IPC_FOREIGN_H

#include "ipc/descriptor.h"

/* A checked copy of an ipccache_foreign_t. Its `handle` and `pointer_data` are still the caller's.
 */
struct foreign {
    ipccache_foreign_t given;
    const struct backend_kind *kind;
    /* What the kind's open() takes. For a legacy one it is the native handle. */
    unsigned char handle[BACKEND_HANDLE_MAX];
    size_t handle_size;
    /* Names its link in the directory, and proves to the owner that one was given it. For a legacy
     * one it is the native handle's key, so an owner's ipc_handle_get counts as an announcement. */
    struct hash128 link_key;
    struct hash128 key; /* names it in the cache */
};

static inline bool foreign_has_fd(ipccache_foreign_type_t type)
{
    return type == IPCCACHE_FOREIGN_VMM_FD || type == IPCCACHE_FOREIGN_POOL_FD;
}

/* Whether it says which memory it is. An fd's number does not, and nor does a pool's handle. */
static inline bool foreign_is_named(const ipccache_foreign_t *given)
{
    return given->id || given->type == IPCCACHE_FOREIGN_LEGACY ||
           given->type == IPCCACHE_FOREIGN_VMM_FABRIC;
}

/* The handle of a type that has one, as IPCCACHE_HANDLE_SIZE bytes. They may be in `room`. */
ALWAYS_INLINE const void *foreign_handle(const ipccache_foreign_t *given,
                                         const struct backend *backend,
                                         unsigned char room[IPCCACHE_HANDLE_SIZE])
{
    size_t bare = backend->bare_handle_size;
    if (LIKELY(!bare) || given->type != IPCCACHE_FOREIGN_LEGACY)
        return given->handle;
    memset(room, 0, IPCCACHE_HANDLE_SIZE);
    memcpy(room, given->handle, bare);
    memcpy(room + bare, &given->size, sizeof(given->size));
    return room;
}

/* Of its names and up to 64 bytes of `handle`. It names a link, and so is a released format. */
struct hash128 foreign_key(const ipccache_foreign_t *given, const void *handle, size_t size);
/* May probe a back end, so no lock is held. */
ipccache_status_t foreign_read(const ipccache_foreign_t *given, size_t size,
                               struct foreign *foreign);

/* Gives a back end the one part that a VMM or pool handle carries. Start it with the rest zeroed.
 */
struct foreign_source {
    struct backend_source source; /* {foreign_source_next} */
    const ipccache_foreign_t *given;
    int taken; /* 1 more than an fd that was taken from another process */
};
ipccache_status_t foreign_source_next(struct backend_source *source, struct backend_part *part);
void foreign_source_end(const struct foreign_source *source);

#endif
