/* Get, open and close with a vendor's own error codes and its wait inside close.
 *
 * Where the driver counts the opens of a mapping, each open and close goes to the driver while the
 * cache holds one more, so the driver gives every answer and does the waiting. Elsewhere the cache
 * answers, and the back end waits. A runtime closes only after its copies, so it gets the cache's
 * answer and no wait. Whatever the cache refuses goes to the vendor. */
#include "api/api.h"
#include "backend/backend.h"
#include "backend/loader.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "compat/opened.h"
#include "compat/private.h"

#include <errno.h>
#include <ipccache/vendor.h>
#include <string.h>

static atomic_bool called;

/* NULL if the cache is not serving this function's runtime, or the program has yet to start it.
 * Also for a driver call of our own that has come back here: a header's get does through the
 * preload library, and HIP's calls of ROCr do through another tool's wrapper. */
static const struct backend *compat_backend(ipccache_backend_t id, const void *function)
{
    if (gate_is_inside())
        return NULL;
    if (!atomic_load_explicit(&called, memory_order_relaxed))
        atomic_store_explicit(&called, true, memory_order_relaxed);
    const struct backend *backend = backend_listed(id);
    if (!backend || !(backend_started() & backend_bit(backend))) {
        struct process_call call = api_enter();
        backend = backend_try_gpu(id);
        process_end_call(call);
    }
    return backend && (!backend->stand_ins || backend->stand_ins->owns(function)) ? backend : NULL;
}

/* The same for an open, which may be the program's first call to its runtime. */
static const struct backend *compat_backend_for_open(ipccache_backend_t id, const void *function)
{
    const struct backend *served = compat_backend(id, function);
    const struct backend *listed = backend_listed(id);
    if (!listed || !listed->stand_ins || !listed->stand_ins->start ||
        (backend_started() & backend_bit(listed)))
        return served;
    GATED_VOID(listed->stand_ins->start(function));
    return compat_backend(id, function);
}

static int compat_stand_in_get(const struct backend *backend, ipccache_vendor_get_fn vendor_get,
                               void *handle, void *ptr)
{
    struct process_call call = process_begin_call();
    int code = backend->stand_ins->get(vendor_get, handle, ptr);
    process_end_call(call);
    return code;
}

/* `vendor_get` is or calls `function`, the one that the program meant. */
static int compat_get(ipccache_backend_t backend, const void *function,
                      ipccache_vendor_get_fn vendor_get, void *handle, void *ptr)
{
    const struct backend *served = compat_backend(backend, function);
    int code = served && served->stand_ins
                   ? GATED_OR(compat_stand_in_get(served, vendor_get, handle, ptr),
                              vendor_get(handle, ptr))
                   : vendor_get(handle, ptr);
    /* Exports the allocation, so that holders learn of its free. If that fails, they map it
     * untracked. */
    unsigned char again[IPCCACHE_HANDLE_SIZE];
    if (served && code == 0)
        (void)ipc_handle_get(again, ptr);
    return code;
}

int ipccache_vendor_get(ipccache_backend_t backend, ipccache_vendor_get_fn vendor_get, void *handle,
                        void *ptr)
{
    return compat_get(backend, (void *)vendor_get, vendor_get, handle, ptr);
}

/* ROCr's get, with the arguments that the other vendors' lack. */
struct hsa_create_call {
    ipccache_vendor_hsa_create_fn function;
    size_t size;
    void *handle;
};

static int compat_call_hsa_create(void *arg, void *ptr)
{
    const struct hsa_create_call *call = arg;
    return call->function(ptr, call->size, call->handle);
}

int ipccache_vendor_hsa_create(ipccache_vendor_hsa_create_fn vendor_create, void *ptr, size_t size,
                               void *handle)
{
    return compat_get(IPCCACHE_BACKEND_HSA, (void *)vendor_create, compat_call_hsa_create,
                      &(struct hsa_create_call){vendor_create, size, handle}, ptr);
}

/* If `wanted`, keeps the cache's open of `cached` until the program's close. Else, or if there is
 * no memory to note it, closes it and gives false. */
static bool compat_hold(enum opened_kind kind, void *cached, bool wanted, int device)
{
    if (wanted && opened_add(kind, cached, device))
        return true;
    (void)ipc_handle_close(cached);
    return false;
}

static bool compat_open_cached(const struct backend *gpu, enum import_caller caller,
                               enum opened_kind kind, void **ptr, const void *handle, int device)
{
    void *cached;
    if (!ptr || api_open_on_gpu(&cached, handle, gpu, caller) != IPCCACHE_SUCCESS ||
        !compat_hold(kind, cached, true, device))
        return false;
    *ptr = cached;
    return true;
}

