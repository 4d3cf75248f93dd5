/* Adding and removing callbacks, each of which is known by its function and argument together. */
#include "base/callbacks.h"

#include "base/error.h"

#include <stdlib.h>

/* The link that points at the callback, or else the one at the end of the list. */
static struct callback *_Atomic *callbacks_find(struct callbacks *list, callback_fn function,
                                                const void *arg)
{
    struct callback *_Atomic *link = &list->first;
    for (struct callback *at; (at = *link) != NULL; link = &at->next)
        if (at->function == function && at->arg == arg)
            break;
    return link;
}

ipccache_status_t callbacks_add(struct callbacks *list, callback_fn function, void *arg)
{
    struct callback *_Atomic *link = callbacks_find(list, function, arg);
    if (*link)
        return error_set(IPCCACHE_ERR_ALREADY,
                         "that callback has been added already, with the same argument");
    struct callback *callback = malloc(sizeof(*callback));
    if (!callback)
        return error_no_memory();
    *callback = (struct callback){.function = function, .arg = arg, .serial = ++list->last_serial};
    *link = callback;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t callbacks_remove(struct callbacks *list, callback_fn function, void *arg)
{
    struct callback *_Atomic *link = callbacks_find(list, function, arg);
    struct callback *callback = *link;
    if (!callback)
        return error_set(IPCCACHE_ERR_INVALID,
                         "that callback has not been added with that argument, or has been "
                         "removed already");
    *link = callback->next;
    free(callback);
    return IPCCACHE_SUCCESS;
}
