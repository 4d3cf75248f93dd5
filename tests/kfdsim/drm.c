/* The ioctls of a render node: enough for libdrm_amdgpu to start, and for ROCr's VMM calls. */
#include "sim.h"

#include <libdrm/amdgpu_drm.h>

#define NR(name) _IOC_NR(DRM_IOCTL_##name)

enum {
    MAX_GEMS = 1 << 16
};

struct gem {
    struct bo *bo; /* NULL if the slot is free */
    struct vm_ranges ranges;
};

/* The kernel has a table for each open file, but libdrm keeps one file for each GPU. A handle is
 * its index plus one. */
static struct gem_table {
    struct gem *slots;
    uint32_t count; /* of the slots that have ever been used */
} tables[MAX_GPUS];

void drm_forget(void)
{
    memset(tables, 0, sizeof(tables));
}

static struct gem *gem_find(int gpu, uint32_t handle)
{
    const struct gem_table *table = &tables[gpu];
    return handle - 1 < table->count && table->slots[handle - 1].bo ? &table->slots[handle - 1]
                                                                    : NULL;
}

/* A buffer has one handle however often it is imported, and one close ends it. */
static int gem_import(int gpu, struct drm_prime_handle *args)
{
    struct gem_table *table = &tables[gpu];
    struct bo *bo;
    int error = bo_import_fd(&bo, args->fd);
    if (error)
        return error;
    if (!table->slots)
        table->slots = sim_alloc(MAX_GEMS * sizeof(*table->slots));
    uint32_t unused = table->count;
    for (uint32_t i = table->count; i-- > 0;) {
        if (table->slots[i].bo == bo) {
            bo_put(bo);
            args->handle = i + 1;
            return 0;
        }
        if (!table->slots[i].bo)
            unused = i;
    }
    if (unused == MAX_GEMS) {
        bo_put(bo);
        return -ENOMEM;
    }
    table->count += unused == table->count;
    table->slots[unused].bo = bo;
    args->handle = unused + 1;
    return 0;
}

static int gem_export(int gpu, struct drm_prime_handle *args)
{
    const struct gem *gem = gem_find(gpu, args->handle);
    int fd = gem ? bo_export_fd(gem->bo) : -ENOENT;
    if (fd < 0)
        return fd;
    args->fd = fd;
    return 0;
}

static int gem_close(int gpu, const struct drm_gem_close *args)
{
    struct gem *gem = gem_find(gpu, args->handle);
    if (!gem)
        return -EINVAL;
    vm_unmap_all(gpu, &gem->ranges);
    bo_put(gem->bo);
    gem->bo = NULL;
    return 0;
}

static int gem_get_mmap_offset(int gpu, union drm_amdgpu_gem_mmap *args)
{
    const struct gem *gem = gem_find(gpu, args->in.handle);
    if (!gem)
        return -ENOENT;
    args->out.addr_ptr = gem->bo->mmap_offset;
    return 0;
}

/* Where ROCr 7.2 keeps a handle's token. */
static int gem_metadata(int gpu, struct drm_amdgpu_gem_metadata *args)
{
    const struct gem *gem = gem_find(gpu, args->handle);
    if (!gem)
        return -ENOENT;
    return bo_metadata(gem->bo, &args->data, sizeof(args->data),
                       args->op == AMDGPU_GEM_METADATA_OP_SET_METADATA);
}

static int gem_op(int gpu, const struct drm_amdgpu_gem_op *args)
{
    const struct gem *gem = gem_find(gpu, args->handle);
    if (!gem)
        return -ENOENT;
    if (args->op != AMDGPU_GEM_OP_GET_GEM_CREATE_INFO)
        return -ENOTTY;
    *(struct drm_amdgpu_gem_create_in *)args->value = (struct drm_amdgpu_gem_create_in){
        .bo_size = gem->bo->size, .alignment = PAGE, .domains = AMDGPU_GEM_DOMAIN_VRAM};
    return 0;
}

