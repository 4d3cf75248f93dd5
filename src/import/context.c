/* The devices and contexts that entries are mapped in. */
#include "import/internal.h"

#include <stdlib.h>

struct device *device_get(const struct backend *backend, int ordinal)
{
    struct device *device = cache.devices;
    while (device && (device->backend != backend || device->queue.device != ordinal))
        device = device->next;
    if (device || !(device = calloc(1, sizeof(*device))))
        return device;
    device->backend = backend;
    device->queue.device = ordinal;
    clock_init_condition(&device->queue.work);
    LL_PREPEND(cache.devices, device);
    LL_PREPEND(cache.queues.next, &device->queue);
    return device;
}

uint64_t context_id(const struct backend *backend, const struct backend_context *ctx)
{
    uint64_t fields[] = {backend->id, (uint64_t)ctx->device, (uintptr_t)ctx->handle, ctx->token};
    return hash64(fields, sizeof(fields), 0);
}

ipccache_status_t context_get(const struct backend *backend, const struct backend_context *ctx,
                              bool current, struct context **context)
{
    for (struct context **link = &cache.contexts, *known; (known = *link) != NULL;) {
        bool same = !known->lost && known->device->backend == backend &&
                    known->ctx.device == ctx->device && known->ctx.handle == ctx->handle;
        if (same && known->ctx.token == ctx->token) {
            known->users++;
            *context = known;
            return IPCCACHE_SUCCESS;
        }
        if (same && !current)
            return context_lost_error();
        if (same)
            entries_lose_context(known);
        if (known->users > 0) {
            link = &known->next;
        } else {
            *link = known->next;
            free(known);
        }
    }
    struct device *device = device_get(backend, ctx->device);
    *context = device ? malloc(sizeof(**context)) : NULL;
    if (!*context)
        return error_no_memory();
    **context =
        (struct context){cache.contexts, device, *ctx, context_id(backend, ctx), .users = 1};
    cache.contexts = *context;
    if (!process_exiting)
        hit_globals.current[backend->id] = backend->current;
    return IPCCACHE_SUCCESS;
}
