/* Holds this process's service thread up in the CUDA double, while it answers a peer's miss. */
#ifndef CONFORMANCE_HELD_SERVICE_H
#define CONFORMANCE_HELD_SERVICE_H

#include "harness/test.h"

#define SERVICE_CALL "cuMemRetainAllocationHandle"

/* Gives the peer, for service_resume(). Nothing else may be waiting in the double. */
static inline struct peer *service_hold(void)
{
    static struct shared chunk;
    struct peer *peer = peer_start(.env = {"IPCCACHE_TIMEOUT=inf"});
    chunk = share_kind(NULL, VMM_CHUNK, MEMORY_VMM);
    DRIVER(hold)(SERVICE_CALL, true);
    peer_begin(peer, touch_here, &chunk);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    return peer;
}

static inline void service_resume(struct peer *peer)
{
    DRIVER(hold)(SERVICE_CALL, false);
    peer_finish(peer);
}

#endif
