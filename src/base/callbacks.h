/* A list of the program's callbacks, oldest first. Its user does the locking. A forked child can
 * keep it whatever another thread was doing, since each change takes effect in one store. */
#ifndef IPCCACHE_BASE_CALLBACKS_H
#define IPCCACHE_BASE_CALLBACKS_H

#include <ipccache.h>

/* Stands for any type of function. The user casts it back before the call. */
typedef void (*callback_fn)(void);

struct callback {
    struct callback *_Atomic next;
    callback_fn function;
    void *arg;
    uint64_t serial; /* from 1, in the order of adding */
};

/* Starts zeroed. */
struct callbacks {
    struct callback *_Atomic first;
    uint64_t last_serial;
};

/* Adding gives ALREADY or NO_RESOURCES, and removing INVALID. Neither sets the error's text, since
 * the log, which errors go to, has such a list. */
ipccache_status_t callbacks_add(struct callbacks *list, callback_fn function, void *arg);
ipccache_status_t callbacks_remove(struct callbacks *list, callback_fn function, void *arg);

#endif
