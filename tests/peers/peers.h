/* Other caches, driven through the same interface as this library for comparison. */
#ifndef PEERS_H
#define PEERS_H

#include "sender.h"

/* One mutex around two uthash tables. `ref` hands its entry to the caller, as acquire does; `open`
 * finds it again by address, as close must. */
extern const struct subject peer_mutex_ref, peer_mutex_open;

/* UCX's CUDA IPC cache, loaded on first use; NULL in a build that did not find UCX 1.22. */
extern const struct subject *const peer_ucx;
extern const struct sender *const peer_ucx_sender;

#endif
