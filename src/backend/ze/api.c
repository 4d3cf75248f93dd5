/* Binding to the Level Zero loader, and translating its errors. */
#include "backend/ze/api.h"

#include "backend/loader.h"
#include "base/error.h"

#include <stdatomic.h>

struct ze_api ze_api;

#define REQUIRED(name, ...) {#name, offsetof(struct ze_api, name), false},
#define OPTIONAL(name, ...) {#name, offsetof(struct ze_api, name), true},
static const struct loader_symbol symbols[] = {
    ZE_COMMON_FUNCTIONS(REQUIRED) ZE_LIBRARY_FUNCTIONS(REQUIRED) ZE_OPTIONAL_FUNCTIONS(OPTIONAL)};

ipccache_status_t ze_bind(void)
{
    static atomic_bool bound;
    if (bound)
        return IPCCACHE_SUCCESS;
    void *library = loader_find(ZE_SONAME, 0);
    if (!library)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "the program has not loaded " ZE_SONAME);
    ipccache_status_t status =
        loader_bind(library, ZE_SONAME, symbols, sizeof(symbols) / sizeof(*symbols), &ze_api);
    if (status == IPCCACHE_SUCCESS)
        bound = true;
    return status;
}

ipccache_status_t ze_check(ze_result_t result, const char *call)
{
    static const struct {
        ze_result_t result;
        ipccache_status_t status;
        const char *cause;
    } known[] = {
        {ZE_RESULT_ERROR_DEVICE_LOST, IPCCACHE_ERR_DRIVER,
         "the device is lost, or is not in that context"},
        {ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, IPCCACHE_ERR_NO_RESOURCES,
         "out of host memory or file descriptors (see ulimit -n)"},
        {ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, IPCCACHE_ERR_NO_RESOURCES, "out of device memory"},
        {ZE_RESULT_ERROR_UNINITIALIZED, IPCCACHE_ERR_NO_BACKEND,
         "Level Zero is not running, or has no device"},
        {ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, IPCCACHE_ERR_UNSUPPORTED,
         "the driver lacks this call"},
        {ZE_RESULT_ERROR_INVALID_ARGUMENT, IPCCACHE_ERR_INVALID, "invalid argument"},
    };
    if (result == ZE_RESULT_SUCCESS)
        return IPCCACHE_SUCCESS;
    for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++)
        if (known[i].result == result)
            return error_driver(known[i].status, (int)result, "%s gave %#x: %s", call, result,
                                known[i].cause);
    return error_driver(IPCCACHE_ERR_DRIVER, (int)result, "%s gave %#x", call, result);
}
