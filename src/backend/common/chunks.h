/* Mapping runs of VMM chunks, for any vendor that has them. Runs of one owner that overlap share
 * their chunks, so that each is imported once for a device. windows.h has the table. */
#ifndef IPCCACHE_BACKEND_COMMON_CHUNKS_H
#define IPCCACHE_BACKEND_COMMON_CHUNKS_H

#include "backend/common/windows.h"

enum chunks_unmapping {
    UNMAP_UNDO, /* after a failed open, in its thread */
    UNMAP_CLOSE,
    UNMAP_FINAL, /* a close, after which the window has no chunk and gets none */
};

/* A call that fails sets the error, and may set *refusal. */
struct chunks_driver {
    struct window_rules rules;
    ipccache_status_t (*reserve)(const struct backend_request *request, size_t size, char **base,
                                 enum backend_refusal *refusal);
    void (*unreserve)(const struct window *window);
    /* Imports one chunk and maps it, so that the mapping alone keeps it alive. Even if it fails, it
     * notes in the chunk what there is to undo. */
    ipccache_status_t (*map)(const struct backend_request *request, struct chunk *chunk,
                             const struct backend_part *part, enum backend_refusal *refusal);
    /* Gives the request's device access to adjacent chunks that have just been mapped. */
    ipccache_status_t (*finish)(const struct backend_request *request, char *base, size_t size,
                                enum backend_refusal *refusal);
    /* Gives back adjacent chunks that pin memory, of which all are mapped or none is. Notes in each
     * how far it has got. */
    enum backend_closure (*unmap)(struct window *window, struct chunk **chunks, size_t count,
                                  enum chunks_unmapping how);
    ipccache_status_t (*set_peer)(char *base, size_t size, int peer, bool enable);
};

/* The operations of struct backend_kind, for a thread that is ready to call the driver. The open
 * takes one part at a time from `source`, so that any number of chunks needs few fds. */
ipccache_status_t chunks_open(const struct chunks_driver *driver,
                              const struct backend_request *request, struct backend_source *source,
                              struct backend_mapping *mapping, enum backend_refusal *refusal);
enum backend_closure chunks_close(const struct chunks_driver *driver,
                                  struct backend_mapping *mapping);
ipccache_status_t chunks_set_peer(const struct chunks_driver *driver,
                                  const struct backend_mapping *mapping, int peer, bool enable);
bool chunks_next(const struct backend_mapping *mapping, size_t *next, struct backend_chunk *chunk);

#endif
