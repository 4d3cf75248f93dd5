/* What a program does with ROCr directly. */
#include "tools/backend/hsa.h"

#include "backend/symbols.h"
#include "tools/backend/tools.h"

#include <stdio.h>

struct hsa_tools hsa_tools;
static _Thread_local int current; /* ROCr has no current device of its own */

struct native_handle {
    uint32_t rocr[ROCR_HANDLE_WORDS];
    uint64_t size;
    unsigned char zeros[24];
};

static int hsa_note_pool(uint64_t pool, void *arg)
{
    struct hsa_tools_agent *agent = arg;
    int segment = 0;
    uint32_t flags = 0;
    int code = hsa_tools.hsa_amd_memory_pool_get_info(pool, ROCR_POOL_SEGMENT, &segment);
    if (code == 0 && segment == ROCR_SEGMENT_GLOBAL)
        code = hsa_tools.hsa_amd_memory_pool_get_info(pool, ROCR_POOL_FLAGS, &flags);
    if (!agent->pool && flags & ROCR_POOL_COARSE_GRAINED)
        agent->pool = pool;
    return code;
}

static int hsa_note_agent(uint64_t agent, void *unused)
{
    (void)unused;
    int type = 0;
    int code = hsa_tools.hsa_agent_get_info(agent, ROCR_AGENT_TYPE, &type);
    if (code != 0 || hsa_tools.gpu_count == HSA_TOOLS_MOST_GPUS)
        return code;
    struct hsa_tools_agent found = {.agent = agent};
    code = hsa_tools.hsa_amd_agent_iterate_memory_pools(agent, hsa_note_pool, &found);
    if (type == ROCR_AGENT_GPU)
        hsa_tools.gpus[hsa_tools.gpu_count++] = found;
    else if (!hsa_tools.cpu.agent)
        hsa_tools.cpu = found;
    return code;
}

static int hsa_start(char *why, size_t why_size)
{
    void *library = dlopen(ROCR_SONAME, RTLD_LAZY);
    library = library ? library : dlopen("/opt/rocm/lib/" ROCR_SONAME, RTLD_LAZY);
    if (!library) {
        snprintf(why, why_size, ROCR_SONAME " cannot be loaded");
        return 0;
    }
#define SYMBOL(name, parameters) {#name, offsetof(struct hsa_tools, name), false},
    static const struct loader_symbol symbols[] = {HSA_TOOLS_FUNCTIONS(SYMBOL)};
    const char *missing =
        symbols_bind(dlsym, library, symbols, sizeof(symbols) / sizeof(*symbols), &hsa_tools);
    if (missing) {
        snprintf(why, why_size, ROCR_SONAME " has no %s", missing);
        return 0;
    }

    hsa_tools.gpu_count = 0;
    hsa_tools.cpu.agent = 0;
    int code = hsa_tools.hsa_init();
    if (code == 0)
        code = hsa_tools.hsa_iterate_agents(hsa_note_agent, NULL);
    if (code != 0 || hsa_tools.gpu_count == 0) {
        snprintf(why, why_size, "ROCr finds no device (error %#x)", (unsigned)code);
        return 0;
    }
    uint16_t minor = 0;
    (void)hsa_tools.hsa_system_get_info(ROCR_INFO_AMD_MINOR, &minor);
    snprintf(why, why_size, "ROCr with AMD's extensions 1.%u", minor);
    return hsa_tools.gpu_count;
}

static int hsa_device_name(int device, char *name, size_t name_size)
{
    char text[64] = "";
    int code = hsa_tools.hsa_agent_get_info(hsa_tools.gpus[device].agent, ROCR_AGENT_NAME, text);
    snprintf(name, name_size, "%.*s", (int)sizeof(text), text);
    return code;
}

static int hsa_set_device(int device)
{
    if (device < 0 || device >= hsa_tools.gpu_count)
        return ROCR_INVALID_ARGUMENT;
    current = device;
    return 0;
}

static int hsa_alloc(void **ptr, size_t size)
{
    return hsa_tools.hsa_amd_memory_pool_allocate(hsa_tools.gpus[current].pool, size, 0, ptr);
}

static int hsa_free(void *ptr)
{
    return hsa_tools.hsa_amd_memory_pool_free(ptr);
}

static int hsa_copy(void *dst, const void *src, size_t size)
{
    return hsa_tools.hsa_memory_copy(dst, src, size);
}

static int hsa_memory_free(size_t *free_bytes, size_t *total_bytes)
{
    const struct hsa_tools_agent *gpu = &hsa_tools.gpus[current];
    int code = hsa_tools.hsa_amd_memory_pool_get_info(gpu->pool, ROCR_POOL_SIZE, total_bytes);
    return code ? code
                : hsa_tools.hsa_agent_get_info(gpu->agent, ROCR_AGENT_FREE_MEMORY, free_bytes);
}

static int hsa_get(void *bytes, void *ptr)
{
    struct rocr_pointer_info info = {.size = sizeof(info)};
    int code = hsa_tools.hsa_amd_pointer_info(ptr, &info, NULL, NULL, NULL);
    struct native_handle handle = {.size = info.bytes};
    if (code == 0)
        code = hsa_tools.hsa_amd_ipc_memory_create(info.agent_base, info.bytes, handle.rocr);
    memcpy(bytes, &handle, sizeof(handle));
    return code;
}

static int hsa_open(void **ptr, const void *bytes)
{
    struct native_handle handle;
    memcpy(&handle, bytes, sizeof(handle));
    return hsa_tools.hsa_amd_ipc_memory_attach(handle.rocr, handle.size, 0, NULL, ptr);
}

static int hsa_close(void *ptr)
{
    return hsa_tools.hsa_amd_ipc_memory_detach(ptr);
}

const struct backend_tools backend_tools_hsa = {
    .start = hsa_start,
    .device_name = hsa_device_name,
    .set_device = hsa_set_device,
    .alloc = hsa_alloc,
    .free = hsa_free,
    .copy = hsa_copy,
    .memory_free = hsa_memory_free,
    .get = hsa_get,
    .open = hsa_open,
    .close = hsa_close,
};
