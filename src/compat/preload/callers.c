/* Tells an MPI runtime's opens and closes, and HIP's, from those of any other code in the process.
 */
#include "compat/runtimes.h"
#include "hook.h"

#include <dlfcn.h>
#include <execinfo.h>

enum caller {
    CALLER_OTHER = 1,
    CALLER_RUNTIME,
    CALLER_CUDART, /* whose own caller decides */
    CALLER_HIP,
};

enum {
    MOST_FRAMES = 12
};

static const struct {
    const char *prefix;
    enum runtime_id runtime;
} libraries[] = {
    {"libuct_cuda", RUNTIME_UCX},
    {"libuct_rocm", RUNTIME_UCX_ROCM},
    {"libmca_common_cuda", RUNTIME_OPEN_MPI}, /* Open MPI 4 */
    {"mca_rcache_rgpusm", RUNTIME_OPEN_MPI},  /* Open MPI 5 */
    {"mca_accelerator_", RUNTIME_OPEN_MPI},   /* Open MPI 6 */
    {"libopen-pal", RUNTIME_OPEN_MPI},        /* any of those, built in */
};

static enum caller if_cache_is_off(enum runtime_id runtime, enum caller caller)
{
    char cause[RUNTIME_CAUSE_SIZE];
    bool off = (runtime == RUNTIME_UCX_ROCM && ucx_rocm_cache_is_off) ||
               runtime_choice(runtime, cause) == RUNTIME_OFF;
    return off ? caller : CALLER_OTHER;
}

static enum caller classify(const void *address)
{
    Dl_info library;
    if (!dladdr(address, &library))
        return CALLER_OTHER;
    for (size_t i = 0; i < sizeof(libraries) / sizeof(*libraries); i++)
        if (hook_is_named(library.dli_fname, libraries[i].prefix))
            return if_cache_is_off(libraries[i].runtime, CALLER_RUNTIME);
    if (hook_is_named(library.dli_fname, HOOK_HIP_PREFIX))
        return CALLER_HIP;
    /* Of the runtimes only MPICH calls through it. */
    if (hook_is_named(library.dli_fname, "libcudart"))
        return if_cache_is_off(RUNTIME_MPICH, CALLER_CUDART);
    if (!hook_is_named(library.dli_fname, "libmpi"))
        return CALLER_OTHER;
    Dl_info mpich;
    void *symbol = hook_function_under(library.dli_fname, HOOK_MPICH_SYMBOL);
    return symbol && dladdr(symbol, &mpich) && mpich.dli_fbase == library.dli_fbase
               ? if_cache_is_off(RUNTIME_MPICH, CALLER_RUNTIME)
               : CALLER_OTHER;
}

static void *learn_caller(const void *address, const void *unused)
{
    (void)unused;
    return (void *)(uintptr_t)classify(address);
}

static enum caller caller_at(const void *address)
{
    static struct hook_sites sites;
    return (enum caller)(uintptr_t)hook_recall(&sites, address, learn_caller, NULL);
}

bool caller_is_hip(const void *caller)
{
    return hip_copy_at(caller) || caller_at(caller) == CALLER_HIP;
}

bool caller_is_runtime(const void *caller)
{
    enum caller kind = caller_at(caller);
    if (kind != CALLER_CUDART)
        return kind == CALLER_RUNTIME;
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    int at = 0;
    while (at < count && frames[at] != caller)
        at++;
    while (at < count && kind == CALLER_CUDART)
        kind = caller_at(frames[at++]);
    return kind == CALLER_RUNTIME;
}
