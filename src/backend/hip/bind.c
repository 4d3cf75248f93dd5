/* Finding the copy of HIP that the program has started: a wheel's may be loaded beside the
 * system's.
 */
#include "backend/hip/bind.h"

#include "backend/hip/drm.h"
#include "backend/hip/runtime.h"
#include "backend/loader.h"
#include "base/error.h"
#include "base/fork.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_COPIES = 8
};

struct copy {
    void *library;
    void *rocr; /* NULL until it is loaded */
    int (*rocr_info)(int, void *);
    int (*stream_device)(void *);
    int (*get_device)(int *);
    const void *ipc_calls[3];
};

static struct {
    pthread_mutex_t lock; /* Guards the rest. */
    struct copy copies[MAX_COPIES];
    size_t count;
    unsigned long long seen;
    const struct copy *loaded; /* whose functions `hip` has */
    const struct copy *bound;  /* the same, once the probe has succeeded */
    bool forked;
} binding = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define REQUIRED(name, parameters) {#name, offsetof(struct hip_runtime, name), false},
#define OPTIONAL(name, parameters) {#name, offsetof(struct hip_runtime, name), true},

static const struct loader_symbol hip_symbols[] = {HIP_FUNCTIONS(REQUIRED)
                                                       REQUIRED(hipGetErrorName, )};
static const struct loader_symbol rocr_symbols[] = {ROCR_FUNCTIONS(REQUIRED)
                                                        ROCR_VMM_FUNCTIONS(OPTIONAL)};

static void describe(struct copy *copy, void *library)
{
    *copy = (struct copy){
        .library = library,
        .stream_device = (int (*)(void *))dlsym(library, "hipGetStreamDeviceId"),
        .get_device = (int (*)(int *))dlsym(library, "hipGetDevice"),
        .ipc_calls = {dlsym(library, "hipIpcGetMemHandle"), dlsym(library, "hipIpcOpenMemHandle"),
                      dlsym(library, "hipIpcCloseMemHandle")},
    };
    /* ROCr is among HIP's dependencies, unless HIP was built to load it when it starts. */
    copy->rocr = dlsym(library, "hsa_system_get_info")
                     ? library
                     : dlopen(ROCR_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (copy->rocr)
        copy->rocr_info = (int (*)(int, void *))dlsym(copy->rocr, "hsa_system_get_info");
    (void)dlerror();
}

/* A copy keeps its place, since none is ever unloaded. */
static void find_copies(void)
{
    void *libraries[MAX_COPIES];
    size_t count = loader_find_all(HIP_FILE_PREFIX, libraries, MAX_COPIES, &binding.seen);
    for (size_t i = 0; i < count; i++)
        if (!binding.copies[i].rocr)
            describe(&binding.copies[i], libraries[i]);
    if (count > binding.count)
        binding.count = count;
}

/* Any HIP call would start the runtime, even the one for its version. ROCr's only fail. */
static bool has_started_rocr(const struct copy *copy)
{
    uint16_t major = 0;
    return copy->rocr_info && copy->rocr_info(ROCR_INFO_VERSION_MAJOR, &major) == 0;
}

/* Copies may share one ROCr. This call then tells them apart: it starts nothing, and knows a device
 * only in a thread that has used that copy. */
static bool is_used_by_this_thread(const struct copy *copy)
{
    return copy->stream_device && copy->stream_device(NULL) >= 0;
}

static const struct copy *started_copy(void)
{
    const struct copy *started = NULL;
    size_t count = 0;
    for (const struct copy *copy = binding.copies; copy < binding.copies + binding.count; copy++) {
        if (!has_started_rocr(copy))
            continue;
        if (binding.count > 1 && is_used_by_this_thread(copy))
            return copy;
        started = copy;
        count++;
    }
    return count == 1 ? started : NULL;
}

static ipccache_status_t bind_copy(const struct copy *copy)
{
    ipccache_status_t status = loader_bind(copy->library, HIP_FILE_PREFIX, hip_symbols,
                                           sizeof(hip_symbols) / sizeof(*hip_symbols), &hip);
    if (status != IPCCACHE_SUCCESS)
        return status;
    hip.rocr = copy->rocr;
    return loader_bind(copy->rocr, ROCR_SONAME, rocr_symbols,
                       sizeof(rocr_symbols) / sizeof(*rocr_symbols), &hip);
}

/* In a forked child, ROCr refuses whatever needs the kernel. It also refuses this question if the
 * kernel is too old for it. */
static int note_if_forked(uint64_t agent, void *forked)
{
    int type = 0;
    if (hip.hsa_agent_get_info(agent, ROCR_AGENT_TYPE, &type) != 0 || type != ROCR_AGENT_GPU)
        return 0;
    uint64_t free_bytes;
    *(bool *)forked = hip.hsa_agent_get_info(agent, ROCR_AGENT_FREE_MEMORY, &free_bytes) != 0 &&
                      hip_kfd_tells_free_memory();
    return 1;
}

static ipccache_status_t refuse_forked(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "HIP cannot be used in a child forked after it started; exec first");
}

static bool is_dmabuf_mode(void)
{
    const char *legacy = getenv(HIP_MODE_VARIABLE);
    if (hip_at_least(7, 2))
        return !legacy || strcmp(legacy, "1") != 0;
    return hip_at_least(6, 3) && legacy && strcmp(legacy, "0") == 0;
}

static ipccache_status_t read_facts(void)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    struct hip_scope scope = hip_enter();
    int code = hip.hipRuntimeGetVersion(&hip.version);
    if (code == HIP_OK)
        code = hip.hipGetDeviceCount(&hip.device_count);
    if (code != HIP_OK)
        status = error_driver(IPCCACHE_ERR_NO_BACKEND, code, "HIP has no device (%s)",
                              hip.hipGetErrorName(code));
    hip_leave(&scope);
    if (hip.device_count > BACKEND_MAX_DEVICES)
        hip.device_count = BACKEND_MAX_DEVICES;
    hip.dmabuf_mode = is_dmabuf_mode();
    const char *batch = getenv(HIP_WAIT_VARIABLE);
    hip.waits_hold_launches = hip_at_least(7, 2) && (!batch || strcmp(batch, "0") != 0);
    hip_drm_probe();
    if (hip_at_least(6, 0))
        (void)hip.hsa_iterate_agents(note_if_forked, &binding.forked);
    return binding.forked ? refuse_forked() : status;
}

