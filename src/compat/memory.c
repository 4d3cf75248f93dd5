/* Keeps cached mappings from holding on to memory that an unmodified program expects back. */
#include "api/api.h"
#include "base/clock.h"
#include "base/settings.h"
#include "compat/private.h"
#include "export/export.h"
#include "ipc/survey.h"

#include <stdlib.h>
#include <unistd.h>

/* Frees wait for holders out of one budget. It holds FREE_BUDGET at most, and refills by one part
 * in FREE_SHARE of the time that passes. */
#define FREE_BUDGET (5 * CLOCK_MS)
enum {
    FREE_SHARE = 100
};

/* How long the other processes have to answer. While one of them is silent, as a stopped one is,
 * the short time applies. */
enum {
    ANSWER_MS = 1000,
    ANSWER_AGAIN_MS = 20,
    PAUSES_BETWEEN_SURVEYS = 3,
};

/* An exit may have left the exports' lock taken. */
#define UNLESS_EXITING(statement)                                                                  \
    struct process_call call = process_begin_call();                                               \
    if (!process_exiting)                                                                          \
        (statement);                                                                               \
    process_end_call(call)

void ipccache_private_hook(const void *base)
{
    UNLESS_EXITING(export_hook(base));
}

void ipccache_private_unhook(const void *base)
{
    UNLESS_EXITING(export_unhook(base));
}

void ipccache_private_unhook_all(bool for_good)
{
    UNLESS_EXITING(export_unhook_all(for_good));
}

void ipccache_private_before_free(const void *ptr, size_t size)
{
    static _Atomic uint64_t empty_at; /* the budget is what has accrued since then */
    if (!ptr || size == 0 || size > UINTPTR_MAX - (uintptr_t)ptr || gate_is_inside())
        return;
    struct process_call call = api_enter();
    uint64_t start = clock_now();
    uint64_t budget =
        clock_earlier((start - clock_earlier(empty_at, start)) / FREE_SHARE, FREE_BUDGET);
    runtime_before_free(ptr, size, start + budget);
    uint64_t end = clock_now();
    empty_at = end - (budget - clock_earlier(end - start, budget)) * FREE_SHARE;
    process_end_call(call);
}

/* Gives what the other processes report, for the caller to free; NULL if they cannot be asked. */
static struct survey_entry *compat_ask_others(int trim_pid, uint32_t flags, size_t *count)
{
    static atomic_bool one_was_silent;
    struct survey_entry *entries;
    *count = 0;
    if (!settings_get(SETTING_TRACK) || dir_peek_mark() == 0 ||
        survey_others(one_was_silent ? ANSWER_AGAIN_MS : ANSWER_MS, trim_pid, flags, &entries,
                      count) != IPCCACHE_SUCCESS)
        return NULL;
    bool silent = false;
    for (size_t i = 0; i < *count; i++)
        silent |= !entries[i].answered;
    one_was_silent = silent;
    return entries;
}

static bool compat_pause(uint64_t deadline)
{
    bool in_time = true;
    for (int i = 0; i < PAUSES_BETWEEN_SURVEYS; i++)
        in_time = clock_pause(deadline);
    return in_time && !process_exiting;
}

/* The device memory that the caches of all processes may give back. With `hurry`, they start. */
static uint64_t shortage_returning_bytes(bool hurry)
{
    if (hurry)
        import_relieve_shortage();
    if (hurry && settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL)
        import_close_queued();
    /* A stopped or 1.0 holder reports nothing, so our own frees are counted too. */
    uint64_t freed_here = export_returning_bytes(hurry);
    uint64_t reported = 0;
    size_t count;
    struct survey_entry *others = compat_ask_others(0, hurry ? WIRE_SHORTAGE : 0, &count);
    for (size_t i = 0; i < count; i++)
        reported += others[i].report.returning_bytes;
    free(others);
    return import_returning_bytes() + (reported > freed_here ? reported : freed_here);
}

/* True also if the driver cannot say. */
static bool shortage_may_fit(ipccache_backend_t backend, size_t size, uint64_t returning)
{
    const struct backend *gpu = backend_try_gpu(backend);
    size_t free_bytes;
    if (!gpu || !gpu->free_bytes || !GATED_OR(gpu->free_bytes(NULL, &free_bytes), false))
        return true;
    const struct helper_context *helper = gpu->native_kind->helper;
    /* A helper context that is being created counts as neither free nor returning. */
    return size <= free_bytes + returning + (helper ? 2 * helper->bytes : 0);
}

static bool shortage_wait(ipccache_backend_t backend, struct compat_shortage *shortage, size_t size)
{
    if (!shortage->deadline) {
        shortage->deadline = clock_after(settings_get(SETTING_TIMEOUT));
        pending_collect();
        (void)export_find_freed();
        shortage->returning_bytes = shortage_returning_bytes(false);
        if (shortage->returning_bytes == 0 ||
            !shortage_may_fit(backend, size, shortage->returning_bytes))
            return false;
    }
    while (shortage->returning_bytes > 0 && compat_pause(shortage->deadline)) {
        uint64_t before = shortage->returning_bytes;
        shortage->returning_bytes = shortage_returning_bytes(true);
        if (shortage->returning_bytes < before)
            return shortage->returning_bytes > 0;
    }
    return false;
}

bool ipccache_private_await_memory(ipccache_backend_t backend, struct compat_shortage *shortage,
                                   size_t size)
{
    if (gate_is_inside()) /* the allocation is part of a driver call of our own */
        return false;
    struct process_call call = api_enter();
    bool again = shortage_wait(backend, shortage, size);
    process_end_call(call);
    return again;
}

void ipccache_private_before_reset(ipccache_backend_t backend, const void *context, int device)
{
    ipccache_private_unhook_all(false); /* no hook sees the frees of the context's allocations */
    struct process_call call = api_enter();
    pending_collect();
    (void)import_trim_context(backend_listed(backend), context, device);
    process_end_call(call);
}

/* Tells the process to trim. True once it has nothing more to close, or cannot be asked. */
static bool compat_trim_other(int pid)
{
    bool done = true;
    size_t count;
    struct survey_entry *others = compat_ask_others(pid, 0, &count);
    for (size_t i = 0; i < count; i++) {
        const struct wire_report *report = &others[i].report;
        if (others[i].pid == pid && !report->manual_close)
            done &= others[i].answered && !report->closes_pending && !report->returning_bytes;
    }
    free(others);
    return done;
}

void ipccache_private_before_checkpoint(int pid)
{
    struct process_call call = api_enter();
    uint64_t deadline = clock_after(settings_get(SETTING_TIMEOUT));
    if (pid == getpid())
        runtime_trim();
    else
        while (pid > 0 && !compat_trim_other(pid) && compat_pause(deadline))
            continue;
    process_end_call(call);
}
