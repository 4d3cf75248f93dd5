/* The contexts that the program has handed over, and the ordinals of their devices. */
#ifndef IPCCACHE_BACKEND_ZE_CONTEXT_H
#define IPCCACHE_BACKEND_ZE_CONTEXT_H

#include "backend/ze/events.h"
#include "backend/ze/quirks.h"

/* A device within one context. In two contexts it has two ordinals. */
struct ze_device {
    ze_device_handle_t handle;
    struct ze_context *context;
    int ordinal;
    uint64_t token; /* never reused, as ordinals and handles are */
    unsigned char uuid[BACKEND_UUID_SIZE];
    bool tiled;                    /* spreads each allocation over its sub-devices */
    pthread_mutex_t list_lock;     /* guards list; comes after the lock of the contexts */
    ze_command_list_handle_t list; /* synchronous; made on first need */
};

struct ze_context {
    ze_context_handle_t handle;
    struct ze_context *next;
    struct ze_quirks quirks;
    struct ze_events events;
    unsigned count;
    struct ze_device devices[];
};

/* Between these no context is added or removed. What follows them here needs that. */
void ze_contexts_enter(void);
void ze_contexts_leave(void);

struct ze_context *ze_contexts(void);
/* NULL if it was not handed over. */
struct ze_context *ze_context_find(const void *handle);
/* Also IPCCACHE_CURRENT_DEVICE. NULL if there is none. */
struct ze_device *ze_device_at(int ordinal);
/* The same, or the error. */
ipccache_status_t ze_device_need(int ordinal, struct ze_device **device);
/* NULL if its context has been removed. */
struct ze_device *ze_device_of(const struct backend_context *ctx);
/* NULL if the context lacks it. */
struct ze_device *ze_device_in(struct ze_context *context, ze_device_handle_t handle);

/* Operations of struct backend. */
ipccache_status_t ze_probe(void);
int ze_device_count(void);
ipccache_status_t ze_device_uuid(int ordinal, unsigned char uuid[BACKEND_UUID_SIZE]);
uint64_t ze_current(void);
ipccache_status_t ze_get_context(int ordinal, struct backend_context *ctx);
ipccache_status_t ze_add_context(void *handle, void *const *devices, unsigned count,
                                 int *first_device);
ipccache_status_t ze_remove_context(void *handle);

#endif
