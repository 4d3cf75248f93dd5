/* Peer access: which other devices may use the mappings that were acquired on a device. */
#include "base/process.h"
#include "import/internal.h"

#include <stdlib.h>

ipccache_status_t peers_apply(struct mapping *mapping)
{
    const struct place *place = mapping->key.place;
    if (place->where.device < 0 || !mapping->mapped.kind->set_peer)
        return IPCCACHE_SUCCESS;
    uint64_t wanted = cache.peers[place->where.device];
    for (uint64_t differing; (differing = mapping->peers ^ wanted) != 0;) {
        int peer = __builtin_ctzll(differing);
        if (!gate_enter())
            return gate_closed_error();
        ipccache_status_t status = mapping->mapped.kind->set_peer(&place->where, &mapping->mapped,
                                                                  peer, wanted >> peer & 1);
        gate_leave();
        if (status != IPCCACHE_SUCCESS)
            return status;
        mapping->peers ^= UINT64_C(1) << peer;
    }
    return IPCCACHE_SUCCESS;
}

static struct mapping *pin_next(struct mapping *mapping, int device)
{
    for (; mapping; mapping = mapping->all_next) {
        const struct place *place = mapping->key.place;
        if (place->where.device == device && !place->lost && !mapping->pinned_by &&
            (mapping->state == MAPPING_OPEN || mapping->state == MAPPING_QUEUED)) {
            mapping->pins++;
            break;
        }
    }
    return mapping;
}

/* A pool's imports share their access, so one that is being closed still keeps the others open. */
static bool is_closing_with_old_peers(int device)
{
    for (const struct mapping *mapping = cache.pending; mapping; mapping = mapping->pending_next)
        if (mapping->state == MAPPING_CLOSING &&
            mapping->mapped.kind->closing != CLOSE_DEVICE_THREAD &&
            mapping->key.place->where.device == device && (mapping->peers & ~cache.peers[device]))
            return true;
    return false;
}

/* Brings the device's mappings into line with cache.peers, as far as the first failure. */
static ipccache_status_t apply_to_all(int device)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    cache_lock();
    for (struct mapping *mapping = pin_next(cache.all, device); mapping;) {
        cache_unlock();
        status = peers_apply(mapping);
        cache_lock();
        mapping->pins--;
        mapping = status == IPCCACHE_SUCCESS ? pin_next(mapping->all_next, device) : NULL;
    }
    closer_wake();
    pthread_cond_broadcast(&cache.changed);
    while (is_closing_with_old_peers(device) && !process_exiting)
        (void)clock_wait(&cache.changed, &cache.lock, CLOCK_NEVER);
    cache_unlock();
    return status;
}

static ipccache_status_t link_devices(const struct backend *backend, int device, int peer,
                                      bool enable)
{
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = backend->peer_devices(device, peer, enable);
    gate_leave();
    return status;
}

/* All or nothing: a failure puts back what had been changed. */
static ipccache_status_t change(const struct backend *backend, int device, int peer, bool enable)
{
    ipccache_status_t status =
        enable ? link_devices(backend, device, peer, true) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    cache.peers[device] ^= UINT64_C(1) << peer;
    status = apply_to_all(device);
    if (status == IPCCACHE_SUCCESS && !enable)
        status = link_devices(backend, device, peer, false);
    if (status == IPCCACHE_SUCCESS)
        return status;

    struct error cause = *error_last();
    cache.peers[device] ^= UINT64_C(1) << peer;
    (void)apply_to_all(device);
    if (enable)
        (void)link_devices(backend, device, peer, false);
    error_restore(&cause);
    return status;
}

ipccache_status_t import_peer(const struct backend *backend, int device, int peer, bool enable)
{
    if (!backend->peer_devices)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "the %s back end has no peer access",
                         backend->name);
    pthread_mutex_lock(&cache.peers_lock);
    ipccache_status_t status =
        (cache.peers[device] >> peer & 1) == enable
            ? error_set(IPCCACHE_ERR_ALREADY, "device %d's access to device %d is already %s", peer,
                        device, enable ? "enabled" : "disabled")
            : change(backend, device, peer, enable);
    pthread_mutex_unlock(&cache.peers_lock);
    return status;
}
