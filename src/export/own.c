/* A process's opens of its own native handles, which map nothing and are only counted. */
#include "base/tally.h"
#include "export/internal.h"

ipccache_status_t export_own_open(struct hash128 handle_key, void **base)
{
    *base = NULL;
    if (!exports.any_native)
        return IPCCACHE_SUCCESS;
    exports_lock();
    const struct record *record;
    HASH_FIND(hh, exports.by_handle, &handle_key, sizeof(handle_key), record);
    bool counted = !record || tally_add(&exports.own_opens, record->memory.base, 0);
    if (record)
        *base = record->memory.base;
    exports_unlock();
    return counted ? IPCCACHE_SUCCESS : error_no_memory();
}

bool export_own_close(const void *base)
{
    exports_lock();
    bool found = tally_take(&exports.own_opens, base, NULL) >= 0;
    exports_unlock();
    return found;
}
