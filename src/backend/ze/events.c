/* Pools of events. A pool costs a GPU allocation, so each has many. */
#include "backend/ze/events.h"

#include "base/error.h"

#include <stdlib.h>

enum {
    POOL_EVENTS = 64
};

struct ze_event_pool {
    ze_event_pool_handle_t handle;
    struct ze_event_pool *next;
    uint32_t made;
    struct ze_event events[POOL_EVENTS];
};

static ipccache_status_t events_add_pool(struct ze_events *events, ze_context_handle_t context)
{
    struct ze_event_pool *pool = calloc(1, sizeof(*pool));
    if (!pool)
        return error_no_memory();
    ze_event_pool_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = POOL_EVENTS};
    ipccache_status_t status = ZE_CALL(zeEventPoolCreate, context, &desc, 0, NULL, &pool->handle);
    if (status != IPCCACHE_SUCCESS) {
        free(pool);
        return status;
    }
    pool->next = events->pools;
    events->pools = pool;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t events_add(struct ze_events *events, ze_context_handle_t context)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (!events->pools || events->pools->made == POOL_EVENTS)
        status = events_add_pool(events, context);
    struct ze_event_pool *pool = events->pools;
    if (!pool || pool->made == POOL_EVENTS)
        return status;
    struct ze_event *event = &pool->events[pool->made];
    ze_event_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                            .index = pool->made,
                            .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                            .wait = ZE_EVENT_SCOPE_FLAG_HOST};
    status = ZE_CALL(zeEventCreate, pool->handle, &desc, &event->handle);
    if (status == IPCCACHE_SUCCESS) {
        pool->made++;
        events->free = event;
    }
    return status;
}

ipccache_status_t ze_event_take(struct ze_events *events, ze_context_handle_t context,
                                struct ze_event **event)
{
    pthread_mutex_lock(&events->lock);
    ipccache_status_t status = events->free ? ZE_CALL(zeEventHostReset, events->free->handle)
                                            : events_add(events, context);
    if (status == IPCCACHE_SUCCESS && events->free) {
        *event = events->free;
        events->free = (*event)->next_free;
        (*event)->taken = true;
    }
    pthread_mutex_unlock(&events->lock);
    return status;
}

void ze_event_give_back(struct ze_events *events, struct ze_event *event)
{
    pthread_mutex_lock(&events->lock);
    event->taken = false;
    event->next_free = events->free;
    events->free = event;
    pthread_mutex_unlock(&events->lock);
}

bool ze_event_is_pending(const struct ze_event *event)
{
    /* A lost device runs nothing more. Any other error says nothing, so the work may be running. */
    ze_result_t result = ze_api.zeEventQueryStatus(event->handle);
    return result != ZE_RESULT_SUCCESS && result != ZE_RESULT_ERROR_DEVICE_LOST;
}

bool ze_events_pending(const struct ze_events *events)
{
    for (const struct ze_event_pool *pool = events->pools; pool; pool = pool->next)
        for (uint32_t i = 0; i < pool->made; i++)
            if (pool->events[i].taken && ze_event_is_pending(&pool->events[i]))
                return true;
    return false;
}

void ze_events_destroy(struct ze_events *events)
{
    while (events->pools) {
        struct ze_event_pool *pool = events->pools;
        events->pools = pool->next;
        for (uint32_t i = 0; i < pool->made; i++)
            (void)ze_api.zeEventDestroy(pool->events[i].handle);
        (void)ze_api.zeEventPoolDestroy(pool->handle);
        free(pool);
    }
    pthread_mutex_destroy(&events->lock);
}