static int gem_va(int gpu, const struct drm_amdgpu_gem_va *args)
{
    struct gem *gem = gem_find(gpu, args->handle);
    if (!gem)
        return -ENOENT;
    if (args->operation == AMDGPU_VA_OP_MAP)
        return vm_map(gpu, &gem->ranges, args->va_address, args->map_size, gem->bo,
                      args->offset_in_bo, args->flags & AMDGPU_VM_PAGE_WRITEABLE);
    if (args->operation == AMDGPU_VA_OP_UNMAP)
        return vm_unmap(gpu, &gem->ranges, args->va_address);
    return -ENOTTY;
}

static int drm_info(int gpu, const struct drm_amdgpu_info *args)
{
    union {
        uint32_t word;
        struct drm_amdgpu_info_device device;
        struct drm_amdgpu_memory_info memory;
    } answer;
    memset(&answer, 0, sizeof(answer));
    switch (args->query) {
    case AMDGPU_INFO_ACCEL_WORKING:
    case AMDGPU_INFO_HW_IP_COUNT:
        answer.word = 1;
        break;
    case AMDGPU_INFO_DEV_INFO:
        answer.device = (struct drm_amdgpu_info_device){
            .device_id = 0x740f,
            .family = AMDGPU_FAMILY_AI,
            .num_shader_engines = 1,
            .num_shader_arrays_per_engine = 1,
            .gpu_counter_freq = 1000000 / NS_PER_GPU_TICK, /* in kHz */
            .virtual_address_offset = 1 << 21,
            .virtual_address_max = 1ULL << 47,
            .virtual_address_alignment = PAGE,
            .gart_page_size = PAGE,
        };
        break;
    case AMDGPU_INFO_MEMORY:
        answer.memory.vram = (struct drm_amdgpu_heap_info){.total_heap_size = sim.vram_bytes,
                                                           .usable_heap_size = sim.vram_bytes,
                                                           .heap_usage = bo_vram_used(gpu),
                                                           .max_allocation = sim.vram_bytes};
        break;
    case AMDGPU_INFO_READ_MMR_REG:
    case AMDGPU_INFO_HW_IP_INFO:
        break;
    default:
        sim_log("AMDGPU_INFO %#x is not simulated", args->query);
        return -EINVAL;
    }
    memcpy((void *)args->return_pointer, &answer,
           args->return_size < sizeof(answer) ? args->return_size : sizeof(answer));
    return 0;
}

static void drm_give_text(char *to, __kernel_size_t *size, const char *text)
{
    if (to)
        strncpy(to, text, *size);
    *size = strlen(text);
}

static int drm_version(struct drm_version *args)
{
    args->version_major = 3;
    args->version_minor = 59;
    args->version_patchlevel = 0;
    drm_give_text(args->name, &args->name_len, "amdgpu");
    drm_give_text(args->date, &args->date_len, "0");
    drm_give_text(args->desc, &args->desc_len, "kfdsim");
    return 0;
}

static int drm_dispatch(int gpu, unsigned number, void *args)
{
    switch (number) {
    case NR(VERSION):
        return drm_version(args);
    case NR(GET_CLIENT):
        ((struct drm_client *)args)->auth = 0;
        return 0;
    case NR(AMDGPU_INFO):
        return drm_info(gpu, args);
    case NR(PRIME_FD_TO_HANDLE):
        return gem_import(gpu, args);
    case NR(PRIME_HANDLE_TO_FD):
        return gem_export(gpu, args);
    case NR(GEM_CLOSE):
        return gem_close(gpu, args);
    case NR(AMDGPU_GEM_MMAP):
        return gem_get_mmap_offset(gpu, args);
    case NR(AMDGPU_GEM_METADATA):
        return gem_metadata(gpu, args);
    case NR(AMDGPU_GEM_OP):
        return gem_op(gpu, args);
    case NR(AMDGPU_GEM_VA):
        return gem_va(gpu, args);
    default:
        return -ENOTTY;
    }
}

int drm_ioctl(int gpu, unsigned number, void *args)
{
    pthread_mutex_lock(&sim.lock);
    int result = drm_dispatch(gpu, number, args);
    pthread_mutex_unlock(&sim.lock);
    return result;
}
