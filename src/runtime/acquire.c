/* Turns a descriptor or a native handle that missed into a request for the cache. */
#include "backend/host/xpmem.h"
#include "base/error.h"
#include "base/process.h"
#include "export/export.h"
#include "runtime/runtime.h"

ipccache_status_t runtime_check_device(int device)
{
    if (device < IPCCACHE_CURRENT_DEVICE)
        return error_set(IPCCACHE_ERR_INVALID,
                         "device %d is neither an ordinal nor IPCCACHE_CURRENT_DEVICE", device);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t request_set_context(struct import_request *request, const struct backend *backend,
                                      int device)
{
    ipccache_status_t status = GATED(backend->get_context(device, &request->ctx));
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (request->ctx.device >= BACKEND_MAX_DEVICES)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "device %d is past the limit of %d devices",
                         request->ctx.device, BACKEND_MAX_DEVICES);
    request->backend = backend;
    if (!request->kind->maps)
        request->selector = HIT_COPY_SELECTOR;
    else if (device >= 0)
        request->selector = (uint32_t)device;
    else
        request->selector = hit_current_selector(backend->current ? request->ctx.token : 0);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t request_inspect(struct import_request *request)
{
    return GATED(request->backend->inspect(request->handle, &request->traits));
}

static bool acquire_is_by_xpmem(const struct descriptor *descriptor, enum acquire_mode mode)
{
    return descriptor->head.kind == IPCCACHE_KIND_PLAIN && mode != ACQUIRE_TO_COPY;
}

static ipccache_status_t request_from_descriptor(const struct descriptor *descriptor, int device,
                                                 enum acquire_mode mode,
                                                 struct import_request *request)
{
    const struct descriptor_head *head = &descriptor->head;
    *request = (struct import_request){
        .key = {{head->key[0], head->key[1]}},
        .handle_size = head->handle_size,
        .extra_size = descriptor_extra_size(descriptor),
        .locator = {descriptor->owner, descriptor_tag(head->key), descriptor->slot,
                    descriptor->stamp},
        .tracked = head->flags & DESCRIPTOR_TRACKED,
        .may_idle = head->flags & DESCRIPTOR_MAY_IDLE,
        .dir_mark = descriptor->dir_mark,
        .size = descriptor->allocation_size,
    };
    memcpy(request->handle, descriptor->handle, request->handle_size + request->extra_size);
    memcpy(request->uuid, descriptor->uuid, sizeof(request->uuid));
    const struct backend *backend;
    ipccache_status_t status = backend_get_mapper(head->backend, head->kind, &backend);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool by_xpmem = acquire_is_by_xpmem(descriptor, mode);
    request->kind = by_xpmem ? &host_xpmem_kind : backend_find_kind(backend, head->kind);
    if (!request->kind)
        return error_set(IPCCACHE_ERR_INVALID, "the %s back end shares no memory of kind %d",
                         backend->name, head->kind);
    status = request_set_context(request, backend, device);
    /* A context of its own keeps the mapping apart from the entry that copies of it use. */
    if (by_xpmem)
        request->ctx.handle = (void *)request->kind;
    if (status == IPCCACHE_SUCCESS && head->kind == IPCCACHE_KIND_DEVICE)
        status = request_inspect(request);
    request->traits.self_contained = head->flags & DESCRIPTOR_SELF_CONTAINED;
    return status;
}

static ipccache_status_t acquire_whole(const struct import_request *request, bool may_wait,
                                       ipccache_ref_t *ref)
{
    return may_wait ? import_acquire(request, &(struct import_attempt){.limit.may_wait = true}, ref)
                    : request_try(request, ref);
}

ipccache_status_t runtime_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device,
                                  enum acquire_mode mode)
{
    struct descriptor descriptor;
    ipccache_status_t status = runtime_check_device(device);
    if (status == IPCCACHE_SUCCESS)
        status = descriptor_decode(desc, &descriptor);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (acquire_is_by_xpmem(&descriptor, mode))
        status = plain_check_mappable(descriptor.handle, descriptor.head.handle_size);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (descriptor.owner == process_id()) {
        void *ptr;
        status = export_own_descriptor(&descriptor, &ptr);
        if (status == IPCCACHE_SUCCESS)
            *ref = (ipccache_ref_t){
                ptr, descriptor.head.size, {HIT_OWN_REF, hit_ref_seal(HIT_OWN_REF)}};
        return status;
    }

