/* Mapping a run of VMM chunks side by side, for any vendor that has them. */
#include "backend/common/chunks.h"

#include "base/error.h"

ipccache_status_t chunks_open(const struct chunks_driver *driver,
                              const struct backend_request *request, struct backend_source *source,
                              struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (!source)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "VMM chunks come from their owner, which is out of reach; both processes "
                         "need the same IPCCACHE_DIR, and IPCCACHE_TRACK=y");
    /* The first part comes before the reservation, so that a refusal leaves nothing to undo. */
    struct backend_part part;
    ipccache_status_t status = source->next(source, &part);
    if (status == IPCCACHE_SUCCESS)
        status = driver->reserve(request, mapping, refusal);
    if (status != IPCCACHE_SUCCESS)
        return status;

    for (size_t mapped = 0; mapped < request->size; mapped += part.size) {
        status = mapped ? source->next(source, &part) : IPCCACHE_SUCCESS;
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (part.size == 0 || part.size > request->size - mapped)
            return error_set(IPCCACHE_ERR_INVALID,
                             "the owner's chunks do not add up to the descriptor's %zu bytes",
                             request->size);
        status = driver->map(request, mapping, &part, mapping->base + mapped, refusal);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    status = driver->finish(request, mapping->base, refusal);
    if (status != IPCCACHE_SUCCESS)
        return status;
    mapping->size = request->size;
    return IPCCACHE_SUCCESS;
}