static bool compat_close_promptly(enum opened_kind kind, void *ptr)
{
    if (!opened_take(kind, ptr, NULL))
        return false;
    (void)ipc_handle_close(ptr);
    return true;
}

/* For a back end with stand-ins: the current device, or -1 if the vendor would refuse the open. */
static int compat_device_to_open_on(const struct backend *backend, const void *handle,
                                    unsigned flags)
{
    struct backend_context ctx;
    bool allowed =
        backend->stand_ins->open_allowed &&
        GATED_OR(backend->stand_ins->open_allowed(handle, flags) &&
                     backend->get_context(IPCCACHE_CURRENT_DEVICE, &ctx) == IPCCACHE_SUCCESS,
                 false);
    return allowed ? ctx.device : -1;
}

static int compat_open_for(enum import_caller caller, ipccache_backend_t backend,
                           ipccache_vendor_open_fn vendor_open, void **ptr, const void *handle,
                           unsigned flags)
{
    ipccache_vendor_handle_t bytes;
    memcpy(&bytes, handle, sizeof(bytes));
    const struct backend *served = compat_backend_for_open(backend, (void *)vendor_open);
    if (served && (served->stand_ins || caller == CALLER_RUNTIME)) {
        int device = served->stand_ins ? compat_device_to_open_on(served, handle, flags) : 0;
        enum opened_kind kind = caller == CALLER_RUNTIME ? OPENED_PROMPT : OPENED_WAITING;
        return device >= 0 && compat_open_cached(served, caller, kind, ptr, handle, device)
                   ? 0
                   : vendor_open(ptr, bytes, flags);
    }

    /* The cache goes first, since it closes the idle mappings that are in the driver's way. */
    void *cached;
    ipccache_status_t status =
        served ? api_open_on_gpu(&cached, handle, served, caller) : IPCCACHE_ERR_NO_BACKEND;
    int code = vendor_open(ptr, bytes, flags);
    /* The CUDA runtime starts the driver, and makes a context current, inside its first call. */
    if (status == IPCCACHE_ERR_NO_BACKEND && code == 0 &&
        (served = compat_backend(backend, (void *)vendor_open)) && !served->stand_ins)
        status = api_open_on_gpu(&cached, handle, served, caller);
    if (status == IPCCACHE_SUCCESS)
        (void)compat_hold(OPENED_WAITING, cached, code == 0 && *ptr == cached, 0);
    return code;
}

int ipccache_vendor_open(ipccache_backend_t backend, ipccache_vendor_open_fn vendor_open,
                         void **ptr, const void *handle, unsigned flags)
{
    return compat_open_for(CALLER_API, backend, vendor_open, ptr, handle, flags);
}

int ipccache_private_open(ipccache_backend_t backend, ipccache_vendor_open_fn vendor_open,
                          void **ptr, const void *handle, unsigned flags, bool by_runtime)
{
    if (!backend_resets_announced) /* the preload library trims before every reset */
        backend_resets_announced = true;
    return compat_open_for(by_runtime ? CALLER_RUNTIME : CALLER_PROGRAM, backend, vendor_open, ptr,
                           handle, flags);
}

static int compat_attach_for(enum import_caller caller, ipccache_vendor_hsa_attach_fn vendor_attach,
                             const void *handle, size_t size, uint32_t agent_count,
                             const void *agents, void **ptr)
{
    const struct backend *served = compat_backend(IPCCACHE_BACKEND_HSA, (void *)vendor_attach);
    if (!served || !handle || !ptr || (agent_count > 0 && !agents))
        return vendor_attach(handle, size, agent_count, agents, ptr);
    unsigned char native[IPCCACHE_HANDLE_SIZE] = {0};
    memcpy(native, handle, served->bare_handle_size);
    memcpy(native + served->bare_handle_size, &(uint64_t){size}, sizeof(uint64_t));

    void *cached;
    if (api_open_on_gpu(&cached, native, served, caller) != IPCCACHE_SUCCESS)
        return vendor_attach(handle, size, agent_count, agents, ptr);
    /* The cache's mapping is for every GPU that has a path, and so serves any list of those. */
    bool serves = agent_count == 0 ||
                  GATED_OR(served->stand_ins->reachable(cached, agents, agent_count), false);
    if (!compat_hold(caller == CALLER_RUNTIME ? OPENED_PROMPT : OPENED_WAITING, cached, serves, 0))
        return vendor_attach(handle, size, agent_count, agents, ptr);
    *ptr = cached;
    return 0;
}

