/* The monitor for vendors that report a free: they call us from inside it. */
#include "base/process.h"
#include "export/monitor/monitor.h"

/* The vendor's own exit handler may free what is left, after ours has run. */
static void callback_freed(const void *base)
{
    if (process_exiting)
        return;
    struct process_call call = process_begin_call();
    export_range_freed(base, 1);
    process_end_call(call);
}

ipccache_status_t monitor_register(const struct backend_range *memory, struct backend_share *share)
{
    return memory->kind->watch ? memory->kind->watch(memory->parts, share, callback_freed)
                               : IPCCACHE_SUCCESS;
}