    struct import_request request;
    ipccache_ref_t whole;
    status = request_from_descriptor(&descriptor, device, mode, &request);
    if (status == IPCCACHE_SUCCESS)
        status = runtime_start();
    if (status == IPCCACHE_SUCCESS)
        status = acquire_whole(&request, mode != ACQUIRE_TRY, &whole);
    if (status != IPCCACHE_SUCCESS)
        return status;
    *ref = whole;
    ref->ptr = request.kind->maps ? (char *)whole.ptr + descriptor.head.offset : NULL;
    ref->size = descriptor.head.size;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t runtime_acquire_file(ipccache_ref_t *ref, const struct descriptor *descriptor,
                                       bool may_wait)
{
    struct import_request request;
    ipccache_status_t status =
        request_from_descriptor(descriptor, IPCCACHE_CURRENT_DEVICE, ACQUIRE_WAIT, &request);
    if (status != IPCCACHE_SUCCESS)
        return status;
    /* The context and the selector keep it apart from a mapping of the same memory. */
    request.kind = &host_file_kind;
    request.ctx.handle = (void *)request.kind;
    request.selector = HIT_COPY_SELECTOR;
    return acquire_whole(&request, may_wait, ref);
}

ipccache_status_t runtime_cancel_acquire(const ipccache_desc_t *desc, int device)
{
    struct descriptor descriptor;
    ipccache_status_t status = descriptor_decode(desc, &descriptor);
    if (status == IPCCACHE_SUCCESS)
        status = runtime_check_device(device);
    if (status != IPCCACHE_SUCCESS || descriptor.owner == process_id())
        return status;
    struct import_request request;
    status = request_from_descriptor(&descriptor, device, ACQUIRE_TRY, &request);
    if (status == IPCCACHE_SUCCESS)
        request_cancel(&request);
    return status;
}

static bool handle_is_blank(const void *handle)
{
    static const unsigned char blank[IPCCACHE_HANDLE_SIZE];
    return memcmp(handle, blank, sizeof(blank)) == 0;
}

ipccache_status_t runtime_open(void **ptr, const void *handle, const struct backend *backend,
                               enum import_caller caller)
{
    if (handle_is_blank(handle))
        return error_set(IPCCACHE_ERR_INVALID, "the handle is all zeros");
    if (host_is_handle(handle))
        backend = &backend_host;
    ipccache_status_t status = backend ? IPCCACHE_SUCCESS : backend_need_gpu(&backend);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct import_request request = {
        .kind = backend->native_kind,
        .caller = caller,
        .native = true,
        .key = descriptor_handle_key(backend, handle),
        .handle_size = IPCCACHE_HANDLE_SIZE,
    };
    memcpy(request.handle, handle, IPCCACHE_HANDLE_SIZE);

    ipccache_ref_t whole;
    whole.ptr = export_own_handle(request.key, &whole.size);
    if (whole.ptr) {
        status = caller == CALLER_API
                     ? own_open(whole.ptr)
                     : error_set(IPCCACHE_ERR_INVALID, "the handle is this process's own");
    } else {
        status = request_set_context(&request, backend, IPCCACHE_CURRENT_DEVICE);
        if (status == IPCCACHE_SUCCESS)
            status = request_inspect(&request);
        if (status == IPCCACHE_SUCCESS)
            status = runtime_start();
        if (status == IPCCACHE_SUCCESS && caller == CALLER_PROGRAM)
            request.allowance = keep_allowance(&request);
        if (status == IPCCACHE_SUCCESS)
            status =
                import_acquire(&request, &(struct import_attempt){.limit.may_wait = true}, &whole);
    }
    if (status == IPCCACHE_SUCCESS)
        *ptr = whole.ptr;
    return status;
}

ipccache_status_t runtime_close(const void *ptr)
{
    if (import_close(ptr) || own_close(ptr))
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_INVALID,
                     "%p is not open: close takes exactly the address that ipc_handle_open gave, "
                     "once for each open",
                     ptr);
}

static int device_with_uuid(const struct backend *gpu, const unsigned char *wanted)
{
    for (int device = 0, count = gpu->device_count(); device < count; device++) {
        unsigned char uuid[BACKEND_UUID_SIZE];
        if (gpu->device_uuid(device, uuid) == IPCCACHE_SUCCESS &&
            memcmp(uuid, wanted, sizeof(uuid)) == 0)
            return device;
    }
    return -1;
}

int runtime_find_device(const struct descriptor *descriptor)
{
    const struct descriptor_head *head = &descriptor->head;
    const struct backend *gpu;
    error_mute(true);
    bool usable = backend_get_mapper(head->backend, head->kind, &gpu) == IPCCACHE_SUCCESS &&
                  gpu != &backend_host;
    int device = usable ? GATED_OR(device_with_uuid(gpu, descriptor->uuid), -1) : -1;
    error_mute(false);
    return device;
}
