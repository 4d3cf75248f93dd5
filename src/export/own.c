/* A process's opens of its own native handles, which map nothing and are only counted. */
#include "export/internal.h"

#include <stdlib.h>

/* Apart from the record, so that an open can be closed after its export has ended. */
struct own_open {
    const void *base;
    uint64_t count;
    UT_hash_handle hh;
};

static struct own_open *find(const void *base)
{
    struct own_open *open;
    HASH_FIND_PTR(exports.own_opens, &base, open);
    return open;
}

static bool count_open(const void *base)
{
    struct own_open *open = find(base);
    if (!open) {
        open = calloc(1, sizeof(*open));
        if (!open)
            return false;
        open->base = base;
        HASH_ADD_PTR(exports.own_opens, base, open);
        if (!HASH_ADDED(hh, open)) {
            free(open);
            return false;
        }
    }
    open->count++;
    return true;
}

ipccache_status_t export_own_open(struct hash128 handle_key, void **base)
{
    *base = NULL;
    if (!exports.any_native)
        return IPCCACHE_SUCCESS;
    exports_lock();
    const struct record *record;
    HASH_FIND(hh, exports.by_handle, &handle_key, sizeof(handle_key), record);
    bool counted = !record || count_open(record->memory.base);
    if (record)
        *base = record->memory.base;
    exports_unlock();
    return counted ? IPCCACHE_SUCCESS : error_no_memory();
}

bool export_own_close(const void *base)
{
    exports_lock();
    struct own_open *open = find(base);
    bool found = open != NULL;
    if (found && --open->count == 0) {
        HASH_DELETE(hh, exports.own_opens, open);
        free(open);
    }
    exports_unlock();
    return found;
}
