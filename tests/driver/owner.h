/* The driver's functions, and other processes that allocate memory for the tests to map. */
#ifndef DRIVER_OWNER_H
#define DRIVER_OWNER_H

#include "driver/cu.h"
#include "tools/child.h"

/* Loads and starts the driver, and makes device 0 current. NULL, with the reason printed, if not.
 */
void *driver_start(const char *path);
/* Size bytes of VMM memory on device 0. */
int driver_create_chunk(cu_allocation *chunk, size_t size, int handle_types);
/* Maps it for device 0, and releases the handle. */
int driver_map_chunk(cu_ptr at, size_t size, cu_allocation chunk);
int driver_create_pool(cu_pool *pool);

enum owner_action {
    OWNER_START, /* value: the pid to pretend, or 0 */
    OWNER_ALLOC,
    OWNER_ALLOC_MANY, /* value: how many; the reply's fd is a file of their handles */
    OWNER_CHURN,      /* after the reply, allocates, exports and frees until it is killed */
    OWNER_FREE,
    OWNER_VMM,        /* keeps nothing: only the reply's fd holds the memory */
    OWNER_POOL_ALLOC, /* the reply's fd is the pool's */
    OWNER_POOL_FREE,
};

struct owner_message {
    enum owner_action action;
    int value; /* the byte to fill with; in a reply, the driver's result */
    int fd;
    size_t size;
    cu_ptr ptr;
    cu_handle handle;
};

struct owner {
    pid_t pid;
    struct child *child; /* NULL once it has been killed */
};

/* Forks all the owners, which must happen before this process starts the driver. */
void owners_prepare(const char *driver_path);
struct owner *owners_take(void); /* NULL if none is left */
void owners_end(bool unused_too);
/* Replaces the request by the reply; false if the owner is dead. */
bool owner_call(const struct owner *owner, struct owner_message *message);
void owner_kill(struct owner *owner);

#endif
