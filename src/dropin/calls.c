/* Get, open and close with a vendor's own error codes and its wait inside close.
 *
 * Where the driver counts the opens of a mapping, each open and close goes to the driver while the
 * cache holds one more, so the driver gives every answer and does the waiting. Elsewhere the cache
 * answers, and the back end waits. Whatever the cache refuses goes to the vendor. */
#include "backend/backend.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "dropin/opened.h"
#include "progress/progress.h"

#include <errno.h>
#include <ipccache/vendor.h>
#include <string.h>

static atomic_bool called;

/* NULL if the cache is not serving this function's runtime, or the program has yet to start it. */
static const struct backend *serving(ipccache_backend_t id, const void *function)
{
    if (!atomic_load_explicit(&called, memory_order_relaxed))
        atomic_store_explicit(&called, true, memory_order_relaxed);
    progress_init();
    const struct backend *backend = backend_gpu();
    if (!backend || backend->id != id)
        return NULL;
    return !backend->owns || backend->owns(function) ? backend : NULL;
}

/* The same for an open, which may be the program's first call to its runtime. */
static const struct backend *serving_open(ipccache_backend_t id, const void *function)
{
    const struct backend *served = serving(id, function);
    const struct backend *listed = backend_listed(id);
    if (backend_chosen() || !listed || !listed->start || !process_enter_driver())
        return served;
    listed->start(function);
    process_leave_driver();
    return serving(id, function);
}

int ipccache_vendor_get(ipccache_backend_t backend, ipccache_vendor_get_fn vendor_get, void *handle,
                        void *ptr)
{
    /* A header's call comes back here through the preload library. */
    static _Thread_local bool inside;
    const struct backend *served = inside ? NULL : serving(backend, (void *)vendor_get);
    int code;
    if (served && served->get && process_enter_driver()) {
        struct process_call call = process_begin_call();
        inside = true;
        code = served->get(vendor_get, handle, ptr);
        inside = false;
        process_end_call(call);
        process_leave_driver();
    } else {
        code = vendor_get(handle, ptr);
    }
    /* Only so that holders learn of the free; without it they map untracked. */
    unsigned char again[IPCCACHE_HANDLE_SIZE];
    if (served && code == 0)
        (void)ipc_handle_get(again, ptr);
    return code;
}

/* Keeps the cache's open of `cached` until the program's close; else gives it back. */
static bool keep(void *cached, bool wanted, int device)
{
    if (wanted && opened_add(cached, device))
        return true;
    (void)ipc_handle_close(cached);
    return false;
}

static bool open_cached(const struct backend *backend, void **ptr, const void *handle,
                        unsigned flags)
{
    struct backend_place place;
    void *cached;
    if (!ptr || !process_enter_driver())
        return false;
    bool allowed = backend->open_allowed(handle, flags) &&
                   backend->place(IPCCACHE_CURRENT_DEVICE, &place) == IPCCACHE_SUCCESS;
    process_leave_driver();
    if (!allowed || ipc_handle_open(&cached, handle) != IPCCACHE_SUCCESS ||
        !keep(cached, true, place.device))
        return false;
    *ptr = cached;
    return true;
}

int ipccache_vendor_open(ipccache_backend_t backend, ipccache_vendor_open_fn vendor_open,
                         void **ptr, const void *handle, unsigned flags)
{
    ipccache_vendor_handle_t bytes;
    memcpy(&bytes, handle, sizeof(bytes));
    const struct backend *served = serving_open(backend, (void *)vendor_open);
    if (served && served->open_allowed)
        return open_cached(served, ptr, handle, flags) ? 0 : vendor_open(ptr, bytes, flags);

    /* The cache goes first, since it closes the idle mappings that are in the driver's way. */
    void *cached;
    ipccache_status_t status = served ? ipc_handle_open(&cached, handle) : IPCCACHE_ERR_NO_BACKEND;
    int code = vendor_open(ptr, bytes, flags);
    /* A runtime starts the driver, and makes a context current, inside its first call. */
    if (status == IPCCACHE_ERR_NO_BACKEND && code == 0 &&
        (served = serving(backend, (void *)vendor_open)) && !served->open_allowed)
        status = ipc_handle_open(&cached, handle);
    if (status == IPCCACHE_SUCCESS)
        (void)keep(cached, code == 0 && *ptr == cached, 0);
    return code;
}

/* The address that open gave, for a vendor whose close takes any address in the mapping. */
static void *base_of(const struct backend *backend, void *ptr)
{
    if (!backend->close_base || !process_enter_driver())
        return NULL;
    void *base = backend->close_base(ptr);
    process_leave_driver();
    return base;
}

int ipccache_vendor_close(ipccache_backend_t backend, ipccache_vendor_close_fn vendor_close,
                          void *ptr)
{
    const struct backend *served = serving(backend, (void *)vendor_close);
    if (!served || !ptr)
        return vendor_close(ptr);

    int device;
    void *base = ptr;
    if (!opened_take(base, &device) &&
        !((base = base_of(served, ptr)) && opened_take(base, &device))) {
        /* It may be a second close of a pointer that is idle in the cache. The vendor must not find
         * it mapped, or it would report success and unmap what the cache still counts on. */
        struct process_call call = process_begin_call();
        cache_trim_at(ptr);
        process_end_call(call);
        return vendor_close(ptr);
    }

    int code = 0;
    if (!served->close_wait) {
        /* If this fails the program's own open keeps the mapping, whatever the cache does. */
        code = vendor_close(ptr);
    } else if (process_enter_driver()) {
        served->close_wait(device);
        process_leave_driver();
    }
    (void)ipc_handle_close(base);
    return code;
}

void ipccache_vendor_trims_before_reset(void)
{
    if (!backend_resets_announced)
        backend_resets_announced = true;
}

void ipccache_vendor_report(void)
{
    if (settings_get(SETTING_STATS) && !called)
        log_always(IPCCACHE_LOG_INFO,
                   "the preload library caught nothing in %s: no CUDA or HIP memory handle was "
                   "made, opened or closed",
                   program_invocation_short_name);
}
