/* The Level Zero loader's functions, and its errors in our terms. */
#ifndef IPCCACHE_BACKEND_ZE_API_H
#define IPCCACHE_BACKEND_ZE_API_H

#include "backend/ze/functions.h"
#include "backend/ze/types.h"

#include <ipccache.h>

/* Fixed once ze_bind() has succeeded. */
extern struct ze_api {
    ZE_COMMON_FUNCTIONS(ZE_FUNCTION_POINTER)
    ZE_LIBRARY_FUNCTIONS(ZE_FUNCTION_POINTER)
    ZE_OPTIONAL_FUNCTIONS(ZE_FUNCTION_POINTER)
} ze_api;

/* Binds to the loader if the program has loaded it. One thread at a time. */
ipccache_status_t ze_bind(void);
/* SUCCESS, or the error of the call named. */
ipccache_status_t ze_check(ze_result_t result, const char *call);
#define ZE_CALL(name, ...) ze_check(ze_api.name(__VA_ARGS__), #name)

#endif
