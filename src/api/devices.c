/* The calls about devices and contexts. */
#include "api/api.h"

static ipccache_status_t api_set_peer(int device, int peer, bool enable)
{
    const struct backend *gpu;
    ipccache_status_t status = backend_need_gpu(&gpu);
    if (status != IPCCACHE_SUCCESS)
        return status;
    int count = GATED_OR(gpu->device_count(), -1);
    if (count < 0)
        return gate_closed_error();
    count = count < BACKEND_MAX_DEVICES ? count : BACKEND_MAX_DEVICES;
    if (device < 0 || device >= count || peer < 0 || peer >= count)
        return error_set(IPCCACHE_ERR_INVALID, "there is no device %d; this process sees %d",
                         device < 0 || device >= count ? device : peer, count);
    if (device == peer)
        return error_set(IPCCACHE_ERR_INVALID, "device %d cannot be its own peer", device);
    return runtime_set_peer(gpu, device, peer, enable);
}

ipccache_status_t ipccache_peer_enable(int device, int peer)
{
    API_CALL(api_set_peer(device, peer, true));
}

ipccache_status_t ipccache_peer_disable(int device, int peer)
{
    API_CALL(api_set_peer(device, peer, false));
}

static ipccache_status_t api_add_context(unsigned id, void *context, void *const *devices,
                                         unsigned count, int *first_device)
{
    if (!context || !devices)
        return api_null(context ? "devices" : "context");
    if (count == 0)
        return error_set(IPCCACHE_ERR_INVALID, "count is 0; a context needs at least one device");
    for (unsigned i = 0; i < count; i++)
        if (!devices[i])
            return api_null("one of the devices");
    const struct backend *backend;
    ipccache_status_t status = backend_allowed(id, &backend);
    if (status != IPCCACHE_SUCCESS)
        return status;
    int first = 0;
    status = GATED(backend->added_contexts->add(context, devices, count, &first));
    if (status == IPCCACHE_SUCCESS)
        status = backend_get(id, &backend);
    if (status == IPCCACHE_SUCCESS && first_device)
        *first_device = first;
    return status;
}

static ipccache_status_t api_remove_context(unsigned id, void *context)
{
    if (!context)
        return api_null("context");
    const struct backend *backend = backend_listed(id);
    if (!(backend_started() & backend_bit(backend)))
        return error_set(IPCCACHE_ERR_INVALID, "the context has not been added");
    return runtime_remove_context(backend, context);
}

ipccache_status_t ipccache_ze_add_context(void *context, void *const *devices, unsigned count,
                                          int *first_device)
{
    API_CALL(api_add_context(IPCCACHE_BACKEND_ZE, context, devices, count, first_device));
}

ipccache_status_t ipccache_ze_remove_context(void *context)
{
    API_CALL(api_remove_context(IPCCACHE_BACKEND_ZE, context));
}
