/* Asking an owner for the parts of an export. They come over a connection that one open has to
 * itself, so no other thread is involved, and closing it drops whatever is still in flight. */
#ifndef IPCCACHE_IPC_FETCH_H
#define IPCCACHE_IPC_FETCH_H

#include "base/wait.h"
#include "ipc/dir.h"
#include "ipc/link.h"
#include "ipc/wire.h"

/* Start with `source` set to {fetch_next}, `inventory` to {fetch_list}, what the caller gives, and
 * the rest zeroed. */
struct fetch {
    struct backend_source source;
    struct backend_inventory inventory;
    struct locator locator;
    struct hash128 proof; /* the descriptor's key, or the native handle's */
    const struct link *link;
    bool many_parts;
    struct wait_limit *limit; /* each answer restarts it */

    uint32_t received; /* parts so far */
    bool starved;      /* it failed for lack of fds or memory */
    struct fetch_connection *connection;
};

ipccache_status_t fetch_next(struct backend_source *source, struct backend_part *part);
ipccache_status_t fetch_list(struct backend_inventory *inventory, struct backend_chunk *chunks,
                             size_t count);
void fetch_end(struct fetch *fetch);

#endif
