/* Finding out what memory lies under a range. */
#include "backend/host/host.h"
#include "export/internal.h"

#include <stdlib.h>

static ipccache_status_t first_part(const void *ptr, size_t size, const struct backend **backend,
                                    struct backend_memory *part)
{
    *backend = &backend_host;
    ipccache_status_t status = backend_host.query(ptr, part);
    if (!part->id)
        status = backend_query(backend_started(), ptr, backend, part);
    if (status != IPCCACHE_SUCCESS || part->id)
        return status;
    return plain_describe(ptr, size ? size : 1, part);
}

static ipccache_status_t append(struct export_memory *memory, const struct backend_memory *part)
{
    if (memory->count == EXPORT_MAX_PARTS)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the range covers more than the limit of %d chunks; export it in pieces",
                         EXPORT_MAX_PARTS);
    if ((memory->count & (memory->count - 1)) == 0) { /* full at each power of two */
        size_t room = memory->count ? 2 * memory->count : 1;
        struct backend_memory *parts = realloc(memory->parts, room * sizeof(*parts));
        if (!parts)
            return error_no_memory();
        memory->parts = parts;
    }
    memory->parts[memory->count++] = *part;
    memory->size += part->size;
    memory->remedy = memory->remedy ? memory->remedy : part->remedy;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t describe(const void *ptr, size_t size, struct export_memory *memory)
{
    struct backend_memory part;
    ipccache_status_t status = first_part(ptr, size, &memory->backend, &part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    memory->base = part.base;
    memory->kind = backend_find_kind(memory->backend, part.kind);
    size_t offset = (size_t)((const char *)ptr - part.base);
    while ((status = append(memory, &part)) == IPCCACHE_SUCCESS && memory->size - offset < size) {
        char *end = memory->base + memory->size;
        if (part.kind == IPCCACHE_KIND_VMM)
            status = memory->backend->query(end, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (!part.id || part.kind != IPCCACHE_KIND_VMM || part.base != end)
            return error_set(IPCCACHE_ERR_INVALID,
                             "%zu bytes at %p run past the end of the allocation, which has %zu "
                             "bytes from there",
                             size, ptr, memory->size - offset);
    }
    return status;
}

ipccache_status_t export_describe(const void *ptr, size_t size, struct export_memory *memory)
{
    *memory = (struct export_memory){0};
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = describe(ptr, size, memory);
    gate_leave();
    if (status != IPCCACHE_SUCCESS)
        free(memory->parts);
    return status;
}
