/* Mappings whose close left the memory pinned. They stay counted, and attached to their owners, so
 * that nobody is told that the memory has come back. */
#include "base/log.h"
#include "import/internal.h"
#include "ipc/poller.h"

#define FIRST_PAUSE (10 * CLOCK_MS)
#define LONGEST_PAUSE (60 * CLOCK_SECOND)

void pinned_keep(struct mapping *mapping, enum backend_closure closure)
{
    mapping->state = MAPPING_PINNED;
    mapping_unindex(mapping);
    mapping_unaddress(mapping);
    if (mapping->pinned_by != closure) {
        mapping->pinned_by = closure;
        if (closure != BACKEND_CLOSE_DEFERRED)
            log_warn_once("%zu bytes of another process's memory stay pinned: %s",
                          mapping->mapped.size, error_last()->text);
        for (const struct name *name = mapping->names; name; name = name->next)
            if (name->owner)
                owners_excuse(name);
    }
    struct name *name;
    struct name *next;
    LL_FOREACH_SAFE (mapping->names, name, next) {
        if (!name->resolving && (!name->owner || name->owner->gone))
            name_free(name);
    }
    pthread_cond_broadcast(&cache.changed);
    if (closure == BACKEND_CLOSE_LEAKED)
        return;
    mapping->retry_pause =
        mapping->retry_pause ? clock_earlier(2 * mapping->retry_pause, LONGEST_PAUSE) : FIRST_PAUSE;
    mapping->retry_due = clock_after(mapping->retry_pause);
    DL_APPEND2(cache.to_retry, mapping, retry_prev, retry_next);
    poller_ring();
}

uint64_t pinned_retry(uint64_t now)
{
    uint64_t due = CLOCK_NEVER;
    struct mapping *mapping;
    struct mapping *next;
    DL_FOREACH_SAFE2 (cache.to_retry, mapping, next, retry_next) {
        if (mapping->retry_due > now) {
            due = clock_earlier(due, mapping->retry_due);
            continue;
        }
        DL_DELETE2(cache.to_retry, mapping, retry_prev, retry_next);
        close_queue(mapping);
    }
    return due;
}
