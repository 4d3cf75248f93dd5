/* Holds a descriptor's memory for as long as a copy needs it. */
#include "copy/copy.h"

#include "base/error.h"
#include "copy/routes.h"
#include "runtime/runtime.h"

static ipccache_status_t acquire_on(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device)
{
    struct lease *owed = NULL;
    bool plain = hit_is_descriptor(desc) &&
                 desc->bytes[offsetof(struct descriptor_head, kind)] == IPCCACHE_KIND_PLAIN;
    if (hit_descriptor(ref, desc, device, plain, &owed))
        return IPCCACHE_SUCCESS;
    hit_undo(owed);
    return runtime_acquire(ref, desc, device, ACQUIRE_TO_COPY);
}

/* For the current device; in a thread that has none, for that of the local memory. */
static ipccache_status_t acquire(ipccache_ref_t *ref, const struct copy_request *request)
{
    ipccache_status_t status = acquire_on(ref, request->desc, IPCCACHE_CURRENT_DEVICE);
    if (status != IPCCACHE_ERR_NO_BACKEND)
        return status;
    int device;
    ipccache_status_t asked = route_device_of(request->local, &device);
    if (asked != IPCCACHE_SUCCESS)
        return asked;
    return device < 0 ? status : acquire_on(ref, request->desc, device);
}

/* *held is false once the ref has been handed over to the stream. */
static ipccache_status_t copy_held(const ipccache_ref_t *ref, const struct copy_request *request,
                                   bool *held)
{
    if (request->offset > ref->size || request->size > ref->size - request->offset)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%zu bytes at offset %zu run past the descriptor's %zu bytes",
                         request->size, request->offset, ref->size);
    struct import_target target;
    ipccache_status_t status = import_target(ref, &target);
    if (status != IPCCACHE_SUCCESS || request->size == 0)
        return status;
    if (!ref->ptr)
        return route_plain(target.mapping, request);

    const struct backend_context *ctx = target.backend == &backend_host ? NULL : target.ctx;
    char *remote = (char *)ref->ptr + request->offset;
    bool queued;
    status = route_direct(ctx, request->write ? remote : request->local,
                          request->write ? request->local : remote, request->size, request->stream,
                          &queued);
    if (!queued || !target.mapping) /* The process's own memory is not ours to keep. */
        return status;
    *held = pending_release(ref, request->stream) != IPCCACHE_SUCCESS;
    /* The copy is under way, so if the stream cannot hold the ref, the caller has to wait. */
    return *held ? route_wait(ctx, request->stream) : IPCCACHE_SUCCESS;
}

ipccache_status_t copy_remote(const struct copy_request *request)
{
    ipccache_ref_t ref;
    ipccache_status_t status = acquire(&ref, request);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool held = true;
    status = copy_held(&ref, request, &held);
    if (held)
        (void)import_release(&ref, true);
    return status;
}

ipccache_status_t copy_local(void *dst, const void *src, size_t size, void *stream)
{
    bool queued;
    return size == 0 ? IPCCACHE_SUCCESS : route_direct(NULL, dst, src, size, stream, &queued);
}
