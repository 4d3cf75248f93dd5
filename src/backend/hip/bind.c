/* Finding the copy of HIP that the program has started: a wheel's may be loaded beside the
 * system's.
 */
#include "backend/hip/bind.h"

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

/* One loaded copy of HIP. It is filled with no lock, as loader.h requires: threads that race write
 * the same values. */
struct copy {
    void *_Atomic library;
    void *_Atomic rocr; /* NULL until it is loaded; written last, so it marks a complete copy */
    struct copy_calls {
        int (*hsa_system_get_info)(int, void *);
        int (*hipGetStreamDeviceId)(void *);
        int (*hipGetDevice)(int *);
        const void *hipIpcGetMemHandle, *hipIpcOpenMemHandle, *hipIpcCloseMemHandle;
    } calls; /* each may be NULL */
    struct hip_runtime runtime;
    atomic_bool has_runtime;
};

/* In the order of loading. An index stays, since no copy is ever unloaded. */
static struct copy copies[MAX_COPIES];
static const struct copy *_Atomic bound; /* the one that `hip` is of, once a probe has succeeded */
static atomic_bool forked;
/* Guards `hip` until `bound` is set. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);

static void hip_bind_after_fork(void)
{
    forked = forked || bound;
}
FORK_CALLS(hip_bind_after_fork);

#define REQUIRED(name, parameters) {#name, offsetof(struct hip_runtime, name), false},
#define OPTIONAL(name, parameters) {#name, offsetof(struct hip_runtime, name), true},

static const struct loader_symbol hip_symbols[] = {HIP_FUNCTIONS(REQUIRED)
                                                       REQUIRED(hipGetErrorName, )};
static const struct loader_symbol rocr_symbols[] = {ROCR_VMM_FUNCTIONS(OPTIONAL)};

#define CALL(name)                                                                                 \
    {                                                                                              \
#name, offsetof(struct copy_calls, name), true                                             \
    }

static void copy_describe(struct copy *copy, void *library)
{
    static const struct loader_symbol in_hip[] = {
        CALL(hipGetStreamDeviceId), CALL(hipGetDevice), CALL(hipIpcGetMemHandle),
        CALL(hipIpcOpenMemHandle), CALL(hipIpcCloseMemHandle)};
    static const struct loader_symbol in_rocr[] = {
        {"hsa_system_get_info", offsetof(struct copy_calls, hsa_system_get_info), false}};
    (void)symbols_bind(dlsym, library, in_hip, sizeof(in_hip) / sizeof(*in_hip), &copy->calls);
    copy->library = library;
    /* ROCr is among HIP's dependencies, unless HIP was built to load it when it starts. */
    void *rocr = library;
    if (!symbols_bind(dlsym, rocr, in_rocr, 1, &copy->calls) ||
        ((rocr = loader_find(ROCR_SONAME, 0)) &&
         !symbols_bind(dlsym, rocr, in_rocr, 1, &copy->calls)))
        copy->rocr = rocr;
}

/* Brings `copies` up to date, and gives how many there are. */
static size_t copies_find(void)
{
    static _Atomic uint64_t searched;
    uint64_t generation = loader_generation();
    bool changed = generation != searched;
    size_t count = 0;
    for (; count < MAX_COPIES; count++) {
        struct copy *copy = &copies[count];
        void *library =
            changed && !copy->rocr ? loader_find(HIP_FILE_PREFIX, (unsigned)count) : NULL;
        if (library)
            copy_describe(copy, library);
        if (!copy->library)
            break;
    }
    if (changed)
        searched = generation;
    return count;
}

/* Any HIP call would start the runtime, even the one for its version. ROCr's only fail. */
static bool copy_has_started_rocr(const struct copy *copy)
{
    uint16_t major = 0;
    return copy->rocr && copy->calls.hsa_system_get_info(ROCR_INFO_VERSION_MAJOR, &major) == 0;
}

/* Copies may share one ROCr. This call then tells them apart: it starts nothing, and knows a device
 * only in a thread that has used that copy. */
static bool copy_is_used_by_thread(const struct copy *copy)
{
    return copy->calls.hipGetStreamDeviceId && copy->calls.hipGetStreamDeviceId(NULL) >= 0;
}

