/* Finding the ROCr that the program has started: a wheel's may be loaded beside the system's. */
#include "backend/hsa/runtime.h"
#include "backend/loader.h"
#include "base/error.h"
#include "base/fork.h"

enum {
    MAX_COPIES = 4
};

struct hsa_runtime hsa;

/* In the order of loading. They are filled with no lock, as loader.h requires: threads that race
 * write the same values. */
static struct copy {
    struct hsa_runtime runtime;
    atomic_bool bound;
} copies[MAX_COPIES];
static const struct copy *_Atomic chosen; /* the one that `hsa` is of, once a probe has succeeded */
static atomic_bool forked, held;
/* Guards `hsa` until `chosen` is set. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);

static void hsa_bind_after_fork(void)
{
    forked = forked || chosen;
}
FORK_CALLS(hsa_bind_after_fork);

static ipccache_status_t copy_bind(struct copy *copy, void *library)
{
#define REQUIRED(name, parameters) {#name, offsetof(struct hsa_runtime, name), false},
    static const struct loader_symbol symbols[] = {ROCR_DIRECT_FUNCTIONS(REQUIRED)};
    ipccache_status_t status = loader_bind(library, ROCR_SONAME, symbols,
                                           sizeof(symbols) / sizeof(*symbols), &copy->runtime);
    if (status == IPCCACHE_SUCCESS)
        status = rocr_bind(&copy->runtime.rocr, library);
    if (status == IPCCACHE_SUCCESS)
        copy->bound = true;
    return status;
}

/* Binds the copies that have been loaded since it last succeeded. */
static ipccache_status_t copies_find(void)
{
    static _Atomic uint64_t searched;
    uint64_t generation = loader_generation();
    for (unsigned i = 0; i < MAX_COPIES && generation != searched; i++) {
        void *library = copies[i].bound ? NULL : loader_find(ROCR_FILE_PREFIX, i);
        ipccache_status_t status = library ? copy_bind(&copies[i], library) : IPCCACHE_SUCCESS;
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    searched = generation;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t hsa_refuse_forked(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "ROCr cannot be used in a child forked after it started; exec first");
}

static ipccache_status_t hsa_not_running(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "ROCr is loaded, but has not been started or has been shut down; call "
                     "hsa_init first");
}

/* ROCr does not say which release of ROCm it is of, so its extensions' version stands in. */
static ipccache_status_t hsa_read_facts(void)
{
    unsigned minor = rocr_minor(&hsa.rocr);
    hsa.rocr.has_modes = hsa.rocr.plain_server = minor >= ROCR_MINOR_6_3;
    hsa.rocr.known = minor <= ROCR_MINOR_7_2;
    rocr_find_mode(&hsa.rocr, minor >= ROCR_MINOR_7_2);
    forked = minor >= ROCR_MINOR_6_0 && rocr_is_forked(&hsa.rocr);
    if (forked)
        return hsa_refuse_forked();
    return hsa_device_count() > 0 ? IPCCACHE_SUCCESS
                                  : error_set(IPCCACHE_ERR_NO_BACKEND, "ROCr finds no GPU");
}

ipccache_status_t hsa_probe(void)
{
    ipccache_status_t status = forked ? hsa_refuse_forked() : copies_find();
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (!copies[0].bound)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the program has not loaded " ROCR_FILE_PREFIX);
    const struct copy *copy = copies;
    while (!copy->bound || !rocr_is_running(&copy->runtime.rocr))
        if (++copy == copies + MAX_COPIES)
            return hsa_not_running();

    pthread_mutex_lock(&lock);
    if (!chosen) {
        hsa = copy->runtime;
        status = hsa_read_facts();
        chosen = status == IPCCACHE_SUCCESS ? copy : NULL;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* A wrapper does not show which copy it calls, and is taken for ours. */
bool hsa_owns(const void *function)
{
    for (const struct copy *copy = copies; copy < copies + MAX_COPIES && copy->bound; copy++)
        if (function == (void *)copy->runtime.hsa_amd_ipc_memory_create ||
            function == (void *)copy->runtime.hsa_amd_ipc_memory_attach ||
            function == (void *)copy->runtime.rocr.hsa_amd_ipc_memory_detach)
            return copy == chosen;
    return true;
}

/* ROCr counts its starts, and tells nobody of its end: no callback runs, and the library's threads
 * could be inside it. So the library is one more of its users, until the process ends. */
ipccache_status_t hsa_hold(void)
{
    if (held)
        return IPCCACHE_SUCCESS;
    if (!rocr_is_running(&hsa.rocr))
        return hsa_not_running();
    ipccache_status_t status = hsa_check("hsa_init", hsa.rocr.hsa_init());
    if (status == IPCCACHE_SUCCESS)
        held = true;
    return status;
}

ipccache_status_t hsa_check(const char *call, int code)
{
    if (code == 0)
        return IPCCACHE_SUCCESS;
    if (code == ROCR_NOT_INITIALIZED)
        return hsa_not_running();
    return error_driver(code == ROCR_OUT_OF_RESOURCES ? IPCCACHE_ERR_NO_RESOURCES
                                                      : IPCCACHE_ERR_DRIVER,
                        code, "%s failed with %#x", call, (unsigned)code);
}
