/* Ending exports on request, and waiting for their holders to unmap them. */
#include "base/fd.h"
#include "export/internal.h"
#include "ipc/survey.h"

/* How long a caller waits for our own driver calls about its memory, whatever its timeout. */
#define DRIVER_PATIENCE CLOCK_SECOND

struct wait {
    const void *ptr; /* NULL in a reclaim, which is about all that has been freed */
    size_t size;
    uint64_t id_now;    /* of the allocation at ptr, if an export in the range has been freed */
    bool chunk_remains; /* such an export has several chunks, and one in the range is still there */
    uint64_t deadline;
    void (*progress)(void);
};

void export_end_range(const void *ptr, size_t size, bool freed)
{
    exports_lock();
    exports_end_range(ptr, size, freed);
    if (export_next(TREE_ENDED, ptr, size, NULL)) /* a repeated revoke, too, reads what has come */
        holders_confirm();
    exports_unlock();
}

void export_end_device(const struct backend *backend, int device)
{
    exports_lock();
    EXPORT_FOREACH (export, TREE_MAPPED, NULL, SIZE_MAX)
        if (export->kind->backend == backend && export->memory.parts->device == device)
            export_end(export, true);
    holders_confirm();
    exports_unlock();
}

bool export_find_freed(void)
{
    exports_lock();
    bool sure = monitor_look_now();
    holders_confirm();
    exports_unlock();
    return sure;
}

static bool wait_covers(const struct wait *wait, const struct export *export)
{
    if (!wait->ptr) /* where nothing watches for the free, a revoke stands for one */
        return export->freed || export->kind->monitor == MONITOR_NONE ||
               export_is_registered(export);
    if (!export->freed || !wait->id_now || wait->id_now == BACKEND_ID_UNKNOWN ||
        (wait->chunk_remains && export->memory.count > 1))
        return true;
    /* A revoke is not about freed memory that was at the address before. But an export is also
     * marked as freed if the driver once failed to find it, so its ids are compared with id_now. */
    for (size_t i = 0; i < export->memory.count; i++)
        if (export->memory.parts[i].id == wait->id_now)
            return true;
    return false;
}

#define WAIT_FOREACH(export, wait)                                                                 \
    EXPORT_FOREACH (export, TREE_ENDED, (wait)->ptr, (wait)->size)                                 \
        if (wait_covers(wait, export))

/* The last holder_state that one of its attachments is in; -1 if it has none. */
static int export_worst_holder(const struct export *export)
{
    int state = HOLDER_STATES - 1;
    while (state >= 0 && export->holders[state] == 0)
        state--;
    return state;
}

/* Whether waiting may yet change who maps it. No wait ends a leak. */
static bool export_is_draining(const struct export *export)
{
    return export->state == EXPORT_ENDING || export_worst_holder(export) > HOLDER_LEAKED;
}

/* Releases the lock until something changes. False once the deadline has passed. */
static bool wait_sleep(const struct wait *wait)
{
    if (!wait->progress && !exports.dead)
        return clock_wait(&exports.changed, &exports.lock, wait->deadline);
    exports_unlock();
    if (wait->progress)
        wait->progress();
    bool in_time = wait->progress ? clock_pause(wait->deadline) : clock_now() < wait->deadline;
    exports_lock();
    return in_time;
}

/* Waits for one export after another, so that a wake-up does not cost a look at them all. */
static void wait_for_holders(const struct wait *wait)
{
    for (bool in_time = true, waited = true; in_time && waited;) {
        waited = false;
        WAIT_FOREACH (export, wait)
            export_hurry(export);
        WAIT_FOREACH (export, wait) {
            export_hurry(export); /* it may have ended while we waited for an earlier one */
            export_pin(export);
            for (; in_time && export_is_draining(export); waited = true)
                in_time = wait_sleep(wait);
            export_unpin(export);
        }
    }
}

static bool wait_meets_driver_call(const struct wait *wait)
{
    for (const struct driver_call *call = exports.driver_calls; call; call = call->next)
        if (call->start < (uintptr_t)wait->ptr + wait->size && (uintptr_t)wait->ptr < call->end)
            return true;
    return exports.dead != NULL;
}

/* The program frees next. CUDA's queries are not safe beside a free of what they ask about, and an
 * fd that unshare() has yet to close pins the memory as a holder does. A timeout is ignored. */
static void wait_for_driver_calls(const void *ptr, size_t size)
{
    struct wait wait = {.ptr = ptr, .size = size, .deadline = clock_after(DRIVER_PATIENCE)};
    while (wait_meets_driver_call(&wait) && wait_sleep(&wait))
        continue;
}

static bool export_is_being_answered(const struct range *extent)
{
    for (const struct driver_call *call = exports.driver_calls; call; call = call->next)
        if (call->start == extent->start && call->end == extent->end)
            return true;
    return false;
}

void export_finish_answer(const struct export *export)
{
    struct range extent = export->node; /* the slot may be used again meanwhile */
    uint64_t deadline = clock_after(DRIVER_PATIENCE);
    while (export_is_being_answered(&extent) &&
           clock_wait(&exports.changed, &exports.lock, deadline))
        continue;
}

