/* The table of the CUDA driver's functions, for the library, the preload library and the tools. */
#ifndef IPCCACHE_BACKEND_CUDA_BIND_H
#define IPCCACHE_BACKEND_CUDA_BIND_H

#include "backend/cuda/symbols.h"
#include "backend/cuda/types.h"
#include "backend/symbols.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define CUDA_POINTER(name, version, parameters) CUresult(*name) parameters;
#define CUDA_REQUIRED(name, version, parameters)                                                   \
    {#name #version, offsetof(struct cuda_driver, name), false},

/* A CUdevice is its ordinal. */
struct cuda_driver {
    CUDA_SYMBOLS(CUDA_POINTER)
    CUDA_TOOLS_SYMBOLS(CUDA_POINTER) /* NULL unless bound for the tools */
};

/* Gives NULL, or the name of a function that the driver lacks. */
static inline const char *cuda_bind(struct cuda_driver *driver, symbols_find_fn *find,
                                    void *library, bool for_tools)
{
    static const struct loader_symbol core[] = {CUDA_SYMBOLS(CUDA_REQUIRED)};
    static const struct loader_symbol extra[] = {CUDA_TOOLS_SYMBOLS(CUDA_REQUIRED)};
    const char *missing = symbols_bind(find, library, core, sizeof(core) / sizeof(*core), driver);
    if (missing || !for_tools)
        return missing;
    return symbols_bind(find, library, extra, sizeof(extra) / sizeof(*extra), driver);
}

#endif
