/* The monitor of a preloaded program: which allocations will be freed through the preload library's
 * hooks. Their exports need polling only as a backstop. */
#include "base/process.h"
#include "base/tally.h"
#include "export/internal.h"

/* Some code has looked up the vendor's own free, and so can free anything unseen. That holds in a
 * forked child too. Guarded by exports.lock. */
static bool bypassed;

bool monitor_is_hooked(const struct export *export)
{
    return !export->kind->chunked && tally_has(exports.hooked, export->memory.base);
}

void monitor_unhook_all(void)
{
    tally_clear(&exports.hooked);
    for (uint32_t i = 0; i < exports.block_count; i++)
        exports.blocks[i]->monitor.hooked = 0;
}

void export_hook(const void *base)
{
    exports_lock();
    if (!bypassed && !tally_has(exports.hooked, base))
        (void)tally_add(&exports.hooked, base, 0); /* without memory for that, it is polled */
    pthread_mutex_unlock(&exports.lock);
}

void export_unhook(const void *base)
{
    exports_lock();
    if (tally_take(&exports.hooked, base, NULL) == 0)
        EXPORT_FOREACH (export, TREE_MAPPED, base, 1)
            monitor_start(export);
    pthread_mutex_unlock(&exports.lock);
}

void export_unhook_all(bool for_good)
{
    exports_lock();
    bypassed |= for_good;
    monitor_unhook_all();
    pthread_mutex_unlock(&exports.lock);
}
