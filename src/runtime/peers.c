/* Peer access between two devices: first the pair, then each mapping; disabling goes back. */
#include "base/error.h"
#include "base/fork.h"
#include "runtime/runtime.h"

#include <pthread.h>

static struct {
    pthread_mutex_t lock; /* held for a whole change, and so across driver calls */
    uint64_t enabled[BACKEND_COUNT][BACKEND_MAX_DEVICES]; /* a bit for each peer */
} peers;
FORK_ZEROES(peers);

/* All or nothing: a failure puts back what had been changed. */
static ipccache_status_t peers_change(const struct backend *backend, int device, int peer,
                                      bool enable)
{
    uint64_t *enabled = &peers.enabled[backend->id][device];
    uint64_t wanted = *enabled ^ UINT64_C(1) << peer;
    ipccache_status_t status =
        enable ? GATED(backend->peer_devices(device, peer, true)) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = import_set_peers(backend, device, wanted);
    if (status == IPCCACHE_SUCCESS && !enable)
        status = GATED(backend->peer_devices(device, peer, false));
    if (status == IPCCACHE_SUCCESS) {
        *enabled = wanted;
        return status;
    }

    struct error cause = *error_last();
    (void)import_set_peers(backend, device, *enabled);
    if (enable)
        (void)GATED(backend->peer_devices(device, peer, false));
    error_restore(&cause);
    return status;
}

ipccache_status_t runtime_set_peer(const struct backend *backend, int device, int peer, bool enable)
{
    if (!backend->peer_devices)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "the %s back end has no peer access",
                         backend->name);
    pthread_mutex_lock(&peers.lock);
    ipccache_status_t status =
        (peers.enabled[backend->id][device] >> peer & 1) == enable
            ? error_set(IPCCACHE_ERR_ALREADY, "device %d's access to device %d is already %s", peer,
                        device, enable ? "enabled" : "disabled")
            : peers_change(backend, device, peer, enable);
    pthread_mutex_unlock(&peers.lock);
    return status;
}
