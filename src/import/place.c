/* The contexts that mappings live in, and what happens when one is reset. */
#include "base/log.h"
#include "base/process.h"
#include "import/internal.h"

#include <stdlib.h>

/* The back end knows which of these mappings went with the context, and does not close those. */
void place_lose(struct place *place)
{
    log_info("the context of device %d was reset; forgetting its mappings", place->where.device);
    place->lost = true;
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next) {
        if (mapping->key.place != place)
            continue;
        /* A new mapping may get the same address, and a close must then mean that one. */
        struct name *name;
        LL_FOREACH (mapping->names, name) {
            if (name->native)
                lease_cancel(name);
        }
        mapping_end_names(mapping);
        closer_hurry(mapping);
    }
}

struct place *place_get(const struct backend *backend, const struct backend_context *where)
{
    struct place *place;
    struct place *replaced = NULL;
    LL_FOREACH (cache.places, place) {
        if (place->lost || place->backend != backend || place->where.device != where->device ||
            place->where.handle != where->handle)
            continue;
        if (place->where.token == where->token)
            return place;
        replaced = place;
    }
    place = calloc(1, sizeof(*place));
    if (!place)
        return NULL;
    if (replaced)
        place_lose(replaced);
    place->backend = backend;
    place->where = *where;
    LL_PREPEND(cache.places, place);
    if (backend != &backend_host && !process_exiting) {
        hit_globals.current[backend->id] = backend->current;
        hit_globals.gpu = backend;
    }
    return place;
}

ipccache_status_t import_set_context(struct import_request *request, const struct backend *backend,
                                     int device)
{
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = backend->get_context(device, &request->ctx);
    gate_leave();
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (request->ctx.device >= BACKEND_MAX_DEVICES)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "device %d is past the limit of %d devices",
                         request->ctx.device, BACKEND_MAX_DEVICES);
    request->backend = backend;
    request->selector = device >= 0
                            ? (uint32_t)device
                            : hit_current_selector(backend->current ? request->ctx.token : 0);
    if (request->kind == IPCCACHE_KIND_PLAIN)
        request->selector = HIT_PLAIN_SELECTOR;
    return IPCCACHE_SUCCESS;
}
