/* Stands in for the map and unmap of UCX's cuda_ipc transport, so that it uses our cache.
 *
 * Its setting for that is not enough: each message then takes a fifth longer, the first buffer
 * stays mapped for good, and VMM memory is imported anew each time. The two functions are internal
 * to UCX, so all but one known release get their calls back untouched. */
#include "backend/cuda/bind.h"
#include "compat/private.h"
#include "compat/runtimes.h"
#include "hook.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define MAP "uct_cuda_ipc_map_memhandle"
#define UNMAP "uct_cuda_ipc_unmap_memhandle"

/* More integers and pointers than either takes in any release, so that all of them are passed on.
 */
#define WORDS(type) type a, type b, type c, type d, type e, type f, type g, type h
typedef intptr_t ucx_function(WORDS(intptr_t));

/* In the known release:
 *
 *   ucs_status_t map(key *key, CUdevice device, void **mapped, ucs_log_level_t level);
 *   void unmap(pid_t pid, pid_ns, uintptr_t remote, const void *mapped, CUdevice device, int keep);
 */
struct ucx_key {
    uint32_t type;
    uint32_t padding;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
};

enum {
    UCX_OK = 0,
    UCX_ERR_UNSUPPORTED = -22,
    UCX_KEY_LEGACY = 1,
    UCX_LOG_DEBUG = 5, /* only the probe for reachability maps at this level */
    MOST_DEVICES = 64,
};

/* ---- Which UCX this is ---- */

/* Only libucp knows it. A process may have several, so it is the one on the same libuct. */
static const char *version_of(const void *function)
{
    static const char in_libuct[] = "uct_rkey_unpack";
    const void *libuct = hook_function_beside(function, in_libuct);
    const char *(*version)(void);
    for (unsigned copy = 0; (version = (const char *(*)(void))hook_function_of_copy(
                                 "libucp", copy, "ucp_get_version_string")) != NULL;
         copy++)
        if (hook_function_beside((void *)version, in_libuct) == libuct)
            return version();
    return "of an unknown version";
}

/* Development builds had the version's number before they had this function. */
static bool is_known(const void *function)
{
    return strcmp(version_of(function), RUNTIME_UCX_VERSION) == 0 &&
           hook_function_beside(function, "uct_cuda_ipc_destroy_cache_by_iface_address");
}

static void announce(const void *function, enum runtime_choice choice, const char *cause)
{
    static atomic_flag announced = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&announced))
        return;
    char text[RUNTIME_CAUSE_SIZE + 256];
    const char *version = version_of(function);
    bool unwanted = choice == RUNTIME_UNSET && !is_known(function);
    if (unwanted)
        (void)snprintf(
            text, sizeof(text),
            "UCX %.40s keeps its own cache, which pins freed memory: only " RUNTIME_UCX_VERSION
            " is known. With UCX_CUDA_IPC_CACHE=n it uses this one",
            version);
    else if (choice == RUNTIME_LEFT_ALONE)
        (void)snprintf(text, sizeof(text), "UCX %.40s keeps its own cache: %s", version, cause);
    else
        (void)snprintf(text, sizeof(text), "UCX %.40s uses this cache in place of its own",
                       version);
    ipccache_private_log(unwanted ? IPCCACHE_LOG_WARN : IPCCACHE_LOG_INFO, text);
}

enum answer {
    ANSWER_NO = 1,
    ANSWER_YES
};

static void *learn_replaced(const void *function, const void *unused)
{
    (void)unused;
    char cause[RUNTIME_CAUSE_SIZE];
    enum runtime_choice choice = runtime_choice(RUNTIME_UCX, cause);
    announce(function, choice, cause);
    return (void *)(uintptr_t)(choice != RUNTIME_LEFT_ALONE && is_known(function) ? ANSWER_YES
                                                                                  : ANSWER_NO);
}

static bool is_replaced(ucx_function *real)
{
    static struct hook_sites sites;
    return (uintptr_t)hook_recall(&sites, (void *)real, learn_replaced, NULL) == ANSWER_YES;
}

