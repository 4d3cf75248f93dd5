/* The ioctls of a render node: enough for libdrm_amdgpu to start, and for ROCr's VMM calls. */
#include "sim.h"

#include <libdrm/amdgpu_drm.h>

enum {
    MAX_GEMS = 1 << 16
};
static struct bo **gems[MAX_GPUS]; /* libdrm keeps one descriptor for each GPU */

void drm_forget(void)
{
    memset(gems, 0, sizeof(gems));
}

static struct bo **find(int gpu, uint32_t handle)
{
    return handle < MAX_GEMS && gems[gpu][handle] ? &gems[gpu][handle] : NULL;
}

static int info(int gpu, struct drm_amdgpu_info *a)
{
    union {
        uint32_t word;
        struct drm_amdgpu_info_device device;
        struct drm_amdgpu_memory_info memory;
    } answer;
    memset(&answer, 0, sizeof(answer));
    if (a->query == AMDGPU_INFO_ACCEL_WORKING || a->query == AMDGPU_INFO_HW_IP_COUNT)
        answer.word = 1;
    else if (a->query == AMDGPU_INFO_DEV_INFO)
        answer.device = (struct drm_amdgpu_info_device){.device_id = 0x740f,
                                                        .family = AMDGPU_FAMILY_AI,
                                                        .num_shader_engines = 1,
                                                        .num_shader_arrays_per_engine = 1,
                                                        .gpu_counter_freq = 100000,
                                                        .virtual_address_offset = 1 << 21,
                                                        .virtual_address_max = 1ull << 47,
                                                        .virtual_address_alignment = PAGE,
                                                        .gart_page_size = PAGE};
    else if (a->query == AMDGPU_INFO_MEMORY)
        answer.memory.vram =
            (struct drm_amdgpu_heap_info){sim.vram, sim.vram, vram_used(gpu, true), sim.vram};
    else if (a->query != AMDGPU_INFO_READ_MMR_REG && a->query != AMDGPU_INFO_HW_IP_INFO)
        return say("AMDGPU_INFO %#x is not simulated", a->query), -EINVAL;
    memcpy((void *)a->return_pointer, &answer,
           a->return_size < sizeof(answer) ? a->return_size : sizeof(answer));
    return 0;
}

static void give_text(char *to, __kernel_size_t *size, const char *text)
{
    if (to)
        strncpy(to, text, *size);
    *size = strlen(text);
}

static int serve(int gpu, unsigned number, void *args)
{
    struct bo *bo, **gem;
    int result;
    switch (number) {
    case _IOC_NR(DRM_IOCTL_VERSION): {
        struct drm_version *a = args;
        a->version_major = 3, a->version_minor = 59, a->version_patchlevel = 0;
        give_text(a->name, &a->name_len, "amdgpu");
        give_text(a->date, &a->date_len, "0");
        give_text(a->desc, &a->desc_len, "kfdsim");
        return 0;
    }
    case _IOC_NR(DRM_IOCTL_GET_CLIENT):
        return ((struct drm_client *)args)->auth = 0;
    case _IOC_NR(DRM_IOCTL_AMDGPU_INFO):
        return info(gpu, args);
    case _IOC_NR(DRM_IOCTL_PRIME_FD_TO_HANDLE): { /* one handle for each buffer, not counted */
        struct drm_prime_handle *a = args;
        uint32_t unused = 0;
        if ((result = bo_import_fd(&bo, a->fd)))
            return result;
        for (a->handle = MAX_GEMS - 1; a->handle; a->handle--)
            if (gems[gpu][a->handle] == bo)
                return bo_put(bo), 0;
            else if (!gems[gpu][a->handle])
                unused = a->handle;
        if (!unused)
            return bo_put(bo), -ENOMEM;
        gems[gpu][a->handle = unused] = bo;
        return 0;
    }
    case _IOC_NR(DRM_IOCTL_PRIME_HANDLE_TO_FD): {
        struct drm_prime_handle *a = args;
        result = (gem = find(gpu, a->handle)) ? bo_export_fd(*gem) : -ENOENT;
        return result < 0 ? result : (a->fd = result, 0);
    }
    case _IOC_NR(DRM_IOCTL_GEM_CLOSE):
        if (!(gem = find(gpu, ((struct drm_gem_close *)args)->handle)))
            return -EINVAL;
        vm_unmap_all(gpu, gem), bo_put(*gem), *gem = NULL;
        return 0;
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_MMAP): {
        union drm_amdgpu_gem_mmap *a = args;
        return (gem = find(gpu, a->in.handle)) ? (a->out.addr_ptr = (*gem)->offset, 0) : -ENOENT;
    }
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_METADATA): { /* where ROCr 7.2 keeps a handle's token */
        struct drm_amdgpu_gem_metadata *a = args;
        gem = find(gpu, a->handle);
        return gem ? bo_metadata(*gem, &a->data, sizeof(a->data),
                                 a->op == AMDGPU_GEM_METADATA_OP_SET_METADATA)
                   : -ENOENT;
    }
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_OP): {
        struct drm_amdgpu_gem_op *a = args;
        if (!(gem = find(gpu, a->handle)) || a->op != AMDGPU_GEM_OP_GET_GEM_CREATE_INFO)
            return gem ? -ENOTTY : -ENOENT;
        *(struct drm_amdgpu_gem_create_in *)a->value =
            (struct drm_amdgpu_gem_create_in){(*gem)->size, PAGE, AMDGPU_GEM_DOMAIN_VRAM, 0};
        return 0;
    }
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_VA): {
        struct drm_amdgpu_gem_va *a = args;
        if (!(gem = find(gpu, a->handle)))
            return -ENOENT;
        if (a->operation == AMDGPU_VA_OP_MAP)
            return vm_map(gpu, a->va_address, a->map_size, *gem, a->offset_in_bo, gem,
                          a->flags & AMDGPU_VM_PAGE_WRITEABLE);
        return a->operation == AMDGPU_VA_OP_UNMAP ? vm_unmap(gpu, a->va_address, gem) : -ENOTTY;
    }
    }
    return -ENOTTY;
}

int drm_ioctl(int gpu, unsigned number, void *args)
{
    pthread_mutex_lock(&sim.lock);
    if (!gems[gpu])
        gems[gpu] = calloc(MAX_GEMS, sizeof(*gems[gpu]));
    int result = serve(gpu, number, args);
    pthread_mutex_unlock(&sim.lock);
    return result;
}
