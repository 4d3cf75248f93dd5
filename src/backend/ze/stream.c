/* Copies and events. A stream is an immediate command list of the program's. Level Zero has no
 * default one, so NULL stands for a synchronous list of ours, whose work is always done. */
#include "backend/ze/context.h"
#include "backend/ze/operations.h"
#include "base/error.h"

#include <stdlib.h>

/* A barrier in a command list. It can outlive its context, so it holds a token and no pointer to
 * it. */
struct barrier {
    struct backend_context ctx;
    struct ze_event *event; /* NULL on our own list */
};

static bool list_is_ours(const void *stream)
{
    return !stream || stream == IPCCACHE_SYNC;
}

static ipccache_status_t list_check(ze_command_list_handle_t list)
{
    ze_bool_t immediate = 1;
    if (ze_api.zeCommandListIsImmediate &&
        ze_api.zeCommandListIsImmediate(list, &immediate) == ZE_RESULT_SUCCESS && !immediate)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "this command list is recorded, so it may run after any release; pass an "
                         "immediate command list");
    return IPCCACHE_SUCCESS;
}

static int ordinal_of(const struct backend_context *ctx)
{
    return ctx ? ctx->device : IPCCACHE_CURRENT_DEVICE;
}

static ipccache_status_t list_copy_now(struct ze_device *device, void *dst, const void *src,
                                       size_t size)
{
    ze_command_queue_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                    .mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pthread_mutex_lock(&device->list_lock);
    if (!device->list)
        status = ZE_CALL(zeCommandListCreateImmediate, device->context->handle, device->handle,
                         &desc, &device->list);
    if (status == IPCCACHE_SUCCESS)
        status =
            ZE_CALL(zeCommandListAppendMemoryCopy, device->list, dst, src, size, NULL, 0, NULL);
    pthread_mutex_unlock(&device->list_lock);
    return status;
}

ipccache_status_t ze_copy(const struct backend_context *ctx, void *dst, const void *src,
                          size_t size, void *stream)
{
    ipccache_status_t status;
    if (!list_is_ours(stream)) {
        status = list_check(stream);
        return status == IPCCACHE_SUCCESS
                   ? ZE_CALL(zeCommandListAppendMemoryCopy, stream, dst, src, size, NULL, 0, NULL)
                   : status;
    }
    int ordinal = ordinal_of(ctx);
    struct backend_memory memory;
    if (!ctx && ((ze_query(dst, &memory) == IPCCACHE_SUCCESS && memory.id) ||
                 (ze_query(src, &memory) == IPCCACHE_SUCCESS && memory.id)))
        ordinal = memory.device;
    struct ze_device *device;
    ze_contexts_enter();
    status = ze_device_need(ordinal, &device);
    if (device)
        status = list_copy_now(device, dst, src, size);
    ze_contexts_leave();
    return status;
}

/* An event serves only lists of its context. An old loader cannot say which that is. */
static int ordinal_of_list(ze_command_list_handle_t list, const struct backend_context *ctx)
{
    ze_context_handle_t handle;
    const struct ze_context *context = NULL;
    if (ze_api.zeCommandListGetContextHandle &&
        ze_api.zeCommandListGetContextHandle(list, &handle) == ZE_RESULT_SUCCESS)
        context = ze_context_find(handle);
    return context ? context->devices[0].ordinal : ordinal_of(ctx);
}

/* A barrier, since a list need not run its commands in order. */
static ipccache_status_t barrier_append(const struct backend_context *ctx,
                                        ze_command_list_handle_t list, struct barrier *barrier)
{
    struct ze_device *device;
    ipccache_status_t status = ze_device_need(ordinal_of_list(list, ctx), &device);
    if (!device)
        return status;
    struct ze_context *context = device->context;
    barrier->ctx = (struct backend_context){.device = device->ordinal, .token = device->token};
    status = list_check(list);
    if (status == IPCCACHE_SUCCESS)
        status = ze_event_take(&context->events, context->handle, &barrier->event);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = ZE_CALL(zeCommandListAppendBarrier, list, barrier->event->handle, 0, NULL);
    if (status != IPCCACHE_SUCCESS)
        ze_event_give_back(&context->events, barrier->event);
    return status;
}

ipccache_status_t ze_stream_wait(const struct backend_context *ctx, void *stream)
{
    if (list_is_ours(stream))
        return IPCCACHE_SUCCESS;
    struct barrier barrier = {0};
    ze_contexts_enter();
    ipccache_status_t status = barrier_append(ctx, stream, &barrier);
    if (status == IPCCACHE_SUCCESS && barrier.event)
        status = ZE_CALL(zeEventHostSynchronize, barrier.event->handle, UINT64_MAX);
    /* After a failed wait the list may still signal it, so it is not reused. */
    if (status == IPCCACHE_SUCCESS)
        ze_event_give_back(&ze_device_of(&barrier.ctx)->context->events, barrier.event);
    ze_contexts_leave();
    return status;
}

ipccache_status_t ze_event_record(const struct backend_context *ctx, void *stream, void **event)
{
    struct barrier *made = calloc(1, sizeof(*made));
    if (!made)
        return error_no_memory();
    ze_contexts_enter();
    ipccache_status_t status =
        list_is_ours(stream) ? IPCCACHE_SUCCESS : barrier_append(ctx, stream, made);
    ze_contexts_leave();
    if (status == IPCCACHE_SUCCESS)
        *event = made;
    else
        free(made);
    return status;
}

bool ze_event_done(void *event)
{
    const struct barrier *made = event;
    ze_contexts_enter();
    /* A context is only removed once all its events are signalled. */
    struct ze_device *device = made->event ? ze_device_of(&made->ctx) : NULL;
    bool reached = !device || !ze_event_is_pending(made->event);
    if (device && reached)
        ze_event_give_back(&device->context->events, made->event);
    ze_contexts_leave();
    if (reached)
        free(event);
    return reached;
}
