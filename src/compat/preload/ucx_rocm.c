/* Turns the cache of UCX's rocm_ipc transport off, so that it attaches and detaches for each
 * message, and so uses ours.
 *
 * That is done through UCT's public calls as the transport's settings are read. The variable would
 * do the same, but every UCX that has no use for it warns. */
#include "compat/private.h"
#include "compat/runtimes.h"
#include "hook.h"

#include <stdio.h>
#include <string.h>

enum {
    UCX_OK = 0,
    UCX_ERR_UNSUPPORTED = -22,
};

/* A ucs_status_t is one byte. */
typedef int8_t config_read_fn(void *md, const char *transport, const char *prefix, const char *file,
                              void **config);
typedef int8_t config_modify_fn(void *config, const char *name, const char *value);

atomic_bool ucx_rocm_cache_is_off;

static void turn_cache_off(const void *in_libuct, void *config)
{
    const struct runtime *runtime = &runtimes[RUNTIME_UCX_ROCM];
    char cause[RUNTIME_CAUSE_SIZE];
    bool wanted = runtime_choice(RUNTIME_UCX_ROCM, cause) != RUNTIME_LEFT_ALONE;
    config_modify_fn *modify =
        (config_modify_fn *)hook_function_beside(in_libuct, "uct_config_modify");
    if (wanted && modify &&
        modify(config, runtime->variable + strlen("UCX_"), runtime->off) == UCX_OK)
        ucx_rocm_cache_is_off = true;

    static atomic_flag announced = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&announced))
        return;
    char text[RUNTIME_CAUSE_SIZE + 64] = "UCX's rocm_ipc uses this cache in place of its own";
    if (!ucx_rocm_cache_is_off)
        (void)snprintf(text, sizeof(text),
                       "UCX's rocm_ipc keeps its own cache, which pins freed memory: %s",
                       wanted ? "a release before 1.19 cannot do without" : cause);
    ipccache_private_log(wanted && !ucx_rocm_cache_is_off ? IPCCACHE_LOG_WARN : IPCCACHE_LOG_INFO,
                         text);
}

IPCCACHE_API config_read_fn uct_md_iface_config_read;

int8_t uct_md_iface_config_read(void *md, const char *transport, const char *prefix,
                                const char *file, void **config)
{
    static struct hook_sites sites;
    config_read_fn *real =
        (config_read_fn *)hook_ucx_function(&sites, __builtin_return_address(0), __func__);
    if (!real)
        return UCX_ERR_UNSUPPORTED;
    int8_t status = real(md, transport, prefix, file, config);
    if (status == UCX_OK && transport && strcmp(transport, "rocm_ipc") == 0)
        turn_cache_off((void *)real, *config);
    return status;
}
