/* The ipc_handle_* calls: the hit inline, and all else out of its way. */
#include "api/api.h"
#include "backend/host/xpmem.h"
#include "export/export.h"

#define SLOW __attribute__((noinline))

static ipccache_status_t api_export(ipccache_desc_t *desc, const void *ptr, size_t size,
                                    bool native)
{
    if (!desc)
        return api_null(native ? "handle" : "desc");
    if (!native)
        xpmem_load();
    ipccache_status_t status = api_begin_export(ptr, size);
    return status == IPCCACHE_SUCCESS ? GATED(export_range(desc, ptr, size, native)) : status;
}

static SLOW ipccache_status_t export_slowly(ipccache_desc_t *desc, const void *ptr, size_t size,
                                            bool native)
{
    API_CALL_AS(native ? "ipc_handle_get" : "ipc_handle_export",
                api_export(desc, ptr, size, native));
}

ipccache_status_t ipc_handle_export(ipccache_desc_t *desc, const void *ptr, size_t size)
{
    return export_repeat(desc, ptr, size, export_slowly);
}

ipccache_status_t ipc_handle_get(void *handle, void *ptr)
{
    ipccache_desc_t desc;
    if (UNLIKELY(!handle))
        return export_slowly(NULL, ptr, 1, true);
    ipccache_status_t status =
        export_repeat_native(&desc, ptr) ? IPCCACHE_SUCCESS : export_slowly(&desc, ptr, 1, true);
    if (status == IPCCACHE_SUCCESS)
        memcpy(handle, desc.bytes + offsetof(struct descriptor, handle), IPCCACHE_HANDLE_SIZE);
    return status;
}

size_t ipccache_desc_size(const ipccache_desc_t *desc)
{
    return desc ? descriptor_length(desc) : 0;
}

static SLOW ipccache_status_t open_slowly(void **ptr, const void *handle, const struct backend *gpu,
                                          enum import_caller caller, struct lease *owed)
{
    hit_undo(owed);
    API_CALL_AS("ipc_handle_open", ptr && handle ? runtime_open(ptr, handle, gpu, caller)
                                                 : api_null(ptr ? "handle" : "ptr"));
}

/* `gpu` is NULL for host memory. */
ALWAYS_INLINE ipccache_status_t open_handle(void **ptr, const void *handle,
                                            const struct backend *gpu, enum import_caller caller)
{
    struct lease *owed = NULL;
    if (LIKELY(hit_open(ptr, handle, gpu, &owed)))
        return IPCCACHE_SUCCESS;
    return open_slowly(ptr, handle, gpu, caller, owed);
}

/* A back end that has an `upper` serves meanwhile, but each miss looks for a better one. */
static __attribute__((noinline)) ipccache_status_t open_unchosen(void **ptr, const void *handle)
{
    struct lease *owed = NULL;
    if (hit_open(ptr, handle, backend_next(backend_started(), 0), &owed))
        return IPCCACHE_SUCCESS;
    return open_slowly(ptr, handle, NULL, CALLER_API, owed);
}

/* Not inlined, because it calls the driver, and the hit for host memory should not pay for that. */
static __attribute__((noinline)) ipccache_status_t open_on_gpu(void **ptr, const void *handle)
{
    const struct backend *gpu = backend_chosen();
    return LIKELY(gpu) ? open_handle(ptr, handle, gpu, CALLER_API) : open_unchosen(ptr, handle);
}

ipccache_status_t ipc_handle_open(void **ptr, const void *handle)
{
    if (UNLIKELY(!ptr || !handle))
        return open_slowly(ptr, handle, NULL, CALLER_API, NULL);
    return host_is_handle(handle) ? open_handle(ptr, handle, NULL, CALLER_API)
                                  : open_on_gpu(ptr, handle);
}

ipccache_status_t api_open_on_gpu(void **ptr, const void *handle, const struct backend *gpu,
                                  enum import_caller caller)
{
    return open_handle(ptr, handle, gpu, caller);
}

static SLOW ipccache_status_t close_slowly(void *ptr)
{
    API_CALL_AS("ipc_handle_close", ptr ? runtime_close(ptr) : api_null("ptr"));
}

ipccache_status_t ipc_handle_close(void *ptr)
{
    return LIKELY(hit_close(ptr)) ? IPCCACHE_SUCCESS : close_slowly(ptr);
}

static SLOW ipccache_status_t acquire_slowly(ipccache_ref_t *ref, const ipccache_desc_t *desc,
                                             int device, enum acquire_mode mode, struct lease *owed)
{
    hit_undo(owed);
    API_CALL_AS(mode == ACQUIRE_TRY ? "ipc_handle_try_acquire" : "ipc_handle_acquire",
                ref && desc ? runtime_acquire(ref, desc, device, mode)
                            : api_null(ref ? "desc" : "ref"));
}

ALWAYS_INLINE ipccache_status_t acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc,
                                        int device, enum acquire_mode mode)
{
    struct lease *owed = NULL;
    if (LIKELY(ref && desc && hit_descriptor(ref, desc, device, false, &owed)))
        return IPCCACHE_SUCCESS;
    return acquire_slowly(ref, desc, device, mode, owed);
}

/* Not inlined, because it calls the driver, and the hit for an ordinal should not pay for that. */
static __attribute__((noinline)) ipccache_status_t acquire_for_current(ipccache_ref_t *ref,
                                                                       const ipccache_desc_t *desc,
                                                                       int device,
                                                                       enum acquire_mode mode)
{
    return acquire(ref, desc, device, mode);
}

ipccache_status_t ipc_handle_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device)
{
    return device < 0 ? acquire_for_current(ref, desc, device, ACQUIRE_WAIT)
                      : acquire(ref, desc, device, ACQUIRE_WAIT);
}

ipccache_status_t ipc_handle_try_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc,
                                         int device)
{
    return device < 0 ? acquire_for_current(ref, desc, device, ACQUIRE_TRY)
                      : acquire(ref, desc, device, ACQUIRE_TRY);
}

ipccache_status_t ipc_handle_cancel_acquire(const ipccache_desc_t *desc, int device)
{
    API_CALL(desc ? runtime_cancel_acquire(desc, device) : api_null("desc"));
}

static ipccache_status_t zeroed_if_released(ipccache_ref_t *ref, ipccache_status_t status)
{
    if (status == IPCCACHE_SUCCESS)
        *ref = (ipccache_ref_t){0};
    return status;
}

static SLOW ipccache_status_t refuse_release(const ipccache_ref_t *ref)
{
    API_CALL_AS("ipc_handle_release", ref ? runtime_not_held(ref) : api_null("ref"));
}

ipccache_status_t ipc_handle_release(ipccache_ref_t *ref)
{
    if (LIKELY(ref && hit_release(ref, true)))
        return zeroed_if_released(ref, IPCCACHE_SUCCESS);
    return refuse_release(ref);
}

ipccache_status_t ipc_handle_release_async(ipccache_ref_t *ref, void *stream)
{
    API_CALL(ref ? zeroed_if_released(ref, pending_release(ref, NULL, stream)) : api_null("ref"));
}
