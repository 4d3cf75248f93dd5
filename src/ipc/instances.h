/* The copies of the library in one process: a static and a shared one, say. Each has its own
 * exports, so a revoke or a free through one has to reach the others. Copies of different releases
 * meet here, so these structures are a released format, and may only grow at their ends. */
#ifndef IPCCACHE_IPC_INSTANCES_H
#define IPCCACHE_IPC_INSTANCES_H

#include <ipccache.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A copy answers an operation that it does not know with SUCCESS. */
enum instance_operation {
    INSTANCE_REVOKE,      /* end the range's exports */
    INSTANCE_FREED,       /* the same, since it has been freed */
    INSTANCE_BEFORE_FREE, /* as export_before_free() */
    INSTANCE_WAIT,        /* for the holders of the range's ended exports */
    INSTANCE_RECLAIM,     /* find what has been freed, and wait for its holders */
    INSTANCE_JOINED,      /* another copy is about to share memory, so withdraw the hints */
};

struct instance_request {
    uint32_t operation;
    uint32_t may_wait;
    const void *ptr;
    size_t size;
    uint64_t deadline; /* in nanoseconds of CLOCK_MONOTONIC */
};

struct instance {
    struct instance *next;
    /* On failure, gives the thread's last error in that copy. */
    ipccache_status_t (*serve)(const struct instance_request *request, int *code,
                               const char **text);
};

/* Lets the other copies find this one, for the life of the process. False if it had joined. */
bool instances_join(struct instance *self);
bool instances_are_several(void);
/* Has every copy but `self` serve the request. Gives the last failure, with its error set here. */
ipccache_status_t instances_forward(const struct instance *self,
                                    const struct instance_request *request);

#endif
