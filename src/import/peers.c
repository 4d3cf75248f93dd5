/* Gives and takes other devices' access to the entries that are mapped on a device. */
#include "import/internal.h"

static ipccache_status_t peers_apply(const struct context *context, struct backend_mapping *mapping,
                                     uint64_t *peers)
{
    uint64_t wanted = context->device->peers;
    for (uint64_t differing; mapping->kind->set_peer && (differing = *peers ^ wanted) != 0;) {
        int peer = __builtin_ctzll(differing);
        ipccache_status_t status =
            GATED(mapping->kind->set_peer(&context->ctx, mapping, peer, wanted >> peer & 1));
        if (status != IPCCACHE_SUCCESS)
            return status;
        *peers ^= UINT64_C(1) << peer;
    }
    return IPCCACHE_SUCCESS;
}

ipccache_status_t peers_apply_first(const struct context *context, struct backend_mapping *mapping,
                                    uint64_t *peers)
{
    /* Its chunks may have come from mappings that were closed before a peer lost its access. */
    const struct device *device = context->device;
    *peers = mapping->kind->chunked ? device->past_peers & ~device->peers : 0;
    return peers_apply(context, mapping, peers);
}

/* Mappings may share their access, as those of one pool do. Then one that is being closed keeps the
 * others open to a disabled peer. A close that may wait for the GPU is not waited for. */
static bool peers_are_closing(const struct device *device)
{
    for (const struct entry *entry = cache.pending; entry; entry = entry->pending_next)
        if (entry->state == ENTRY_CLOSING && entry->mapping.kind->closing != CLOSE_DEVICE_THREAD &&
            entry->context->device == device && (entry->peers & ~device->peers))
            return true;
    return false;
}

static ipccache_status_t peers_apply_to_all(const struct device *device)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (struct entry *entry = cache.entries; entry && status == IPCCACHE_SUCCESS;
         entry = entry->all_next) {
        if (entry->context->device != device || entry->context->lost || entry->pinned_by ||
            entry->state == ENTRY_OPENING || entry->state == ENTRY_CLOSING)
            continue;
        entry_hold(entry);
        cache_unlock();
        status = peers_apply(entry->context, &entry->mapping, &entry->peers);
        cache_lock();
        entry_unhold(entry);
    }
    closer_wake();
    while (peers_are_closing(device) && !process_exiting)
        (void)clock_wait(&cache.changed, &cache.lock, CLOCK_NEVER);
    return status;
}

ipccache_status_t import_set_peers(const struct backend *backend, int ordinal, uint64_t peers)
{
    pthread_mutex_lock(&cache.peers_lock);
    cache_lock();
    struct device *device = device_get(backend, ordinal);
    if (device) {
        device->peers = peers;
        device->past_peers |= peers;
    }
    ipccache_status_t status = device ? peers_apply_to_all(device) : error_no_memory();
    cache_unlock();
    pthread_mutex_unlock(&cache.peers_lock);
    return status;
}
