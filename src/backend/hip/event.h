/* Events in HIP streams. */
#ifndef IPCCACHE_BACKEND_HIP_EVENT_H
#define IPCCACHE_BACKEND_HIP_EVENT_H

#include "backend/backend.h"

/* Inside a scope. */
ipccache_status_t hip_event_enqueue(void *stream, void **event);
bool hip_event_done(void *event);

#endif
