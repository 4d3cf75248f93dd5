/* Adding and removing callbacks, each of which is known by its function and argument together. */
#include "base/callbacks.h"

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
        return IPCCACHE_ERR_ALREADY;
    struct callback *callback = malloc(sizeof(*callback));
    if (!callback)
        return IPCCACHE_ERR_NO_RESOURCES;
    *callback = (struct callback){.function = function, .arg = arg, .serial = ++list->last_serial};
    *link = callback;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t callbacks_remove(struct callbacks *list, callback_fn function, void *arg)
{
    struct callback *_Atomic *link = callbacks_find(list, function, arg);
    struct callback *callback = *link;
    if (!callback)
        return IPCCACHE_ERR_INVALID;
    *link = callback->next;
    free(callback);
    return IPCCACHE_SUCCESS;
}
