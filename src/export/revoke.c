/* Ending exports on request, and waiting for their holders to let go. */
#include "base/fd.h"
#include "export/internal.h"

/* For a driver call of our own threads, which is waited for whatever the caller's timeout. */
#define OUR_PATIENCE CLOCK_SECOND

void export_end_range(const void *ptr, size_t size, bool freed)
{
    exports_lock();
    struct record *record = record_overlapping(ptr, size, NULL);
    bool any = record != NULL;
    for (; record; record = record_overlapping(ptr, size, record)) {
        record->awaited |= !freed && record_is_live(record); /* a revoke goes on to wait */
        record_end(record, freed);
    }
    if (any)
        holders_confirm();
    exports_unlock();
}

void export_end_device(const struct backend *backend, int device)
{
    exports_lock();
    for (int state = RECORD_UNPOLLED; state <= RECORD_WATCHED; state++) {
        struct record *record;
        struct record *next;
        DL_FOREACH_SAFE (exports.lists[state], record, next) {
            if (record->memory.backend == backend && record->memory.parts->device == device)
                record_end(record, true);
        }
    }
    holders_confirm();
    exports_unlock();
}

/* What keeps a wait from ending; the worse of two is the later here. OURSELVES is a thread of ours
 * that has the record pinned for a moment: worth waiting for, but no failure. */
struct obstacle {
    enum {
        CLEAR,
        OURSELVES,
        LEAKED, /* no wait will end it */
        UNREAD,
        PINNED,
        SILENT,
        IN_USE
    } kind;
    const struct record *record;
    const struct attachment *attachment;
};

static void look_at(struct record *record, struct obstacle *worst)
{
    holders_hurry(record);
    if (worst->kind == CLEAR)
        worst->kind = OURSELVES;
    if (record->state == RECORD_ENDING && worst->kind < UNREAD)
        *worst = (struct obstacle){UNREAD, record, NULL};
    for (const struct attachment *at = record->attachments; at; at = at->next) {
        struct obstacle holder = {at->in_use ? IN_USE : SILENT, record, at};
        if (at->pinned_by)
            holder.kind = at->pinned_by == BACKEND_CLOSE_LEAKED ? LEAKED : PINNED;
        if (worst->kind < holder.kind)
            *worst = holder;
    }
}

/* Whether a reclaim waits for it. Where a free cannot be seen, a revoke stands for one. */
static bool counts_as_freed(const struct record *record)
{
    ipccache_kind_t kind = record->memory.parts->kind;
    return record->freed || kind == IPCCACHE_KIND_POOL || kind == IPCCACHE_KIND_PLAIN;
}

/* A record also passes for freed when the driver once failed to find it, so its ids decide. */
static bool has_successor(const struct record *record, const struct export_wait *wait)
{
    if (!record->freed || !wait->successor || wait->successor == BACKEND_ID_UNKNOWN)
        return false;
    for (size_t i = 0; i < record->memory.count; i++)
        if (record->memory.parts[i].id == wait->successor)
            return false;
    return true;
}

/* Hurries the holders that it comes across. Unless `thorough`, it stops at the first. */
static struct obstacle find_obstacle(const struct export_wait *wait, bool thorough)
{
    struct obstacle worst = {CLEAR, NULL, NULL};
    if (wait->ptr) {
        for (struct record *record = NULL;
             (thorough || worst.kind <= OURSELVES) &&
             (record = record_overlapping(wait->ptr, wait->size, record)) != NULL;)
            if (!record_is_live(record) && !has_successor(record, wait))
                look_at(record, &worst);
        return worst;
    }
    for (int state = RECORD_ENDING; state <= RECORD_DRAINING; state++)
        for (struct record *record = exports.lists[state];
             record && (thorough || worst.kind <= OURSELVES); record = record->next)
            if (counts_as_freed(record))
                look_at(record, &worst);
    return worst;
}

