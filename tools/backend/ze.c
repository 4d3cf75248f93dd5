/* Level Zero used directly: one context with every device of the first GPU driver. */
#include "tools/backend/ze.h"

#include "backend/symbols.h"
#include "backend/ze/functions.h"
#include "backend/ze/types.h"
#include "tools/backend/tools.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct ze_tools_api {
    ZE_COMMON_FUNCTIONS(ZE_FUNCTION_POINTER)
    ZE_TOOLS_FUNCTIONS(ZE_FUNCTION_POINTER)
} api;

struct ze_tools_runtime ze_tools_runtime;
static struct ze_tools_runtime *const runtime = &ze_tools_runtime;
static _Thread_local int current;
/* Guards the use of `lists`, since a command list is not thread-safe. */
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;
static ze_command_list_handle_t lists[ZE_TOOLS_MAX_DEVICES];

void *ze_tools_device(void)
{
    return runtime->devices[current];
}

static bool ze_load(char *why, size_t why_size)
{
#define SYMBOL(name, ...) {#name, offsetof(struct ze_tools_api, name), false},
    static const struct loader_symbol symbols[] = {ZE_COMMON_FUNCTIONS(SYMBOL)
                                                       ZE_TOOLS_FUNCTIONS(SYMBOL)};
    runtime->loader = dlopen(ZE_SONAME, RTLD_NOW);
    if (!runtime->loader) {
        snprintf(why, why_size, "%s", dlerror());
        return false;
    }
    const char *missing =
        symbols_bind(dlsym, runtime->loader, symbols, sizeof(symbols) / sizeof(*symbols), &api);
    if (missing)
        snprintf(why, why_size, ZE_SONAME " has no %s", missing);
    return !missing;
}

static ze_result_t create_context(uint32_t *count)
{
    ze_driver_handle_t driver = NULL;
    ze_device_handle_t devices[ZE_TOOLS_MAX_DEVICES];
    ze_context_handle_t context = NULL;
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    /* Only the management interface knows the free memory. */
    setenv("ZES_ENABLE_SYSMAN", "1", 0);
    ze_result_t result = api.zeInit(ZE_INIT_FLAG_GPU_ONLY);
    *count = 1;
    if (result == ZE_RESULT_SUCCESS)
        result = api.zeDriverGet(count, &driver);
    if (result != ZE_RESULT_SUCCESS || *count == 0)
        return result;
    *count = ZE_TOOLS_MAX_DEVICES;
    result = api.zeDeviceGet(driver, count, devices);
    if (result != ZE_RESULT_SUCCESS || *count == 0)
        return result;
    result = api.zeContextCreate(driver, &desc, &context);
    runtime->driver = driver;
    runtime->context = context;
    for (uint32_t i = 0; i < *count; i++)
        runtime->devices[i] = devices[i];
    return result;
}

static bool ze_init(char *why, size_t why_size)
{
    uint32_t count;
    if (!ze_load(why, why_size))
        return false;
    ze_result_t result = create_context(&count);
    if (result != ZE_RESULT_SUCCESS || count == 0) {
        snprintf(why, why_size, "no device (Level Zero gave %#x)", result);
        return false;
    }
    /* The runtime works also where the library has chosen another back end. */
    ipccache_status_t status =
        ipccache_ze_add_context(runtime->context, runtime->devices, count, NULL);
    if (status != IPCCACHE_SUCCESS && status != IPCCACHE_ERR_NO_BACKEND) {
        snprintf(why, why_size, "%s", ipccache_last_error());
        return false;
    }
    runtime->count = (int)count;
    return true;
}

static int ze_start(char *why, size_t why_size)
{
    if (runtime->count == 0 && !ze_init(why, why_size))
        return 0;
    ze_driver_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
    (void)api.zeDriverGetProperties(runtime->driver, &properties);
    uint32_t version = properties.driverVersion;
    snprintf(why, why_size, "Level Zero driver %u.%u.%u", version >> 24, version >> 16 & 0xff,
             version & 0xffff);
    return runtime->count;
}

static int ze_device_name(int device, char *name, size_t name_size)
{
    if (device < 0 || device >= runtime->count)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_result_t result = api.zeDeviceGetProperties(runtime->devices[device], &properties);
    snprintf(name, name_size, "%.*s", (int)sizeof(properties.name), properties.name);
    return (int)result;
}

/* For these tools only: the library's current device stays the first. */
static int ze_set_device(int device)
{
    if (device < 0 || device >= runtime->count)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    current = device;
    return 0;
}

static int ze_alloc(void **ptr, size_t size)
{
    ze_device_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    return (int)api.zeMemAllocDevice(runtime->context, &desc, size, 0, ze_tools_device(), ptr);
}

static int ze_free(void *ptr)
{
    return (int)api.zeMemFree(runtime->context, ptr);
}

/* The ordinal of the device that holds ptr, else `fallback`. */
static int device_of(const void *ptr, int fallback)
{
    ze_memory_allocation_properties_t properties = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    ze_device_handle_t device = NULL;
    (void)api.zeMemGetAllocProperties(runtime->context, ptr, &properties, &device);
    for (int i = 0; i < runtime->count; i++)
        if (runtime->devices[i] == device)
            return i;
    return fallback;
}

static int ze_copy(void *dst, const void *src, size_t size)
{
    ze_command_queue_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                    .mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    int device = device_of(dst, device_of(src, current));
    ze_result_t result = ZE_RESULT_SUCCESS;
    pthread_mutex_lock(&lists_lock);
    if (!lists[device])
        result = api.zeCommandListCreateImmediate(runtime->context, runtime->devices[device], &desc,
                                                  &lists[device]);
    if (result == ZE_RESULT_SUCCESS)
        result = api.zeCommandListAppendMemoryCopy(lists[device], dst, src, size, NULL, 0, NULL);
    pthread_mutex_unlock(&lists_lock);
    return (int)result;
}

static int ze_memory_free(size_t *free_bytes, size_t *total_bytes)
{
    zes_mem_handle_t modules[8];
    uint32_t count = sizeof(modules) / sizeof(zes_mem_handle_t);
    ze_result_t result = api.zesDeviceEnumMemoryModules(ze_tools_device(), &count, modules);
    *free_bytes = *total_bytes = 0;
    for (uint32_t i = 0; result == ZE_RESULT_SUCCESS && i < count; i++) {
        zes_mem_state_t state = {.stype = ZES_STRUCTURE_TYPE_MEM_STATE};
        result = api.zesMemoryGetState(modules[i], &state);
        *free_bytes += state.free;
        *total_bytes += state.size;
    }
    return result == ZE_RESULT_SUCCESS && count == 0 ? ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
                                                     : (int)result;
}

const struct backend_tools backend_tools_ze = {
    .start = ze_start,
    .device_name = ze_device_name,
    .set_device = ze_set_device,
    .alloc = ze_alloc,
    .free = ze_free,
    .copy = ze_copy,
    .memory_free = ze_memory_free,
};