static void *learn_copies(const void *caller, const void *unused)
{
    (void)unused;
    Dl_info info;
    bool copies = dladdr(caller, &info) && info.dli_sname &&
                  (strcmp(info.dli_sname, "uct_cuda_ipc_ep_get_zcopy") == 0 ||
                   strcmp(info.dli_sname, "uct_cuda_ipc_ep_put_zcopy") == 0);
    return (void *)(uintptr_t)(copies ? ANSWER_YES : ANSWER_NO);
}

/* UCX unmaps only after a get or a put. Other callers, such as uct_rkey_ptr, never do, and rely on
 * its own cache to drop their mappings when the address is reused. */
static bool is_for_a_copy(const void *caller)
{
    static struct hook_sites sites;
    return (uintptr_t)hook_recall(&sites, caller, learn_copies, NULL) == ANSWER_YES;
}

/* ---- Mapping in a device's primary context, as UCX does ---- */

static struct cuda_driver driver;

/* The driver's own function, not our wrapper of it. */
static void *find_in_driver(void *unused, const char *name)
{
    (void)unused;
    return hook_vendor_function(IPCCACHE_BACKEND_CUDA, name);
}

/* Not by pthread_once: a constructor could wait for that while we wait for the loader's lock. */
static bool bind_driver(void)
{
    static atomic_bool bound;
    if (!bound && !cuda_bind(&driver, find_in_driver, NULL, false))
        bound = true;
    return bound;
}

static bool map_on_device(int device, void **mapped, const void *handle)
{
    static void *_Atomic primaries[MOST_DEVICES];
    CUcontext context = NULL;
    if (!bind_driver() || device < 0 || device >= MOST_DEVICES ||
        driver.cuCtxGetCurrent(&context) != 0)
        return false;
    if (context && context == primaries[device])
        return ipccache_private_map(mapped, handle);

    unsigned flags;
    int active = 0;
    if (driver.cuDevicePrimaryCtxGetState(device, &flags, &active) != 0 || !active ||
        driver.cuDevicePrimaryCtxRetain(&context, device) != 0)
        return false;
    primaries[device] = context;
    bool done = false;
    if (driver.cuCtxPushCurrent(context) == 0) {
        done = ipccache_private_map(mapped, handle);
        (void)driver.cuCtxPopCurrent(&context);
    }
    (void)driver.cuDevicePrimaryCtxRelease(device);
    return done;
}

static bool map_cached(const void *caller, const struct ucx_key *key, int device, void **mapped,
                       int log_level)
{
    bool probe = log_level == UCX_LOG_DEBUG;
    if (key->type != UCX_KEY_LEGACY || !(probe || is_for_a_copy(caller)) ||
        !map_on_device(device, mapped, key->handle))
        return false;
    if (probe) /* which never unmaps, nor uses the address */
        (void)ipccache_private_unmap(*mapped);
    return true;
}

/* ---- What UCX calls ---- */

IPCCACHE_API ucx_function uct_cuda_ipc_map_memhandle, uct_cuda_ipc_unmap_memhandle;

intptr_t uct_cuda_ipc_map_memhandle(WORDS(intptr_t))
{
    static struct hook_sites sites;
    const void *caller = __builtin_return_address(0);
    ucx_function *real = (ucx_function *)hook_ucx_function(&sites, caller, MAP);
    if (!real)
        return UCX_ERR_UNSUPPORTED;
    if (is_replaced(real) && map_cached(caller, (const void *)a, (int)b, (void **)c, (int)d))
        return UCX_OK;
    return real(WORDS());
}

intptr_t uct_cuda_ipc_unmap_memhandle(WORDS(intptr_t))
{
    static struct hook_sites sites;
    ucx_function *real =
        (ucx_function *)hook_ucx_function(&sites, __builtin_return_address(0), UNMAP);
    if (!real)
        return UCX_ERR_UNSUPPORTED;
    if (is_replaced(real) && ipccache_private_unmap((void *)d))
        return UCX_OK;
    return real(WORDS());
}
