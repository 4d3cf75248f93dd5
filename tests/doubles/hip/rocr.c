/* The calls of ROCr, the runtime under HIP, apart from those for VMM. */
#include "internal.h"

enum {
    ONLY_AGENT = 1
};

int hsa_init(void)
{
    return 0;
}

int hsa_system_get_info(int attribute, void *value)
{
    if (!sim_started())
        return ROCR_NOT_INITIALIZED;
    if (attribute != ROCR_INFO_VERSION_MAJOR)
        return ROCR_INVALID_ARGUMENT;
    *(uint16_t *)value = 1;
    return 0;
}

int hsa_iterate_agents(rocr_agent_callback callback, void *arg)
{
    return callback(ONLY_AGENT, arg);
}

int hsa_agent_get_info(uint64_t agent, int attribute, void *value)
{
    (void)agent;
    if (attribute == ROCR_AGENT_TYPE) {
        *(int *)value = ROCR_AGENT_GPU;
        return 0;
    }
    SIM_CALL();
    *(uint64_t *)value = sim_device_free(0);
    return 0;
}

/* NULL for VMM memory, which ROCr keeps in another table. */
static struct sim_region *allocation_at(const void *ptr)
{
    struct sim_region *region = sim_find(ptr);
    return region && region->kind != KIND_CHUNK && region->kind != KIND_HEAP &&
                   (size_t)((const char *)ptr - region->base) < size_of(region)
               ? region
               : NULL;
}

int hsa_amd_pointer_info(const void *ptr, void *info, void *alloc, void *count, void *agents)
{
    SIM_CALL();
    (void)alloc;
    (void)count;
    (void)agents;
    struct rocr_pointer_info *answer = info;
    const struct sim_region *region = allocation_at(ptr);
    *answer = (struct rocr_pointer_info){.size = answer->size};
    if (!region)
        return 0;
    answer->type = ROCR_POINTER_ALLOCATED;
    if (region->kind == KIND_IMPORT)
        answer->type = dmabuf_mode() ? ROCR_POINTER_DMABUF : ROCR_POINTER_IMPORTED;
    answer->agent_base = region->base;
    answer->bytes = size_of(region);
    answer->user_data = ((struct object *)region->data)->user_data;
    return 0;
}

int hsa_amd_pointer_info_set_userdata(const void *ptr, void *user_data)
{
    SIM_CALL();
    const struct sim_region *region = allocation_at(ptr);
    if (!region)
        return ROCR_INVALID_ARGUMENT;
    ((struct object *)region->data)->user_data = user_data;
    return 0;
}

int hsa_amd_register_deallocation_callback(void *ptr, rocr_free_callback callback, void *arg)
{
    SIM_CALL();
    const struct sim_region *region = allocation_at(ptr);
    if (!region || region->kind == KIND_IMPORT)
        return ROCR_INVALID_ALLOCATION;
    struct object *object = region->data;
    if (object->on_free && object->on_free != callback)
        return ROCR_OUT_OF_RESOURCES; /* ROCr has room for any number */
    object->on_free = callback;
    object->on_free_arg = arg;
    return 0;
}

int hsa_amd_deregister_deallocation_callback(void *ptr, rocr_free_callback callback)
{
    SIM_CALL();
    const struct sim_region *region = allocation_at(ptr);
    struct object *object = region ? region->data : NULL;
    if (!object || object->on_free != callback)
        return ROCR_INVALID_ARGUMENT;
    object->on_free = NULL;
    return 0;
}

int hsa_amd_ipc_memory_detach(void *ptr)
{
    SIM_CALL();
    struct sim_region *region = allocation_at(ptr);
    if (!region || region->kind != KIND_IMPORT)
        return ROCR_INVALID_ARGUMENT;
    if (!region->unlisted)
        sim_violation("an import is detached that HIP still lists");
    region->count = 1;
    import_release(region);
    return 0;
}

int hsa_amd_portable_export_dmabuf(const void *ptr, size_t size, int *fd, uint64_t *offset)
{
    SIM_CALL();
    (void)size;
    const struct sim_region *region = allocation_at(ptr);
    if (region && region->kind == KIND_IMPORT)
        return crash(__func__, "that is an import");
    if (!region || region->device == SIM_HOST)
        return ROCR_INVALID_ALLOCATION;
    *fd = sim_block_export(region->block);
    *offset = region->offset + (size_t)((const char *)ptr - region->base);
    return *fd < 0 ? ROCR_OUT_OF_RESOURCES : 0;
}