static ipccache_status_t probe(void)
{
    if (binding.forked)
        return refuse_forked();
    find_copies();
    if (binding.count == 0)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the program has not loaded " HIP_FILE_PREFIX);
    const struct copy *copy = started_copy();
    if (!copy)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "HIP is loaded, but has no device or has not been started; call "
                         "hipSetDevice first");
    ipccache_status_t status = copy == binding.loaded ? IPCCACHE_SUCCESS : bind_copy(copy);
    binding.loaded = status == IPCCACHE_SUCCESS ? copy : NULL;
    if (status == IPCCACHE_SUCCESS)
        status = read_facts();
    if (status == IPCCACHE_SUCCESS)
        binding.bound = copy;
    return status;
}

ipccache_status_t hip_probe(void)
{
    pthread_mutex_lock(&binding.lock);
    ipccache_status_t status = probe();
    pthread_mutex_unlock(&binding.lock);
    return status;
}

/* NULL for a function that is not HIP's own: the program's wrapper, or another tool's. */
static const struct copy *copy_with(const void *function)
{
    find_copies();
    for (const struct copy *copy = binding.copies; copy < binding.copies + binding.count; copy++)
        for (size_t i = 0; i < sizeof(copy->ipc_calls) / sizeof(*copy->ipc_calls); i++)
            if (copy->ipc_calls[i] == function)
                return copy;
    return NULL;
}

void hip_start(const void *function)
{
    pthread_mutex_lock(&binding.lock);
    const struct copy *copy = copy_with(function);
    if (!copy && binding.count == 1)
        copy = binding.copies;
    int (*get_device)(int *) = copy && !binding.forked ? copy->get_device : NULL;
    pthread_mutex_unlock(&binding.lock);
    int device;
    if (get_device)
        (void)get_device(&device);
}

/* A wrapper does not show which copy it calls. */
static bool thread_uses_another_copy(void)
{
    for (const struct copy *copy = binding.copies; copy < binding.copies + binding.count; copy++)
        if (copy != binding.bound && is_used_by_this_thread(copy))
            return true;
    return false;
}

bool hip_owns(const void *function)
{
    static const void *_Atomic wrappers[3]; /* the last few, seen while there was one copy */
    static size_t next;
    if (function == (void *)hip.hipIpcOpenMemHandle ||
        function == (void *)hip.hipIpcCloseMemHandle || function == (void *)hip.hipIpcGetMemHandle)
        return true;
    for (size_t i = 0; i < sizeof(wrappers) / sizeof(*wrappers); i++)
        if (atomic_load_explicit(&wrappers[i], memory_order_relaxed) == function)
            return true;
    pthread_mutex_lock(&binding.lock);
    bool owned = !copy_with(function) && !thread_uses_another_copy();
    if (owned && binding.count == 1)
        wrappers[next++ % (sizeof(wrappers) / sizeof(*wrappers))] = function;
    pthread_mutex_unlock(&binding.lock);
    return owned;
}

static void hip_bind_after_fork(void)
{
    pthread_mutex_init(&binding.lock, NULL);
    binding.forked |= binding.bound != NULL;
}
FORK_CALLS(hip_bind_after_fork);
