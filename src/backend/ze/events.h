/* A context's events, which are made in pools and reused. */
#ifndef IPCCACHE_BACKEND_ZE_EVENTS_H
#define IPCCACHE_BACKEND_ZE_EVENTS_H

#include "backend/ze/api.h"

#include <pthread.h>
#include <stdbool.h>

struct ze_event {
    ze_event_handle_t handle;
    bool taken;
    struct ze_event *next_free;
};

struct ze_events {
    pthread_mutex_t lock; /* guards the rest; comes after the lock of the contexts */
    struct ze_event_pool *pools;
    struct ze_event *free;
};

/* An event that is not signalled. */
ipccache_status_t ze_event_take(struct ze_events *events, ze_context_handle_t context,
                                struct ze_event **event);
/* Once no command list will signal it any more. */
void ze_event_give_back(struct ze_events *events, struct ze_event *event);
bool ze_event_is_pending(const struct ze_event *event);

/* These two need the context to themselves. */
bool ze_events_pending(const struct ze_events *events);
void ze_events_destroy(struct ze_events *events);

#endif