static ipccache_status_t explain(struct obstacle obstacle)
{
    if (obstacle.kind <= OURSELVES)
        return IPCCACHE_SUCCESS;
    if (fd_are_lost())
        return fd_lost_error();
    if (obstacle.kind == UNREAD)
        return error_set(IPCCACHE_ERR_NO_RESOURCES,
                         "a holder's connection cannot be read for lack of file descriptors or "
                         "memory, so it may have this mapped; raise ulimit -n");
    size_t size = obstacle.record->memory.size;
    void *base = obstacle.record->memory.base;
    int pid = obstacle.attachment->client->channel.pid;
    if (obstacle.kind == PINNED || obstacle.kind == LEAKED)
        return error_set(IPCCACHE_ERR_BUSY, "process %d still pins the %zu bytes at %p: %s", pid,
                         size, base, wire_pin_cause(obstacle.attachment->pinned_by));
    if (obstacle.kind == IN_USE)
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

/* The program frees next. CUDA's queries are not safe beside a free of what they ask about, and
 * what unshare() lets go of, a descriptor say, may pin the memory as a holder does. */
static bool are_we_busy(void)
{
    return exports.lists[RECORD_DEAD] || exports.in_driver > 0;
}

ipccache_status_t export_wait(const struct export_wait *wait, uint64_t deadline)
{
    exports_lock();
    (void)find_obstacle(wait, true);
    for (uint64_t our_deadline = 0;;) {
        struct obstacle obstacle = find_obstacle(wait, false);
        if (obstacle.kind == CLEAR && !are_we_busy())
            break;
        if (obstacle.kind == LEAKED && find_obstacle(wait, true).kind == LEAKED)
            break;
        if (obstacle.kind <= OURSELVES && !our_deadline)
            our_deadline = clock_after(OUR_PATIENCE);
        if (!clock_wait(&exports.drained, &exports.lock,
                        obstacle.kind <= OURSELVES ? our_deadline : deadline))
            break;
    }
    ipccache_status_t status = explain(find_obstacle(wait, true));
    exports_unlock();
    return status;
}

void export_wait_for_range(struct export_wait *wait, const void *ptr, size_t size)
{
    *wait = (struct export_wait){.ptr = ptr, .size = size};
    exports_lock();
    struct record *record = NULL;
    while ((record = record_overlapping(ptr, size, record)) != NULL && !record->freed)
        continue;
    const struct backend *backend = record ? record->memory.backend : NULL;
    exports_unlock();
    if (backend && gate_enter()) {
        wait->successor = backend->identify(ptr);
        gate_leave();
    }
}

static bool is_close_imminent(const void *ptr)
{
    for (struct record *record = NULL; (record = record_overlapping(ptr, 1, record)) != NULL;)
        for (const struct attachment *at = record->attachments; at; at = at->next)
            if (!at->in_use && !at->later)
                return true;
    return false;
}

void export_before_free(const void *ptr, uint64_t deadline)
{
    export_end_range(ptr, 1, true);
    exports_lock();
    while (is_close_imminent(ptr) && clock_wait(&exports.drained, &exports.lock, deadline))
        continue;
    deadline = clock_after(OUR_PATIENCE);
    while (are_we_busy() && clock_wait(&exports.drained, &exports.lock, deadline))
        continue;
    exports_unlock();
}

uint64_t export_returning_bytes(bool hurry)
{
    uint64_t bytes = 0;
    exports_lock();
    for (int state = RECORD_ENDING; state <= RECORD_DRAINING; state++) {
        for (struct record *record = exports.lists[state]; record; record = record->next) {
            bool returning =
                record->freed && record->attachments && record->memory.backend != &backend_host;
            for (const struct attachment *at = record->attachments; at; at = at->next)
                returning &= !at->in_use;
            bytes += returning ? record->memory.size : 0;
            if (returning && hurry)
                holders_hurry(record);
        }
    }
    exports_unlock();
    return bytes;
}
