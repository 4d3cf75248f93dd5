/* Finding out whether the driver reuses freed allocations, and having it report their frees. */
#include "backend/ze/reuse.h"

enum {
    LARGEST_REUSED = 256 << 20,
    LARGEST_POOLED = 2 << 20,
    MOST_DRIVERS = 16,
};

static ze_result_t reuse_ask(ze_context_handle_t context, const void *ptr,
                             ze_memory_allocation_properties_t *properties)
{
    *properties = (ze_memory_allocation_properties_t){
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    return ze_api.zeMemGetAllocProperties(context, ptr, properties, NULL);
}

/* A context does not say which driver it is of, but only one can have the function. */
static void reuse_find_callback(ze_context_handle_t context, struct ze_reuse *reuse)
{
    ze_driver_handle_t drivers[MOST_DRIVERS];
    uint32_t count = MOST_DRIVERS;
    if (!ze_api.zelLoaderTranslateHandle ||
        ze_api.zelLoaderTranslateHandle(ZEL_HANDLE_CONTEXT, context, &reuse->driver_context) !=
            ZE_RESULT_SUCCESS ||
        ze_api.zeDriverGet(&count, drivers) != ZE_RESULT_SUCCESS)
        return;
    for (uint32_t i = 0; i < count && !reuse->register_callback; i++) {
        void *function = NULL;
        if (ze_api.zeDriverGetExtensionFunctionAddress(drivers[i], "zexMemFreeRegisterCallbackExt",
                                                       &function) == ZE_RESULT_SUCCESS)
            reuse->register_callback = (__typeof__(reuse->register_callback))function;
    }
}

ipccache_status_t ze_reuse_learn(ze_context_handle_t context, const void *freed, uint64_t id,
                                 struct ze_reuse *reuse)
{
    ze_memory_allocation_properties_t properties;
    ze_result_t result = reuse_ask(context, freed, &properties);
    *reuse = (struct ze_reuse){.active =
                                   properties.type == ZE_MEMORY_TYPE_DEVICE && properties.id == id};
    if (reuse->active)
        reuse_find_callback(context, reuse);
    return ze_check(result, "zeMemGetAllocProperties");
}

static bool reuse_has_id(ze_context_handle_t context, const char *ptr, uint64_t id)
{
    ze_memory_allocation_properties_t properties;
    return reuse_ask(context, ptr, &properties) == ZE_RESULT_SUCCESS &&
           properties.type == ZE_MEMORY_TYPE_DEVICE && properties.id == id;
}

/* A piece of a pool, which shares its id with the bytes beside it, loses its range when it is
 * freed. And it could have no callback, since the driver keeps one for the whole pool. */
bool ze_reuse_hides_free(ze_context_handle_t context, const struct ze_reuse *reuse,
                         const void *base, size_t size, uint64_t id)
{
    if (!reuse->active || size > LARGEST_REUSED)
        return false;
    const char *bytes = base;
    return size > LARGEST_POOLED ||
           (!reuse_has_id(context, bytes - 1, id) && !reuse_has_id(context, bytes + size, id));
}

ipccache_status_t ze_reuse_watch(const struct ze_reuse *reuse, void *base, void (*function)(void *))
{
    struct ze_free_callback callback = {.function = function, .arg = base};
    return ze_check(reuse->register_callback(reuse->driver_context, &callback, base),
                    "zexMemFreeRegisterCallbackExt");
}
