/* The calls that give memory back, which need both the owner's and the holder's side. */
#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "fence/fence.h"
#include "ipc/presence.h"
#include "runtime/runtime.h"

void runtime_close_due(void)
{
    pending_collect();
    /* The service thread's work, since it may be behind or may not exist. */
    import_read_owners();
    (void)import_serve(clock_now());
    import_close_queued();
}

void runtime_forget_unused(bool may_wait)
{
    keep_forget();
    BACKEND_FOR_EACH (gpu, backend_started())
        backend_forget(gpu, 0, may_wait);
}

void runtime_trim(void)
{
    pending_collect();
    import_trim();
    fences_trim();
    runtime_forget_unused(true);
}

/* With CLOSE=manual it also closes our queued mappings meanwhile: no other thread will, and the
 * holder that we wait for may be revoking one of them. */
static ipccache_status_t reclaim_wait(const void *ptr, size_t size, uint64_t deadline,
                                      bool may_wait)
{
    bool closes = may_wait && settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL;
    if (closes)
        import_close_queued();
    return export_wait(ptr, size, deadline, closes ? import_close_queued : NULL);
}

/* An exiting process closes nothing, so two that waited for each other for ever would never end. */
static uint64_t reclaim_deadline(int timeout_ms)
{
    if (timeout_ms >= 0)
        return clock_after((uint64_t)timeout_ms * CLOCK_MS);
    return process_exiting ? clock_after(settings_get(SETTING_TIMEOUT)) : CLOCK_NEVER;
}

ipccache_status_t runtime_trim_owner(uint64_t owner, int timeout_ms)
{
    uint64_t deadline = reclaim_deadline(timeout_ms);
    if (timeout_ms != 0)
        pending_collect();
    requests_trim_owner(owner);
    import_evict_owner(owner);
    return timeout_ms != 0 ? import_await_owner(owner, deadline) : IPCCACHE_SUCCESS;
}

static ipccache_status_t reclaim_freed(const struct instance_request *request)
{
    bool sure = export_find_freed();
    ipccache_status_t status = reclaim_wait(NULL, 0, request->deadline, request->may_wait);
    if (status == IPCCACHE_SUCCESS && !sure)
        return error_set(IPCCACHE_ERR_DRIVER, "the driver cannot say whether every export is still "
                                              "allocated, as after a GPU fault");
    return status;
}

static ipccache_status_t reclaim_here(const struct instance_request *request)
{
    switch (request->operation) {
    case INSTANCE_REVOKE:
    case INSTANCE_FREED:
        export_end_range(request->ptr, request->size, request->operation == INSTANCE_FREED);
        return IPCCACHE_SUCCESS;
    case INSTANCE_BEFORE_FREE:
        export_before_free(request->ptr, request->size, request->deadline);
        return IPCCACHE_SUCCESS;
    case INSTANCE_WAIT:
        return reclaim_wait(request->ptr, request->size, request->deadline, request->may_wait);
    case INSTANCE_RECLAIM:
        return reclaim_freed(request);
    case INSTANCE_JOINED:
        presence_withdraw_hints();
        return IPCCACHE_SUCCESS;
    default:
        return IPCCACHE_SUCCESS;
    }
}

static ipccache_status_t reclaim_for_other_copy(const struct instance_request *request, int *code,
                                                const char **text)
{
    struct process_call call = process_begin_call();
    ipccache_status_t status = reclaim_here(request);
    *code = error_last()->code;
    *text = error_last()->text;
    process_end_call(call);
    return status;
}

struct instance runtime_instance = {.serve = reclaim_for_other_copy};

static ipccache_status_t reclaim_in_every_copy(struct instance_request request)
{
    ipccache_status_t here = reclaim_here(&request);
    ipccache_status_t there = instances_forward(&runtime_instance, &request);
    return there != IPCCACHE_SUCCESS ? there : here;
}

static void reclaim_end_range(enum instance_operation operation, const void *ptr, size_t size)
{
    (void)reclaim_in_every_copy(
        (struct instance_request){.operation = operation, .ptr = ptr, .size = size});
}

ipccache_status_t runtime_revoke(const void *ptr, size_t size, int timeout_ms)
{
    uint64_t deadline = reclaim_deadline(timeout_ms);
    size = size ? size : 1; /* every export of an allocation covers all of it */
    reclaim_end_range(INSTANCE_REVOKE, ptr, size);
    return reclaim_in_every_copy(
        (struct instance_request){INSTANCE_WAIT, timeout_ms != 0, ptr, size, deadline});
}

ipccache_status_t runtime_reclaim(int timeout_ms)
{
    return reclaim_in_every_copy((struct instance_request){INSTANCE_RECLAIM, timeout_ms != 0, NULL,
                                                           0, reclaim_deadline(timeout_ms)});
}

void runtime_before_free(const void *ptr, size_t size, uint64_t deadline)
{
    (void)reclaim_in_every_copy(
        (struct instance_request){INSTANCE_BEFORE_FREE, true, ptr, size, deadline});
}

/* Ends the device's exports and peers, since a later context may reuse its ordinal. */
static void context_forget_device(const struct backend *backend, int device)
{
    export_end_device(backend, device);
    for (int other = 0; other < BACKEND_MAX_DEVICES; other++) {
        (void)runtime_set_peer(backend, device, other, false);
        (void)runtime_set_peer(backend, other, device, false);
    }
}

static ipccache_status_t context_remove(const struct backend *backend, void *context)
{
    error_mute(true);
    for (int device = 0; device < backend->device_count(); device++) {
        struct backend_context ctx;
        if (backend->get_context(device, &ctx) == IPCCACHE_SUCCESS && ctx.handle == context)
            context_forget_device(backend, device);
    }
    error_mute(false);
    return backend->added_contexts->remove(context);
}

ipccache_status_t runtime_remove_context(const struct backend *backend, void *context)
{
    pending_collect();
    size_t in_use = import_trim_context(backend, context, -1);
    if (in_use)
        return error_set(IPCCACHE_ERR_BUSY,
                         "%zu mappings of that context are in use; release them first", in_use);
    return GATED(context_remove(backend, context));
}

ipccache_status_t runtime_host_alloc(void **ptr, size_t size)
{
    ipccache_status_t status = host_alloc(ptr, size);
    if (status == IPCCACHE_SUCCESS) /* plain memory may have been exported here, and freed */
        reclaim_end_range(INSTANCE_FREED, *ptr, size);
    return status;
}

ipccache_status_t runtime_host_free(void *ptr)
{
    size_t size;
    ipccache_status_t status = host_withdraw(ptr, &size);
    if (status == IPCCACHE_SUCCESS) {
        reclaim_end_range(INSTANCE_FREED, ptr, size);
        host_unmap(ptr, size);
    }
    return status;
}
