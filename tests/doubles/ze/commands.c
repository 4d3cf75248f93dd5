/* Command lists and events. A recorded list can be made and asked about, but runs nothing. */
#include "driver.h"

#include <stdlib.h>

struct _ze_command_list_handle_t {
    ze_context_handle_t context;
    struct sim_stream *stream; /* NULL if it is recorded */
    bool synchronous, appending;
};

struct _ze_event_pool_handle_t {
    ze_context_handle_t context;
    uint32_t count, events;
};

struct _ze_event_handle_t {
    ze_event_pool_handle_t pool;
    _Atomic uint32_t signalled;
    struct sim_mark last_use;
};

static ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *immediate,
                               ze_command_list_handle_t *made)
{
    if (!context_has(context, device))
        return ZE_RESULT_ERROR_DEVICE_LOST;
    ze_command_list_handle_t list = calloc(1, sizeof(*list));
    if (!list)
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    list->context = context;
    if (immediate) {
        list->stream = sim_stream_create(device->ordinal, context, SIM_STREAM_INDEPENDENT);
        list->synchronous = immediate->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    }
    context->children++;
    *made = list;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListCreate(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                const ze_command_list_desc_t *desc,
                                ze_command_list_handle_t *phCommandList)
{
    CONTEXT_CALL(hContext);
    (void)desc;
    return create_list(hContext, hDevice, NULL, phCommandList);
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                         const ze_command_queue_desc_t *altdesc,
                                         ze_command_list_handle_t *phCommandList)
{
    CONTEXT_CALL(hContext);
    return create_list(hContext, hDevice, altdesc, phCommandList);
}

ze_result_t zeCommandListDestroy(ze_command_list_handle_t hCommandList)
{
    CONTEXT_CALL(hCommandList->context);
    if (hCommandList->stream)
        sim_stream_destroy(hCommandList->stream);
    hCommandList->context->children--;
    free(hCommandList);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListGetContextHandle(ze_command_list_handle_t hCommandList,
                                          ze_context_handle_t *phContext)
{
    SIM_CALL();
    *phContext = hCommandList->context;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListIsImmediate(ze_command_list_handle_t hCommandList, ze_bool_t *pIsImmediate)
{
    SIM_CALL();
    *pIsImmediate = hCommandList->stream != NULL;
    return ZE_RESULT_SUCCESS;
}

static void submit_event(ze_command_list_handle_t list, ze_event_handle_t event,
                         enum sim_work_kind kind)
{
    if (event->pool->context != list->context)
        sim_violation("an event was used on a list of another context");
    struct sim_work work = {.kind = kind, .size = 4, .value = 1};
    if (kind == SIM_WORK_STORE)
        work.dst = (void *)&event->signalled;
    else
        work.src = (void *)&event->signalled;
    (void)sim_submit(list->stream, &work);
    event->last_use = sim_stream_mark(list->stream);
}

static ze_result_t append(ze_command_list_handle_t list, const struct sim_work *work,
                          ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits)
{
    if (!list->stream)
        return ZE_RESULT_SUCCESS;
    if (list->appending)
        sim_violation("two threads used one command list at once");
    list->appending = true;
    for (uint32_t i = 0; i < wait_count; i++)
        submit_event(list, waits[i], SIM_WORK_AWAIT);
    enum sim_status status = SIM_OK;
    if (work)
        status = list->synchronous ? sim_run(list->stream, work) : sim_submit(list->stream, work);
    if (signal && status == SIM_OK)
        submit_event(list, signal, SIM_WORK_STORE);
    if (list->synchronous)
        sim_mark_wait(sim_stream_mark(list->stream));
    list->appending = false;
    return status == SIM_OK ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

/* A copy makes its own two ranges resident, so they need only exist. */
ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t hCommandList, void *dstptr,
                                          const void *srcptr, size_t size,
                                          ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                          ze_event_handle_t *phWaitEvents)
{
    CONTEXT_CALL(hCommandList->context);
    struct sim_work work = {.kind = SIM_WORK_COPY, .dst = dstptr, .src = srcptr, .size = size};
    return append(hCommandList, &work, hSignalEvent, numWaitEvents, phWaitEvents);
}

ze_result_t zeCommandListAppendBarrier(ze_command_list_handle_t hCommandList,
                                       ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                       ze_event_handle_t *phWaitEvents)
{
    CONTEXT_CALL(hCommandList->context);
    return append(hCommandList, NULL, hSignalEvent, numWaitEvents, phWaitEvents);
}

ze_result_t zeEventPoolCreate(ze_context_handle_t hContext, const ze_event_pool_desc_t *desc,
                              uint32_t numDevices, ze_device_handle_t *phDevices,
                              ze_event_pool_handle_t *phEventPool)
{
    CONTEXT_CALL(hContext);
    (void)numDevices;
    (void)phDevices;
    ze_event_pool_handle_t pool = malloc(sizeof(*pool));
    if (!pool)
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    *pool = (struct _ze_event_pool_handle_t){.context = hContext, .count = desc->count};
    hContext->children++;
    *phEventPool = pool;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventPoolDestroy(ze_event_pool_handle_t hEventPool)
{
    CONTEXT_CALL(hEventPool->context);
    if (hEventPool->events)
        sim_violation("an event pool was destroyed before its events");
    hEventPool->context->children--;
    free(hEventPool);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventCreate(ze_event_pool_handle_t hEventPool, const ze_event_desc_t *desc,
                          ze_event_handle_t *phEvent)
{
    CONTEXT_CALL(hEventPool->context);
    if (desc->index >= hEventPool->count)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    ze_event_handle_t event = calloc(1, sizeof(*event));
    if (!event)
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    event->pool = hEventPool;
    hEventPool->events++;
    *phEvent = event;
    return ZE_RESULT_SUCCESS;
}

/* Waits for the command that has just signalled it to retire. */
static bool settle(ze_event_handle_t event)
{
    if (event->signalled)
        sim_mark_wait(event->last_use);
    if (sim_mark_reached(event->last_use))
        return true;
    sim_violation("an event was reset or destroyed while a command list still had it");
    return false;
}

ze_result_t zeEventDestroy(ze_event_handle_t hEvent)
{
    CONTEXT_CALL(hEvent->pool->context);
    if (!settle(hEvent))
        return ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE;
    hEvent->pool->events--;
    free(hEvent);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostReset(ze_event_handle_t hEvent)
{
    SIM_CALL();
    (void)settle(hEvent);
    hEvent->signalled = 0;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostSignal(ze_event_handle_t hEvent)
{
    SIM_CALL();
    hEvent->signalled = 1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventQueryStatus(ze_event_handle_t hEvent)
{
    SIM_CALL();
    return hEvent->signalled ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

ze_result_t zeEventHostSynchronize(ze_event_handle_t hEvent, uint64_t timeout)
{
    SIM_CALL();
    const uint64_t step_us = 100;
    for (uint64_t waited = 0; !hEvent->signalled; waited += step_us * 1000) {
        if (waited >= timeout)
            return ZE_RESULT_NOT_READY;
        sim_sleep(step_us);
    }
    return ZE_RESULT_SUCCESS;
}