int ipccache_vendor_hsa_attach(ipccache_vendor_hsa_attach_fn vendor_attach, const void *handle,
                               size_t size, uint32_t agent_count, const void *agents, void **ptr)
{
    return compat_attach_for(CALLER_API, vendor_attach, handle, size, agent_count, agents, ptr);
}

int ipccache_private_attach(ipccache_vendor_hsa_attach_fn vendor_attach, const void *handle,
                            size_t size, uint32_t agent_count, const void *agents, void **ptr,
                            bool by_runtime)
{
    return compat_attach_for(by_runtime ? CALLER_RUNTIME : CALLER_PROGRAM, vendor_attach, handle,
                             size, agent_count, agents, ptr);
}

bool ipccache_private_map(void **ptr, const void *handle)
{
    const struct backend *served = compat_backend(IPCCACHE_BACKEND_CUDA, NULL);
    return served && compat_open_cached(served, CALLER_RUNTIME, OPENED_MAPPED, ptr, handle, 0);
}

bool ipccache_private_unmap(void *ptr)
{
    return compat_close_promptly(OPENED_MAPPED, ptr);
}

/* The address that open gave, for a vendor whose close takes any address in the mapping. */
static void *compat_base_of(const struct backend *backend, void *ptr)
{
    return backend->stand_ins ? GATED_OR(backend->stand_ins->close_base(ptr), NULL) : NULL;
}

/* Waits as the vendor's close does, and gives its code. */
static int compat_wait_as_vendor(const struct backend *backend,
                                 ipccache_vendor_close_fn vendor_close, void *ptr, int device)
{
    if (!backend->stand_ins)
        return vendor_close(ptr);
    if (backend->stand_ins->close_wait)
        GATED_VOID(backend->stand_ins->close_wait(device));
    return 0;
}

static int compat_close_for(enum import_caller caller, ipccache_backend_t backend,
                            ipccache_vendor_close_fn vendor_close, void *ptr)
{
    const struct backend *served = compat_backend(backend, (void *)vendor_close);
    if (!served || !ptr)
        return vendor_close(ptr);
    if (caller == CALLER_RUNTIME && compat_close_promptly(OPENED_PROMPT, ptr))
        return 0;

    int device;
    void *base = ptr;
    if (!opened_take(OPENED_WAITING, base, &device) &&
        !((base = compat_base_of(served, ptr)) && opened_take(OPENED_WAITING, base, &device))) {
        /* Another tool between the runtime and us may have hidden who is closing. */
        if (compat_close_promptly(OPENED_PROMPT, ptr))
            return 0;
        /* It may be a second close of a pointer that is idle in the cache. The vendor must not find
         * it mapped, or it would report success and unmap what the cache still counts on. */
        struct process_call call = process_begin_call();
        import_trim_at(ptr);
        process_end_call(call);
        return vendor_close(ptr);
    }

    int code = compat_wait_as_vendor(served, vendor_close, ptr, device);
    /* The program's own open pins the memory, so its owner must not hear that it is unmapped. */
    if (code != 0 && GATED_OR(served->identify(ptr) != 0, false) &&
        opened_add(OPENED_WAITING, base, device))
        return code;
    if (caller == CALLER_API) {
        (void)ipc_handle_close(base);
    } else {
        struct process_call call = process_begin_call();
        keep_close(base);
        process_end_call(call);
    }
    return code;
}

int ipccache_vendor_close(ipccache_backend_t backend, ipccache_vendor_close_fn vendor_close,
                          void *ptr)
{
    return compat_close_for(CALLER_API, backend, vendor_close, ptr);
}

int ipccache_private_close(ipccache_backend_t backend, ipccache_vendor_close_fn vendor_close,
                           void *ptr, bool by_runtime)
{
    return compat_close_for(by_runtime ? CALLER_RUNTIME : CALLER_PROGRAM, backend, vendor_close,
                            ptr);
}

void *ipccache_private_find_library(const char *name, unsigned copy)
{
    struct process_call call = process_begin_call();
    void *library = loader_find(name, copy);
    process_end_call(call);
    return library;
}

void ipccache_private_log(ipccache_log_level_t level, const char *text)
{
    struct process_call call = process_begin_call();
    log_line(level, "%s", text);
    process_end_call(call);
}

void ipccache_vendor_report(void)
{
    struct process_call call = process_begin_call();
    if (settings_get(SETTING_STATS) && !called)
        log_always(IPCCACHE_LOG_INFO,
                   "the preload library caught nothing in %s: no CUDA or ROCm memory handle was "
                   "made, opened or closed",
                   program_invocation_short_name);
    process_end_call(call);
}
