/* On Xe2 and later, Intel's driver may keep a freed allocation for the next one of that size. It
 * still answers queries and keeps its id, so polling cannot see the free. */
#ifndef IPCCACHE_BACKEND_ZE_REUSE_H
#define IPCCACHE_BACKEND_ZE_REUSE_H

#include "backend/ze/api.h"

#include <stdbool.h>

/* The argument of zexMemFreeRegisterCallbackExt, which is in Intel's headers and not in the
 * loader's. */
struct ze_free_callback {
    uint32_t stype; /* the driver does not read it */
    const void *next;
    void (*function)(void *arg);
    void *arg;
};

struct ze_reuse {
    bool active;
    /* NULL if the driver has none. It does not pass through the loader, so it needs the driver's
     * own handle for the context. */
    ze_result_t (*register_callback)(void *driver_context, struct ze_free_callback *, void *ptr);
    void *driver_context;
};

/* `freed` is a scratch allocation that has just been freed, and `id` was the driver's for it. */
ipccache_status_t ze_reuse_learn(ze_context_handle_t context, const void *freed, uint64_t id,
                                 struct ze_reuse *reuse);
/* Whether the driver may keep an allocation when it is freed. `id` is the driver's for it. */
bool ze_reuse_hides_free(ze_context_handle_t context, const struct ze_reuse *reuse,
                         const void *base, size_t size, uint64_t id);
/* Has the driver call function(base) at the start of the free, in place of any earlier callback. */
ipccache_status_t ze_reuse_watch(const struct ze_reuse *reuse, void *base,
                                 void (*function)(void *));

#endif
