/* The owner's side of FETCH and PARTS. */
#ifndef IPCCACHE_IPC_PARTS_H
#define IPCCACHE_IPC_PARTS_H

#include "backend/range.h"
#include "ipc/wire.h"

/* Answers a FETCH with parts of that memory, or with the cause of a failure: STALE if `range` is
 * NULL. Calls the driver, and is for the service thread only. */
void parts_send(int fd, const struct wire_message *fetch, const struct backend_range *range,
                const struct backend_share *share);
/* Lets go of what made the parts cheaper, once nobody asks any more. Gives when that is due. */
uint64_t parts_serve(uint64_t now);

#endif
