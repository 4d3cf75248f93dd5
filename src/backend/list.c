/* The list of back ends, and the choice of the process's GPU back end among them. */
#include "backend/backend.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/settings.h"

#include <pthread.h>

#include "backend/vendors.h"

#define DECLARE(id, name) extern const struct backend backend_##name;
BACKEND_LIST(DECLARE)
#define ENTRY(id, name) [id] = &backend_##name,
static const struct backend *const list[BACKEND_COUNT] = {BACKEND_LIST(ENTRY)};

/* Makes probes take turns. No library lock is held when it is taken. */
static pthread_mutex_t probe_lock = PTHREAD_MUTEX_INITIALIZER;
const struct backend *_Atomic backend_choice;
atomic_bool backend_resets_announced;
static void (*on_chosen)(void);
FORK_ZEROES(probe_lock);
FORK_ZEROES(backend_choice);

const struct backend *backend_listed(unsigned id)
{
    return id < BACKEND_COUNT ? list[id] : NULL;
}

static bool is_allowed(const struct backend *backend)
{
    uint64_t wanted = settings_get(SETTING_BACKEND);
    return wanted == SETTING_BACKEND_AUTO || wanted == backend->id;
}

/* Also succeeds if another thread has just chosen, whichever that was. */
static ipccache_status_t choose(const struct backend *backend)
{
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pthread_mutex_lock(&probe_lock);
    if (!backend_chosen())
        status = backend->probe();
    if (!backend_chosen() && status == IPCCACHE_SUCCESS) {
        if (on_chosen)
            on_chosen();
        atomic_store(&backend_choice, backend);
    }
    pthread_mutex_unlock(&probe_lock);
    gate_leave();
    return status;
}

const struct backend *backend_gpu(void)
{
    if (backend_chosen())
        return backend_chosen();
    error_mute(true);
    for (unsigned id = 0; id < BACKEND_COUNT && !backend_chosen(); id++)
        if (list[id] && list[id] != &backend_host && is_allowed(list[id]))
            (void)choose(list[id]);
    error_mute(false);
    return backend_chosen();
}

ipccache_status_t backend_allowed(unsigned id, const struct backend **backend)
{
    *backend = backend_listed(id);
    if (!*backend) {
        (void)error_set(IPCCACHE_ERR_NO_BACKEND, "this release has no back end number %u", id);
        return IPCCACHE_ERR_NO_BACKEND;
    }
    const struct backend *chosen = backend_chosen();
    if (*backend == &backend_host || *backend == chosen)
        return IPCCACHE_SUCCESS;
    if (!is_allowed(*backend))
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "this needs the %s back end, which IPCCACHE_BACKEND rules out",
                         (*backend)->name);
    if (chosen)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "this needs the %s back end, but the process uses %s; "
                         "IPCCACHE_BACKEND chooses",
                         (*backend)->name, chosen->name);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t backend_get(unsigned id, const struct backend **backend)
{
    ipccache_status_t status = backend_allowed(id, backend);
    if (status != IPCCACHE_SUCCESS || *backend == &backend_host || *backend == backend_chosen())
        return status;
    status = choose(*backend);
    return status == IPCCACHE_SUCCESS ? backend_allowed(id, backend) : status;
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

void backend_on_chosen(void (*callback)(void))
{
    on_chosen = callback;
}

void backend_forget(const struct backend *backend, uint64_t owner, bool may_wait)
{
    for (unsigned id = 0; id < BACKEND_KINDS; id++)
        if (backend->kinds[id] && backend->kinds[id]->forget)
            GATED_VOID(backend->kinds[id]->forget(owner, may_wait));
}
