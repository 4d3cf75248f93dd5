/* An export that export_repeat() could not serve: finding it under the lock, or making it. */
#include "export/internal.h"

#include <stdlib.h>

/* A run of chunks serves only ranges that touch its first and its last: if it reached further,
 * the free of a chunk outside the range would make the range's descriptors stale. */
static bool export_serves(const struct export *export, const struct export_request *request)
{
    const struct backend_range *memory = &export->memory;
    /* Regions let holders keep such memory idle, so their export has to end with the last of them,
     * and cannot be one that others rely on. */
    if (!memory->kind->stays_idle && export_is_registered(export) != request->registered)
        return false;
    size_t offset = (uintptr_t)request->ptr - (uintptr_t)memory->base;
    return descriptor_range_fits(offset, request->size, memory->size) &&
           offset < memory->parts[0].size &&
           request->ptr + request->size > memory->parts[memory->count - 1].base;
}

static struct export *export_look_up(const struct export_request *request)
{
    EXPORT_FOREACH (export, TREE_MAPPED, request->ptr, 1)
        if (export_serves(export, request))
            return export;
    return export_by_key(export_range_key(request->ptr, request->size));
}

static ipccache_status_t export_check_native(const struct backend_kind *kind,
                                             const struct export_request *request)
{
    if (request->native && kind->no_native_handle)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "%s", kind->no_native_handle);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t export_grant(struct export *export, const struct export_request *request)
{
    ipccache_status_t status = export_check_native(export->kind, request);
    if (status == IPCCACHE_SUCCESS && request->native && !export->native)
        status = export_publish_native(export);
    return status == IPCCACHE_SUCCESS ? request->grant(export, request) : status;
}

static void exports_confirm_and_unlock(void)
{
    if (exports.ending)
        holders_confirm();
    exports_unlock();
}

/* False if the range has no export, or had one of memory that has been freed. */
static bool export_again(const struct export_request *request, ipccache_status_t *status)
{
    exports_lock();
    struct export *export = export_look_up(request);
    enum backend_liveness liveness = BACKEND_ALLOCATED;
    if (export && export->kind->on_device) {
        export_pin(export);
        pthread_mutex_unlock(&exports.lock);
        liveness = backend_range_check(&export->memory);
        exports_lock();
        if (liveness == BACKEND_FREED)
            export_end(export, true);
        export_unpin(export);
    }
    bool found = export && export->state == EXPORT_LIVE;
    if (found && liveness == BACKEND_UNKNOWN)
        *status = error_set(IPCCACHE_ERR_DRIVER,
                            "the driver cannot say whether %p is still allocated, as after a GPU "
                            "fault",
                            (const void *)request->ptr);
    else if (found)
        *status = export_grant(export, request);
    exports_confirm_and_unlock();
    return found;
}

static void exports_end_replaced(const struct backend_range *memory)
{
    /* One copied range says nothing about another, and there may be very many. */
    enum export_tree end = memory->kind && !memory->kind->maps ? TREE_COPIED : EXPORT_TREES;
    exports_lock();
    for (enum export_tree tree = 0; tree < end; tree++)
        EXPORT_FOREACH (export, tree, memory->base, memory->size)
            if (backend_range_replaces(memory, &export->memory))
                export_end(export, true);
    exports_confirm_and_unlock();
}

static ipccache_status_t export_first(const struct export_request *request)
{
    struct backend_range memory;
    ipccache_status_t status = backend_range_find(request->ptr, request->size, &memory);
    if (status != IPCCACHE_SUCCESS)
        return status;
    exports_end_replaced(&memory);

    struct descriptor descriptor = {0};
    struct backend_share share = {0};
    status = memory.remedy ? error_set(IPCCACHE_ERR_UNSUPPORTED, "%s", memory.remedy)
                           : export_check_native(memory.kind, request);
    if (status == IPCCACHE_SUCCESS && request->check)
        status = request->check(&memory, request);
    if (status == IPCCACHE_SUCCESS)
        status = memory.backend->device_uuid(memory.parts->device, descriptor.uuid);
    if (status == IPCCACHE_SUCCESS)
        status = memory.kind->share(memory.parts, memory.count, &share);
    if (status != IPCCACHE_SUCCESS) {
        free(memory.parts);
        return status;
    }
    status = monitor_register(&memory, &share);
    if (status != IPCCACHE_SUCCESS) {
        backend_range_unshare(&memory, &share);
        return status;
    }
    descriptor_make_key(descriptor.head.key);
    if (request->registered && !memory.kind->stays_idle)
        descriptor.head.flags = DESCRIPTOR_MAY_IDLE;

    struct export *export;
    exports_lock();
    status = export_add(&memory, &share, &descriptor, &export);
    bool added = status == IPCCACHE_SUCCESS;
    if (added)
        status = export_grant(export, request);
    exports_confirm_and_unlock();
    if (!added)
        backend_range_unshare(&memory, &share);
    return status;
}

ipccache_status_t export_obtain(const struct export_request *request)
{
    ipccache_status_t status;
    if (export_again(request, &status))
        return status;
    pthread_mutex_lock(&exports.making);
    if (!export_again(request, &status))
        status = export_first(request);
    pthread_mutex_unlock(&exports.making);
    return status;
}

static ipccache_status_t export_describe(struct export *export,
                                         const struct export_request *request)
{
    export_mark_direct(export);
    repeat_describe(export, request->result, request->ptr, request->size);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t export_range(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    return export_obtain(&(struct export_request){
        .ptr = ptr, .size = size, .native = native, .grant = export_describe, .result = desc});
}
