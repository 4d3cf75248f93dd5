/* Announcing a foreign handle: it must be one of the memory that it is announced for. */
#include "export/internal.h"

static bool announce_is_native(const struct export *export, const struct foreign *foreign)
{
    if (export->kind != foreign->kind || export->kind->no_native_handle)
        return false;
    struct hash128 own = descriptor_handle_key(export->kind->backend, export->share.handle);
    return memcmp(&own, &foreign->link_key, sizeof(own)) == 0;
}

/* One runtime may lie on another, whose shorter handles then stand for its memory too. */
static bool announce_is_lower(const struct backend_range *memory, const struct foreign *foreign)
{
    return memory->kind != foreign->kind && foreign->kind->backend->bare_handle_size &&
           memory->kind->on_device && !memory->kind->no_native_handle;
}

static ipccache_status_t announce_check_memory(const struct backend_range *memory,
                                               const struct export_request *request)
{
    const struct foreign *foreign = request->foreign;
    size_t size = foreign->given.size;
    if (memory->kind != foreign->kind && !announce_is_lower(memory, foreign))
        return error_set(IPCCACHE_ERR_INVALID, "the handle is for %s memory, and that at %p is %s",
                         foreign->kind->name, (void *)memory->base, memory->kind->name);
    if (memory->kind->chunked ? size != memory->size : size > memory->size)
        return error_set(IPCCACHE_ERR_INVALID, "`size` is %zu, and the %s at %p has %zu bytes",
                         size, memory->kind->chunked ? "chunk" : "allocation", (void *)memory->base,
                         memory->size);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t announce_check_handle(const struct export *export,
                                               const struct foreign *foreign)
{
    size_t bare = foreign->kind->backend->bare_handle_size;
    bool right = announce_is_lower(&export->memory, foreign)
                     ? memcmp(export->share.handle, foreign->handle, bare) == 0
                     : export->kind->no_native_handle || announce_is_native(export, foreign);
    return right ? IPCCACHE_SUCCESS
                 : error_set(
                       IPCCACHE_ERR_INVALID,
                       "that is not the handle of the allocation at %p, as ipc_handle_get gives it",
                       (void *)export->memory.base);
}

static ipccache_status_t announce_grant(struct export *export, const struct export_request *request)
{
    const struct foreign *foreign = request->foreign;
    export_mark_direct(export);
    repeat_remember(export, request->ptr);
    struct export *older = export_by_handle(foreign->link_key);
    ipccache_status_t status = announce_check_memory(&export->memory, request);
    if (status != IPCCACHE_SUCCESS || older == export)
        return status;
    status = announce_check_handle(export, foreign);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (older) /* its name has been given out again, so its memory has been freed */
        export_end(older, true);
    return announce_is_native(export, foreign) ? export_publish_native(export)
                                               : announcement_add(export, foreign->link_key);
}

ipccache_status_t export_announce(const void *ptr, const struct foreign *foreign)
{
    return export_obtain(&(struct export_request){.ptr = ptr,
                                                  .size = 1,
                                                  .foreign = foreign,
                                                  .check = announce_check_memory,
                                                  .grant = announce_grant});
}

bool export_is_announced(const void *ptr, const struct foreign *foreign)
{
    struct descriptor found;
    if (!repeat_find((ipccache_desc_t *)&found, ptr) || foreign->given.size > found.allocation_size)
        return false;
    exports_lock();
    const struct export *export = export_by_handle(foreign->link_key);
    bool announced = export && export->tag == descriptor_tag(found.head.key);
    exports_unlock();
    return announced;
}
