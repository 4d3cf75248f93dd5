/* The list of back ends, and which of the GPU ones this process has started. No lock is needed. */
#include "backend/backend.h"

#include "backend/loader.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/settings.h"

#include "backend/vendors.h"

#define DECLARE(id, name) extern const struct backend backend_##name;
BACKEND_LIST(DECLARE)
#define ENTRY(id, name) [id] = &backend_##name,
const struct backend *const backend_list[BACKEND_COUNT] = {BACKEND_LIST(ENTRY)};

atomic_uint backend_started_set;
FORK_ZEROES(backend_started_set);
const struct backend *_Atomic backend_choice;
FORK_ZEROES(backend_choice);
atomic_bool backend_resets_announced;
static void (*on_start)(void);

void backend_on_start(void (*callback)(void))
{
    on_start = callback;
}

/* The GPU back ends that IPCCACHE_BACKEND allows. */
static unsigned backend_allowed_set(void)
{
    uint64_t wanted = settings_get(SETTING_BACKEND);
    unsigned set = wanted == SETTING_BACKEND_AUTO ? (1U << BACKEND_COUNT) - 1 : 1U << wanted;
    return set & ~backend_bit(&backend_host);
}

void backend_settings_changed(void)
{
    unsigned allowed = backend_allowed_set();
    backend_started_set &= allowed;
    const struct backend *chosen = backend_chosen();
    if (chosen && !(allowed & backend_bit(chosen))) {
        chosen = backend_next(backend_started(), 0);
        backend_choice = chosen && !chosen->upper ? chosen : NULL;
    }
}

/* Those whose library the program has loaded. */
static unsigned backend_loaded_set(void)
{
    static _Atomic uint64_t known; /* a generation, and below it the set at that time */
    uint64_t generation = loader_generation();
    uint64_t last = atomic_load_explicit(&known, memory_order_relaxed);
    if (last >> BACKEND_COUNT == generation)
        return last & ((1U << BACKEND_COUNT) - 1);
    unsigned set = 0;
    BACKEND_FOR_EACH (backend, ~0U)
        if (backend->library && loader_has(backend->library))
            set |= backend_bit(backend);
    atomic_store_explicit(&known, generation << BACKEND_COUNT | set, memory_order_relaxed);
    return set;
}

static ipccache_status_t backend_start(const struct backend *backend)
{
    ipccache_status_t status = GATED(backend->probe());
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (on_start)
        on_start();
    const struct backend *none = NULL;
    if (!backend->upper)
        (void)atomic_compare_exchange_strong(&backend_choice, &none, backend);
    backend_started_set |= backend_bit(backend);
    return IPCCACHE_SUCCESS;
}

unsigned backend_start_all(void)
{
    unsigned untried = backend_allowed_set() & ~backend_started();
    if (untried)
        untried &= backend_loaded_set();
    BACKEND_FOR_EACH (backend, untried) {
        error_mute(true);
        (void)backend_start(backend);
        error_mute(false);
    }
    return backend_started();
}

const struct backend *backend_gpu(void)
{
    unsigned started = backend_chosen() ? 0 : backend_start_all();
    const struct backend *chosen = backend_chosen();
    return chosen ? chosen : backend_next(started, 0);
}

ipccache_status_t backend_allowed(unsigned id, const struct backend **backend)
{
    *backend = backend_listed(id);
    if (!*backend) {
        (void)error_set(IPCCACHE_ERR_NO_BACKEND, "this release has no back end number %u", id);
        return IPCCACHE_ERR_NO_BACKEND;
    }
    if (backend_is_usable(*backend) || (backend_allowed_set() & backend_bit(*backend)))
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "this needs the %s back end, which IPCCACHE_BACKEND rules out",
                     (*backend)->name);
}

ipccache_status_t backend_get(unsigned id, const struct backend **backend)
{
    ipccache_status_t status = backend_allowed(id, backend);
    if (status != IPCCACHE_SUCCESS || backend_is_usable(*backend))
        return status;
    status = backend_start(*backend);
    /* A hit never probes, and would give this one's mappings to callers who expect the upper's. */
    if (status == IPCCACHE_SUCCESS && (*backend)->upper)
        (void)backend_start_all();
    return status;
}

const struct backend *backend_try_gpu(unsigned id)
{
    const struct backend *backend = backend_listed(id);
    if (!backend || backend_is_usable(backend))
        return backend == &backend_host ? NULL : backend;
    error_mute(true);
    ipccache_status_t status = backend_get(id, &backend);
    error_mute(false);
    return status == IPCCACHE_SUCCESS ? backend : NULL;
}

ipccache_status_t backend_get_mapper(unsigned id, unsigned kind, const struct backend **backend)
{
    BACKEND_FOR_EACH (lower, ~0U)
        if (lower->upper && (id == lower->id || id == lower->upper->id) &&
            kind == lower->native_kind->id &&
            ((*backend = backend_try_gpu(lower->upper->id)) != NULL ||
             (*backend = backend_try_gpu(lower->id)) != NULL))
            return IPCCACHE_SUCCESS;
    return backend_get(id, backend);
}

ipccache_status_t backend_need_gpu(const struct backend **backend)
{
    *backend = backend_gpu();
    if (*backend)
        return IPCCACHE_SUCCESS;
    uint64_t wanted = settings_get(SETTING_BACKEND);
    if (wanted == IPCCACHE_BACKEND_HOST)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "this needs a GPU, but IPCCACHE_BACKEND is host");
    if (wanted != SETTING_BACKEND_AUTO)
        return backend_get((unsigned)wanted, backend);
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "this needs a GPU runtime, and the program has started none; start it first "
                     "(`ipccache info` shows which ones work here)");
}

ipccache_status_t backend_query(unsigned set, const void *ptr, const struct backend **backend,
                                struct backend_memory *memory)
{
    ipccache_status_t failure = IPCCACHE_SUCCESS;
    BACKEND_FOR_EACH (gpu, set) {
        ipccache_status_t status = GATED(gpu->query(ptr, memory));
        if (status != IPCCACHE_SUCCESS) {
            failure = status;
        } else if (memory->id) {
            *backend = gpu;
            return IPCCACHE_SUCCESS;
        }
    }
    memory->id = 0;
    return failure;
}

void backend_forget(const struct backend *backend, uint64_t owner, bool may_wait)
{
    for (unsigned id = 0; id < BACKEND_KINDS; id++)
        if (backend->kinds[id] && backend->kinds[id]->forget)
            GATED_VOID(backend->kinds[id]->forget(owner, may_wait));
}

uint64_t backend_expire(const struct backend *backend, uint64_t now, uint64_t timeout)
{
    uint64_t due = CLOCK_NEVER;
    for (unsigned id = 0; id < BACKEND_KINDS; id++)
        if (backend->kinds[id] && backend->kinds[id]->expire)
            due = clock_earlier(due, backend->kinds[id]->expire(now, timeout));
    return due;
}