static ipccache_status_t wait_explain_unread(void)
{
    for (const struct client *client = exports.clients; client; client = client->next)
        if (client->backlogged)
            return error_set(IPCCACHE_ERR_TIMEOUT,
                             "process %d has yet to say what it mapped while this one was not "
                             "reading: it is stopped or busy, and may have this mapped",
                             client->peer.channel.pid);
    return error_set(IPCCACHE_ERR_NO_RESOURCES,
                     "a holder's connection cannot be read for lack of file descriptors or "
                     "memory, so it may have this mapped; raise ulimit -n");
}

static ipccache_status_t wait_explain_holder(const struct export *export)
{
    const struct attachment *at = export->attachments;
    while ((int)at->state != export_worst_holder(export))
        at = at->next;
    size_t size = export->memory.size;
    void *base = export->memory.base;
    int pid = at->client->peer.channel.pid;
    if (at->state == HOLDER_PINNED || at->state == HOLDER_LEAKED)
        return error_set(IPCCACHE_ERR_BUSY, "process %d still pins the %zu bytes at %p: %s", pid,
                         size, base, wire_pin_cause(at->closure));
    if (at->state == HOLDER_IN_USE)
        return error_set(IPCCACHE_ERR_BUSY,
                         "process %d is still using the %zu bytes at %p; call again once it has "
                         "released them",
                         pid, size, base);
    return error_set(
        IPCCACHE_ERR_TIMEOUT,
        "process %d has not yet unmapped the %zu bytes at %p: it is stopped, its close "
        "is waiting for the GPU, or it has IPCCACHE_CLOSE=manual and makes no call",
        pid, size, base);
}

/* Asks the other processes for untracked mappings, if any export of the wait may have one. */
static ipccache_status_t wait_for_untracked(const struct wait *wait)
{
    bool unsure = !wait->ptr && exports.unsure_freed;
    WAIT_FOREACH (export, wait)
        unsure |= export->unsure;
    if (!unsure)
        return IPCCACHE_SUCCESS;
    exports_unlock();
    ipccache_status_t status = survey_await_no_untracked(wait->deadline);
    exports_lock();
    if (status != IPCCACHE_SUCCESS)
        return status;
    exports.unsure_freed = false;
    WAIT_FOREACH (export, wait)
        export_rule_out_untracked(export);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t wait_verdict(const struct wait *wait)
{
    const struct export *worst = NULL;
    bool unread = false;
    WAIT_FOREACH (export, wait) {
        unread |= export->state == EXPORT_ENDING;
        if (export_worst_holder(export) > (worst ? export_worst_holder(worst) : -1))
            worst = export;
    }
    if (!worst && !unread)
        return wait_for_untracked(wait);
    if (fd_are_lost())
        return fd_lost_error();
    if (!worst || (unread && export_worst_holder(worst) == HOLDER_LEAKED))
        return wait_explain_unread();
    return wait_explain_holder(worst);
}

/* Without the lock. */
static void wait_identify_export(struct wait *wait, const struct backend_range *memory)
{
    const char *start = wait->ptr;
    wait->id_now = memory->backend->identify(start);
    for (const struct backend_memory *part = memory->parts; part < memory->parts + memory->count;
         part++)
        if (memory->count > 1 && part->base < start + wait->size && start < part->base + part->size)
            wait->chunk_remains |= memory->backend->identify(part->base) == part->id;
}

static void wait_identify(struct wait *wait)
{
    EXPORT_FOREACH (export, TREE_ENDED, wait->ptr, wait->size) {
        if (!export->freed)
            continue;
        export_pin(export);
        exports_unlock();
        GATED_VOID(wait_identify_export(wait, &export->memory));
        exports_lock();
        export_unpin(export);
    }
}

ipccache_status_t export_wait(const void *ptr, size_t size, uint64_t deadline,
                              void (*progress)(void))
{
    struct wait wait = {ptr, ptr ? size : SIZE_MAX, 0, false, deadline, progress};
    exports_lock();
    if (ptr)
        wait_identify(&wait);
    wait_for_holders(&wait);
    if (exports.ending) /* a monitor has just ended it */
        holders_confirm();
    ipccache_status_t status = wait_verdict(&wait);
    if (status == IPCCACHE_SUCCESS || ptr) /* a runtime's free hook goes on after any status */
        wait_for_driver_calls(wait.ptr, wait.size);
    exports_unlock();
    return status;
}

void export_before_free(const void *ptr, size_t size, uint64_t deadline)
{
    export_end_range(ptr, size, true);
    exports_lock();
    EXPORT_FOREACH (export, TREE_ENDED, ptr, size) {
        export_pin(export);
        while (export->holders[HOLDER_SILENT] > 0 &&
               clock_wait(&exports.changed, &exports.lock, deadline))
            continue;
        export_unpin(export);
    }
    wait_for_driver_calls(ptr, size);
    exports_unlock();
}

uint64_t export_returning_bytes(bool hurry)
{
    uint64_t bytes = 0;
    exports_lock();
    EXPORT_FOREACH (export, TREE_ENDED, NULL, SIZE_MAX) {
        const unsigned *holders = export->holders;
        if (!export->freed || !export->kind->on_device || !export->attachments ||
            holders[HOLDER_IN_USE] || holders[HOLDER_PINNED] || holders[HOLDER_LEAKED])
            continue;
        bytes += export->memory.size;
        if (hurry)
            export_hurry(export);
    }
    if (bytes > exports.totals.ended.bytes) /* runs of chunks overlap */
        bytes = exports.totals.ended.bytes;
    exports_unlock();
    return bytes;
}
