/* Holds a descriptor's memory for as long as a copy needs it. */
#include "copy/copy.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "copy/routes.h"
#include "runtime/runtime.h"

static ipccache_status_t copy_acquire_on(ipccache_ref_t *ref, const ipccache_desc_t *desc,
                                         int device, enum acquire_mode mode)
{
    struct lease *owed = NULL;
    bool plain = mode == ACQUIRE_TO_COPY && hit_is_descriptor(desc) &&
                 descriptor_kind_is_plain(desc->bytes[offsetof(struct descriptor_head, kind)]);
    if (hit_descriptor(ref, desc, device, plain, &owed))
        return IPCCACHE_SUCCESS;
    hit_undo(owed);
    return runtime_acquire(ref, desc, device, mode);
}

/* For the current device; in a thread that has none, for that of the local memory. */
static ipccache_status_t copy_acquire(ipccache_ref_t *ref, const struct copy_request *request)
{
    ipccache_status_t status =
        copy_acquire_on(ref, request->desc, IPCCACHE_CURRENT_DEVICE, ACQUIRE_TO_COPY);
    if (status != IPCCACHE_ERR_NO_BACKEND)
        return status;
    const struct backend *gpu;
    int device;
    ipccache_status_t asked = route_device_of(request->local, &gpu, &device);
    if (asked != IPCCACHE_SUCCESS)
        return asked;
    /* An ordinal means nothing to another vendor. */
    bool usable = gpu && gpu->id == request->desc->bytes[offsetof(struct descriptor_head, backend)];
    return !usable ? status : copy_acquire_on(ref, request->desc, device, ACQUIRE_TO_COPY);
}

/* The copy is under way, so the ref must stay until it is done: either the stream holds the ref, or
 * the caller waits. A driver that goes on refusing both has lost the stream, and the copy too. */
static ipccache_status_t copy_outlast(const ipccache_ref_t *ref, const struct route_vendor *vendor,
                                      void *stream, bool *held)
{
    enum {
        TRIES = 100
    };
    for (int left = TRIES;; left--) {
        *held = pending_release(ref, vendor->gpu, stream) != IPCCACHE_SUCCESS;
        ipccache_status_t status = *held ? route_wait(vendor, stream) : IPCCACHE_SUCCESS;
        if (status == IPCCACHE_SUCCESS || left == 1 || process_exiting)
            return status;
        (void)clock_pause(CLOCK_NEVER);
    }
}

/* Cross-memory attach comes first, since it maps nothing and does not wait for the owner. */
static ipccache_status_t copy_plain(const struct backend_mapping *mapping,
                                    const struct copy_request *request)
{
    struct plain_source source = {.mapping = mapping};
    ipccache_status_t status = route_plain(&source, request);
    if (status == IPCCACHE_SUCCESS || !plain_needs_xpmem(mapping, status, request->write))
        return status;
    struct error barred = *error_last();
    ipccache_status_t barred_status = status;
    ipccache_ref_t ref;
    status = copy_acquire_on(&ref, request->desc, IPCCACHE_CURRENT_DEVICE, ACQUIRE_WAIT);
    if (status == IPCCACHE_ERR_UNSUPPORTED) { /* the owner will not expose it */
        error_restore(&barred);
        return barred_status;
    }
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct import_target target;
    status = runtime_target(&ref, &target);
    if (status == IPCCACHE_SUCCESS) {
        source.attached = target.mapping->base;
        status = route_plain(&source, request);
    }
    (void)runtime_release(&ref, true);
    return status;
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
    ipccache_status_t status = runtime_target(ref, &target);
    if (status != IPCCACHE_SUCCESS || request->size == 0)
        return status;
    if (!ref->ptr) {
        struct copy_request in_export = *request;
        in_export.offset += word_at(request->desc, offsetof(struct descriptor_head, offset));
        return copy_plain(target.mapping, &in_export);
    }

    char *remote = (char *)ref->ptr + request->offset;
    struct route_vendor vendor = {.mapped = target.mapping ? remote : NULL};
    if (target.backend != &backend_host) {
        vendor.gpu = target.backend;
        vendor.ctx = target.ctx;
    }
    bool queued;
    status = route_direct(&vendor, request->write ? remote : request->local,
                          request->write ? request->local : remote, request->size, request->stream,
                          &queued);
    if (!queued || !target.mapping) /* The process's own memory is not ours to keep. */
        return status;
    return copy_outlast(ref, &vendor, request->stream, held);
}

ipccache_status_t copy_remote(const struct copy_request *request)
{
    ipccache_ref_t ref;
    ipccache_status_t status = copy_acquire(&ref, request);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool held = true;
    status = copy_held(&ref, request, &held);
    if (held)
        (void)runtime_release(&ref, true);
    return status;
}

ipccache_status_t copy_local(void *dst, const void *src, size_t size, void *stream)
{
    bool queued;
    return size == 0 ? IPCCACHE_SUCCESS
                     : route_direct(&(struct route_vendor){0}, dst, src, size, stream, &queued);
}
