/* Finding the allocations under a range, and telling later whether they are still there. */
#include "backend/range.h"

#include "backend/host/host.h"
#include "base/error.h"
#include "base/process.h"

#include <stdlib.h>

/* A measurement asks the likeliest back end first, since the host's query and the search for new
 * back ends each take a lock. */
static ipccache_status_t range_first_part(const void *ptr, size_t size, bool measuring,
                                          const struct backend **backend,
                                          struct backend_memory *part)
{
    const struct backend *likely = measuring ? backend_chosen() : NULL;
    unsigned asked = likely ? backend_bit(likely) : 0;
    ipccache_status_t failure = backend_query(asked, ptr, backend, part);
    if (part->id)
        return IPCCACHE_SUCCESS;
    *backend = &backend_host;
    ipccache_status_t status = backend_host.query(ptr, part);
    if (!part->id)
        status = backend_query((measuring ? backend_start_all() : backend_started()) & ~asked, ptr,
                               backend, part);
    if (status != IPCCACHE_SUCCESS || part->id)
        return status;
    return failure != IPCCACHE_SUCCESS ? failure : plain_describe(ptr, size ? size : 1, part);
}

static ipccache_status_t range_append(struct backend_range *range,
                                      const struct backend_memory *part, bool keep)
{
    if (range->count == BACKEND_MAX_CHUNKS)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the range covers more than the limit of %d chunks; export it in pieces",
                         BACKEND_MAX_CHUNKS);
    if (keep && (range->count & (range->count - 1)) == 0) { /* it is full at each power of two */
        size_t room = range->count ? 2 * range->count : 1;
        struct backend_memory *parts = realloc(range->parts, room * sizeof(*parts));
        if (!parts)
            return error_no_memory();
        range->parts = parts;
    }
    if (keep)
        range->parts[range->count] = *part;
    range->count++;
    range->size += part->size;
    range->remedy = range->remedy ? range->remedy : part->remedy;
    return IPCCACHE_SUCCESS;
}

/* With `first`, only that part is kept, and there. */
static ipccache_status_t range_collect(const void *ptr, size_t size, struct backend_range *range,
                                       struct backend_memory *first)
{
    struct backend_memory part;
    ipccache_status_t status = range_first_part(ptr, size, first != NULL, &range->backend, &part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (first)
        *first = part;
    range->base = part.base;
    range->kind = backend_find_kind(range->backend, part.kind);
    size_t offset = (size_t)((const char *)ptr - part.base);
    while ((status = range_append(range, &part, !first)) == IPCCACHE_SUCCESS &&
           range->size - offset < size) {
        char *end = range->base + range->size;
        if (part.kind == IPCCACHE_KIND_VMM)
            status = GATED(range->backend->query(end, &part));
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (!part.id || part.kind != IPCCACHE_KIND_VMM || part.base != end)
            return error_set(IPCCACHE_ERR_INVALID,
                             "%zu bytes at %p run past the end of the allocation, which has %zu "
                             "bytes from there",
                             size, ptr, range->size - offset);
    }
    return status;
}

ipccache_status_t backend_range_find(const void *ptr, size_t size, struct backend_range *range)
{
    *range = (struct backend_range){0};
    ipccache_status_t status = GATED(range_collect(ptr, size, range, NULL));
    if (status != IPCCACHE_SUCCESS)
        free(range->parts);
    return status;
}

ipccache_status_t backend_range_measure(const void *ptr, size_t size, struct backend_range *range,
                                        struct backend_memory *first)
{
    *range = (struct backend_range){0};
    return process_exiting ? gate_closed_error() : range_collect(ptr, size, range, first);
}

static enum backend_liveness range_identify(const struct backend_range *range)
{
    if (range->count > 2 && range->kind->identify_chunks &&
        range->kind->identify_chunks(range->parts, range->count))
        return BACKEND_ALLOCATED;
    enum backend_liveness liveness = BACKEND_ALLOCATED;
    for (size_t i = 0; i < range->count && liveness == BACKEND_ALLOCATED; i++)
        liveness =
            backend_compare_ids(range->backend->identify(range->parts[i].base), range->parts[i].id);
    return liveness;
}

enum backend_liveness backend_range_check(const struct backend_range *range)
{
    return GATED_OR(range_identify(range), BACKEND_UNKNOWN);
}

bool backend_range_has(const struct backend_range *range, const struct backend_memory *part)
{
    const struct backend_memory *first = range->parts;
    for (size_t count = range->count; count > 1; count -= count / 2)
        first += first[count / 2].base <= part->base ? count / 2 : 0;
    return first->base == part->base && first->size == part->size && first->id == part->id;
}

bool backend_range_replaces(const struct backend_range *now, const struct backend_range *old)
{
    if (now->kind && !now->kind->maps) /* no back end claimed its first byte; the rest is unknown */
        return old->kind->maps && old->base <= now->base;
    if (!old->kind->maps)
        return true;
    for (size_t i = 0, j = 0; i < old->count && j < now->count;) {
        const struct backend_memory *a = &old->parts[i];
        const struct backend_memory *b = &now->parts[j];
        if (a->base < b->base + b->size && b->base < a->base + a->size &&
            (a->id != b->id || a->base != b->base || a->size != b->size))
            return true;
        if (a->base + a->size <= b->base + b->size)
            i++;
        else
            j++;
    }
    return false;
}

void backend_range_unshare(const struct backend_range *range, struct backend_share *share)
{
    if (range->kind->unshare) {
        struct error before = *error_last();
        GATED_VOID(range->kind->unshare(range->parts, share));
        error_restore(&before);
    }
    free(range->parts);
}