static struct copy *copies_find_started(size_t count)
{
    struct copy *started = NULL;
    size_t matches = 0;
    for (struct copy *copy = copies; copy < copies + count; copy++) {
        if (!copy_has_started_rocr(copy))
            continue;
        if (count > 1 && copy_is_used_by_thread(copy))
            return copy;
        started = copy;
        matches++;
    }
    return matches == 1 ? started : NULL;
}

static ipccache_status_t copy_bind(struct copy *copy)
{
    if (copy->has_runtime)
        return IPCCACHE_SUCCESS;
    ipccache_status_t status =
        loader_bind(copy->library, HIP_FILE_PREFIX, hip_symbols,
                    sizeof(hip_symbols) / sizeof(*hip_symbols), &copy->runtime);
    if (status == IPCCACHE_SUCCESS)
        status = loader_bind(copy->rocr, ROCR_SONAME, rocr_symbols,
                             sizeof(rocr_symbols) / sizeof(*rocr_symbols), &copy->runtime);
    if (status == IPCCACHE_SUCCESS)
        status = rocr_bind(&copy->runtime.rocr, copy->rocr);
    if (status == IPCCACHE_SUCCESS)
        copy->has_runtime = true;
    return status;
}

static ipccache_status_t hip_refuse_forked(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "HIP cannot be used in a child forked after it started; exec first");
}

static void hip_describe_rocr(void)
{
    hip.rocr.has_modes = hip_at_least(6, 3);
    hip.rocr.known = hip_is_known();
    hip.rocr.plain_server = hip.version >= HIP_RELEASE(6, 3) + 42134; /* 6.3.3 */
    rocr_find_mode(&hip.rocr, hip_at_least(7, 2));
}

static ipccache_status_t hip_read_facts(void)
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
    hip_describe_rocr();
    const char *batch = getenv(HIP_WAIT_VARIABLE);
    hip.waits_hold_launches = hip_at_least(7, 2) && (!batch || strcmp(batch, "0") != 0);
    forked = hip_at_least(6, 0) && rocr_is_forked(&hip.rocr);
    return forked ? hip_refuse_forked() : status;
}

ipccache_status_t hip_probe(void)
{
    if (forked)
        return hip_refuse_forked();
    size_t count = copies_find();
    if (count == 0)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the program has not loaded " HIP_FILE_PREFIX);
    struct copy *copy = copies_find_started(count);
    if (!copy)
        return error_set(IPCCACHE_ERR_NO_BACKEND,
                         "HIP is loaded, but has no device or has not been started; call "
                         "hipSetDevice first");
    ipccache_status_t status = copy_bind(copy);
    pthread_mutex_lock(&lock);
    if (status == IPCCACHE_SUCCESS && !bound) {
        hip = copy->runtime;
        status = hip_read_facts();
        bound = status == IPCCACHE_SUCCESS ? copy : NULL;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* NULL for a function that is not HIP's own: the program's wrapper, or another tool's. */
static const struct copy *copies_find_owner(size_t count, const void *function)
{
    for (const struct copy *copy = copies; copy < copies + count; copy++)
        if (function == copy->calls.hipIpcGetMemHandle ||
            function == copy->calls.hipIpcOpenMemHandle ||
            function == copy->calls.hipIpcCloseMemHandle)
            return copy;
    return NULL;
}

void hip_start(const void *function)
{
    size_t count = copies_find();
    const struct copy *copy = count == 1 ? copies : copies_find_owner(count, function);
    int device;
    if (copy && !forked && copy->calls.hipGetDevice)
        (void)copy->calls.hipGetDevice(&device);
}

bool hip_owns(const void *function)
{
    static const void *_Atomic wrappers[3]; /* the last few, seen while there was one copy */
    static atomic_size_t next;
    if (function == (void *)hip.hipIpcOpenMemHandle ||
        function == (void *)hip.hipIpcCloseMemHandle || function == (void *)hip.hipIpcGetMemHandle)
        return true;
    for (size_t i = 0; i < sizeof(wrappers) / sizeof(*wrappers); i++)
        if (atomic_load_explicit(&wrappers[i], memory_order_relaxed) == function)
            return true;
    size_t count = copies_find();
    if (copies_find_owner(count, function))
        return false;
    /* A wrapper does not show which copy it calls, so it is ours if the thread uses no other. */
    for (const struct copy *copy = copies; copy < copies + count; copy++)
        if (copy != bound && copy_is_used_by_thread(copy))
            return false;
    if (count == 1)
        wrappers[next++ % (sizeof(wrappers) / sizeof(*wrappers))] = function;
    return true;
}
