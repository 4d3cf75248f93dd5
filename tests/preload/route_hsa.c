/* A program's calls to ROCr by their linked names, on native handles: ROCr's bytes, then the size.
 *
 * With VENDOR_HEADER it is built on ROCr's real header and ours. */
#include "route.h"

#include <stdint.h>
#include <string.h>

#ifdef VENDOR_HEADER
#include VENDOR_HEADER
#endif
#include "tools/backend/hsa.h"
#include "tools/backend/tools.h"

#ifndef VENDOR_HEADER
#define DECLARE(name, parameters) int name parameters;
ROCR_FUNCTIONS(DECLARE)
ROCR_DIRECT_FUNCTIONS(DECLARE)
ROCR_TOOL_FUNCTIONS(DECLARE)
#endif

enum {
    BARE_SIZE = ROCR_HANDLE_WORDS * sizeof(uint32_t)
};

static uint64_t size_of_allocation(const void *ptr)
{
    struct rocr_pointer_info info = {.size = sizeof(info)};
    (void)hsa_amd_pointer_info(ptr, (void *)&info, NULL, NULL, NULL);
    return info.bytes;
}

static uint64_t size_in_handle(const void *handle)
{
    uint64_t size;
    memcpy(&size, (const char *)handle + BARE_SIZE, sizeof(size));
    return size;
}

#define CALL_SITES(prefix)                                                                         \
    static int prefix##get_handle(void *handle, void *ptr)                                         \
    {                                                                                              \
        uint64_t rest[4] = {size_of_allocation(ptr)};                                              \
        if (handle)                                                                                \
            memcpy((char *)handle + BARE_SIZE, rest, sizeof(rest));                                \
        return (int)prefix##hsa_amd_ipc_memory_create(ptr, rest[0], handle);                       \
    }                                                                                              \
    static int prefix##open_handle(void **ptr, const void *handle, unsigned flags)                 \
    {                                                                                              \
        (void)flags;                                                                               \
        return (int)prefix##hsa_amd_ipc_memory_attach(handle, size_in_handle(handle), 0, NULL,     \
                                                      ptr);                                        \
    }                                                                                              \
    static int prefix##close_handle(void *ptr)                                                     \
    {                                                                                              \
        return (int)prefix##hsa_amd_ipc_memory_detach(ptr);                                        \
    }
CALL_SITES()
#ifdef VENDOR_HEADER
CALL_SITES(ipccache_)
#endif

/* On the first GPU. This module has a copy of the tools to find its pool with. */
static int alloc_memory(void **ptr, size_t size)
{
    extern const struct backend_tools backend_tools_hsa;
    char why[128];
    if (hsa_tools.gpu_count == 0 && backend_tools_hsa.start(why, sizeof(why)) == 0)
        return ROCR_NOT_INITIALIZED;
#ifdef VENDOR_HEADER
    hsa_amd_memory_pool_t pool = {hsa_tools.gpus[0].pool};
#else
    uint64_t pool = hsa_tools.gpus[0].pool;
#endif
    return (int)hsa_amd_memory_pool_allocate(pool, size, 0, ptr);
}

static int free_memory(void *ptr)
{
    return (int)hsa_amd_memory_pool_free(ptr);
}

static int no_last_error(void)
{
    return 0;
}

const struct route route = {
    .vendor = {get_handle, open_handle, close_handle},
#ifdef VENDOR_HEADER
    .header = {ipccache_get_handle, ipccache_open_handle, ipccache_close_handle},
#endif
    .alloc = alloc_memory,
    .free = free_memory,
    .last_error = no_last_error,
};
