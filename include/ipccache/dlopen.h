/* Loads libipccache at run time, so that it can be an optional dependency:
 *
 *   static ipccache_api_t api;
 *
 *   if (ipccache_dlopen(&api, NULL, 1) != IPCCACHE_SUCCESS)
 *       puts(api.error);
 *   else
 *       api.ipc_handle_export(&desc, ptr, size);
 *
 * Nothing need be linked but, before glibc 2.34, -ldl. The header keeps no state: any number of
 * tables, filled by any threads, lead to the process's one cache. Since 1.1.
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_DLOPEN_H
#define IPCCACHE_DLOPEN_H

#include <dlfcn.h>
#include <ipccache.h>
#include <stdio.h>
#include <string.h>

#define IPCCACHE_SONAME "libipccache.so.1"

/* Every function of <ipccache.h>, with the N of the release 1.N that added it. */
#define IPCCACHE_FUNCTIONS(X)                                                                      \
    X(0, ipc_handle_acquire)                                                                       \
    X(0, ipc_handle_close)                                                                         \
    X(0, ipc_handle_export)                                                                        \
    X(0, ipc_handle_get)                                                                           \
    X(0, ipc_handle_open)                                                                          \
    X(0, ipc_handle_release)                                                                       \
    X(0, ipc_handle_release_async)                                                                 \
    X(0, ipc_handle_try_acquire)                                                                   \
    X(0, ipccache_configure)                                                                       \
    X(0, ipccache_copy)                                                                            \
    X(0, ipccache_desc_info)                                                                       \
    X(0, ipccache_desc_size)                                                                       \
    X(0, ipccache_host_alloc)                                                                      \
    X(0, ipccache_host_free)                                                                       \
    X(0, ipccache_last_driver_error)                                                               \
    X(0, ipccache_last_error)                                                                      \
    X(0, ipccache_peer_disable)                                                                    \
    X(0, ipccache_peer_enable)                                                                     \
    X(0, ipccache_progress)                                                                        \
    X(0, ipccache_query)                                                                           \
    X(0, ipccache_read)                                                                            \
    X(0, ipccache_reclaim)                                                                         \
    X(0, ipccache_revoke)                                                                          \
    X(0, ipccache_set_log)                                                                         \
    X(0, ipccache_stats)                                                                           \
    X(0, ipccache_status_string)                                                                   \
    X(0, ipccache_trim)                                                                            \
    X(0, ipccache_version)                                                                         \
    X(0, ipccache_write)                                                                           \
    X(0, ipccache_ze_add_context)                                                                  \
    X(0, ipccache_ze_remove_context)                                                               \
    X(1, ipc_handle_acquire_foreign)                                                               \
    X(1, ipc_handle_cancel_acquire)                                                                \
    X(1, ipc_handle_export_region)                                                                 \
    X(1, ipccache_add_log)                                                                         \
    X(1, ipccache_add_owner_exit)                                                                  \
    X(1, ipccache_announce)                                                                        \
    X(1, ipccache_deregister)                                                                      \
    X(1, ipccache_fence_close)                                                                     \
    X(1, ipccache_fence_create)                                                                    \
    X(1, ipccache_fence_open)                                                                      \
    X(1, ipccache_fence_query)                                                                     \
    X(1, ipccache_fence_signal)                                                                    \
    X(1, ipccache_fence_try_open)                                                                  \
    X(1, ipccache_fence_wait)                                                                      \
    X(1, ipccache_fence_wait_async)                                                                \
    X(1, ipccache_register)                                                                        \
    X(1, ipccache_remove_log)                                                                      \
    X(1, ipccache_remove_owner_exit)                                                               \
    X(1, ipccache_trim_owner)

/* NOLINTBEGIN(bugprone-macro-parentheses): declarators */
#ifdef __cplusplus
#define IPCCACHE_API_MEMBER(since, name) decltype(&::name) name;
#else
#define IPCCACHE_API_MEMBER(since, name) __typeof__(name) *name;
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* A pointer to each function, under the function's own name. The layout changes with the header, so
 * do not pass it between separately built libraries. */
typedef struct {
    IPCCACHE_FUNCTIONS(IPCCACHE_API_MEMBER)
    char error[512]; /* why ipccache_dlopen failed; else empty */
} ipccache_api_t;

#undef IPCCACHE_API_MEMBER

/* For ipccache_dlopen. Gives the first function of release 1.`minor` that is missing, or NULL. */
static inline const char *ipccache_dlopen_fill(ipccache_api_t *api, void *library, unsigned minor)
{
#define IPCCACHE_API_ROW(since, name) {#name, offsetof(ipccache_api_t, name), since},
    static const struct {
        const char *name;
        size_t offset;
        unsigned since;
    } rows[] = {IPCCACHE_FUNCTIONS(IPCCACHE_API_ROW)};
#undef IPCCACHE_API_ROW
    const char *missing = NULL;
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++) {
        void *function = dlsym(library, rows[i].name);
        memcpy((char *)api + rows[i].offset, &function, sizeof(function));
        if (!function && !missing && rows[i].since <= minor)
            missing = rows[i].name;
    }
    (void)dlerror(); /* or the program's next call of it would report our look-ups */
    return missing;
}

/* Fills *api from the copy that the process has loaded already, or else from the file `path`, or if
 * that is NULL or does not load, from wherever the dynamic loader finds IPCCACHE_SONAME. The
 * library must have the functions of release 1.`minor`. Those of later releases are NULL if it
 * lacks them.
 *
 * Gives IPCCACHE_ERR_NO_BACKEND if there is no library, and IPCCACHE_ERR_VERSION if it is too old.
 * Every function is then NULL, and api->error has the cause. */
static inline ipccache_status_t ipccache_dlopen(ipccache_api_t *api, const char *path,
                                                unsigned minor)
{
    if (!api)
        return IPCCACHE_ERR_INVALID;
    memset(api, 0, sizeof(*api));
    /* A second copy would be a second cache. */
    void *library = dlopen(IPCCACHE_SONAME, RTLD_NOW | RTLD_NOLOAD);
    const char *file = library || !path || !*path ? IPCCACHE_SONAME : path;
    if (!library)
        library = dlopen(file, RTLD_NOW);
    if (!library) {
        (void)snprintf(
            api->error, sizeof(api->error),
            "cannot load libipccache: %.400s; install it, or add its folder to LD_LIBRARY_PATH",
            dlerror());
        file = IPCCACHE_SONAME; /* an installation may have been moved since it was configured */
        library = dlopen(file, RTLD_NOW);
        (void)dlerror();
    }
    if (!library)
        return IPCCACHE_ERR_NO_BACKEND;
    api->error[0] = '\0';
    const char *missing = ipccache_dlopen_fill(api, library, minor);
    if (!missing)
        return IPCCACHE_SUCCESS;
    const char *version = api->ipccache_version ? api->ipccache_version() : NULL;
    memset(api, 0, sizeof(*api));
    if (version)
        (void)snprintf(
            api->error, sizeof(api->error),
            "%.300s is libipccache %.20s, which lacks %.60s; release 1.%u or later is needed", file,
            version, missing, minor);
    else
        (void)snprintf(api->error, sizeof(api->error), "%.300s is not libipccache", file);
    (void)dlclose(library);
    return IPCCACHE_ERR_VERSION;
}

#endif
