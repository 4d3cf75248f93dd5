/* The ioctls of /dev/kfd. They are told apart by number, as some structs grow between releases. */
#include "sim.h"

#include <linux/kfd_ioctl.h>

#define NR(name) _IOC_NR(AMDKFD_IOC_##name)
/* Newer than Linux 6.1's header, or only in AMD's own kernel module. */
enum {
    AVAILABLE_MEMORY = 0x23,
    EXPORT_DMABUF,
    RUNTIME_ENABLE,
    IPC_IMPORT = 0x80,
    IPC_EXPORT,
    OLD_DEBUG_TRAP
};
struct available_args {
    uint64_t available;
    uint32_t gpu_id;
};
struct export_dmabuf_args {
    uint64_t handle;
    uint32_t flags, fd;
};
struct ipc_export_args {
    uint64_t handle;
    uint32_t name[4], gpu_id, flags;
};
struct ipc_import_args {
    uint64_t handle, va, mmap_offset;
    uint32_t name[4], gpu_id, flags;
};

enum {
    MAX_HANDLES = 1 << 17
};
static struct handle {
    struct bo *bo;
    uint64_t va;
    unsigned mapped;
    bool imported;
} * handles;

void kfd_open(void)
{
    if (!handles)
        handles = calloc(MAX_HANDLES, sizeof(*handles)), vram_used(0, true);
}

void kfd_forget(void)
{
    handles = NULL;
}

size_t kfd_count_imports(void)
{
    size_t count = 0;
    for (size_t i = 0; handles && i < MAX_HANDLES; i++)
        count += handles[i].bo && handles[i].imported;
    return count;
}

static int gpu_of(uint32_t id)
{
    return id - FIRST_GPU_ID < (uint32_t)sim.gpus ? (int)(id - FIRST_GPU_ID) : -1;
}

static struct handle *find(uint64_t handle)
{
    uint32_t index = handle;
    return index < MAX_HANDLES && handles[index].bo ? &handles[index] : NULL;
}

static int add(void *handle, struct bo *bo, uint32_t gpu_id, uint64_t va, bool imported)
{
    for (uint32_t i = 1; i < MAX_HANDLES; i++)
        if (!handles[i].bo) {
            handles[i] = (struct handle){bo, va, 0, imported};
            *(uint64_t *)handle = (uint64_t)gpu_id << 32 | i;
            return 0;
        }
    return bo_put(bo), -ENOMEM;
}

static int map(struct kfd_ioctl_map_memory_to_gpu_args *a, bool on)
{
    struct handle *h = find(a->handle);
    if (!h)
        return -ENOMEM;
    for (; a->n_success < a->n_devices; a->n_success++) {
        int gpu = gpu_of(((uint32_t *)a->device_ids_array_ptr)[a->n_success]), error = 0;
        if (gpu < 0)
            return -EINVAL;
        if (on && !(h->mapped >> gpu & 1))
            error = vm_map(gpu, h->va, h->bo->size, h->bo, 0, h,
                           h->bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE);
        else if (!on)
            vm_unmap_all(gpu, h);
        if (error)
            return error;
        h->mapped = (h->mapped & ~(1u << gpu)) | (unsigned)on << gpu;
    }
    return 0;
}

static int serve(unsigned number, void *args)
{
    struct bo *bo;
    struct handle *h;
    int result;
    switch (number) {
    case NR(GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)args = (struct kfd_ioctl_get_version_args){1, 16};
        return 0;
    case NR(ACQUIRE_VM):
    case NR(SET_MEMORY_POLICY):
    case NR(SET_SCRATCH_BACKING_VA):
    case NR(SET_TRAP_HANDLER):
    case NR(SET_CU_MASK):
    case RUNTIME_ENABLE:
        return 0;
    case OLD_DEBUG_TRAP: /* 5.2 asks, and goes on without */
        return -EINVAL;
    case NR(GET_TILE_CONFIG):
        ((struct kfd_ioctl_get_tile_config_args *)args)->num_tile_configs = 0;
        ((struct kfd_ioctl_get_tile_config_args *)args)->num_macro_tile_configs = 0;
        return 0;
    case NR(SET_XNACK_MODE): {
        struct kfd_ioctl_set_xnack_mode_args *a = args;
        return a->xnack_enabled > 0 ? -EPERM : (a->xnack_enabled = 0);
    }
    case NR(GET_CLOCK_COUNTERS): {
        struct kfd_ioctl_get_clock_counters_args *a = args;
        a->cpu_clock_counter = a->system_clock_counter = now_ns();
        a->gpu_clock_counter = a->cpu_clock_counter / 10, a->system_clock_freq = 1000000000;
        return 0;
    }
    case NR(GET_PROCESS_APERTURES_NEW): {
        struct kfd_ioctl_get_process_apertures_new_args *a = args;
        for (int i = 0; i < sim.gpus && i < (int)a->num_of_nodes; i++)
            ((struct kfd_process_device_apertures *)a->kfd_process_device_apertures_ptr)[i] =
                (struct kfd_process_device_apertures){.lds_base = 1ull << 48,
                                                      .lds_limit = (1ull << 48) + UINT32_MAX,
                                                      .scratch_base = 2ull << 48,
                                                      .scratch_limit = (2ull << 48) + UINT32_MAX,
                                                      .gpuvm_base = 1 << 16,
                                                      .gpuvm_limit = (1ull << 47) - 1,
                                                      .gpu_id = FIRST_GPU_ID + i};
        a->num_of_nodes = sim.gpus;
        return 0;
    }
    case AVAILABLE_MEMORY: {
        struct available_args *a = args;
        uint64_t used = vram_used(gpu_of(a->gpu_id), true);
        a->available = used < sim.vram ? (sim.vram - used) & -(2ull << 20) : 0;
        return 0;
    }
    case NR(ALLOC_MEMORY_OF_GPU): {
        struct kfd_ioctl_alloc_memory_of_gpu_args *a = args;
        trace("allocate %#llx bytes at %#llx, flags %#x", a->size, a->va_addr, a->flags);
        if (!a->size || gpu_of(a->gpu_id) < 0)
            return -EINVAL;
        if ((result = bo_create(&bo, gpu_of(a->gpu_id), a->size, a->flags, a->mmap_offset)))
            return result;
        a->mmap_offset = bo->offset;
        return add(&a->handle, bo, a->gpu_id, a->va_addr, false);
    }
    case NR(FREE_MEMORY_OF_GPU):
        if (!(h = find(*(uint64_t *)args)) || h->mapped)
            return h ? -EBUSY : -EINVAL;
        bo_put(h->bo), h->bo = NULL;
        return 0;
    case NR(MAP_MEMORY_TO_GPU):
    case NR(UNMAP_MEMORY_FROM_GPU):
        return map(args, number == NR(MAP_MEMORY_TO_GPU));
    case EXPORT_DMABUF: {
        struct export_dmabuf_args *a = args;
        result = (h = find(a->handle)) ? bo_export_fd(h->bo) : -EINVAL;
        return result < 0 ? result : (a->fd = result, 0);
    }
    case NR(GET_DMABUF_INFO): {
        struct kfd_ioctl_get_dmabuf_info_args *a = args;
        if ((result = bo_import_fd(&bo, a->dmabuf_fd)))
            return result;
        a->size = bo->size, a->metadata_size = 0, a->gpu_id = FIRST_GPU_ID + bo->gpu;
        a->flags = bo->flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT |
                                KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
        return bo_put(bo), 0;
    }
    case NR(IMPORT_DMABUF): {
        struct kfd_ioctl_import_dmabuf_args *a = args;
        return (result = bo_import_fd(&bo, a->dmabuf_fd))
                   ? result
                   : add(&a->handle, bo, a->gpu_id, a->va_addr, true);
    }
    case IPC_EXPORT: {
        struct ipc_export_args *a = args;
        if (sim.no_legacy_ipc || !(h = find(a->handle)))
            return -EINVAL;
        memcpy(a->name, h->bo->name, sizeof(a->name));
        return bo_export_name(h->bo, a->flags);
    }
    case IPC_IMPORT: {
        struct ipc_import_args *a = args;
        if (sim.no_legacy_ipc || gpu_of(a->gpu_id) < 0)
            return -EINVAL;
        if ((result = bo_import_name(&bo, a->name, &a->flags)))
            return result;
        a->mmap_offset = bo->offset;
        return add(&a->handle, bo, a->gpu_id, a->va, true);
    }
    case NR(CREATE_QUEUE): {
        struct kfd_ioctl_create_queue_args *a = args;
        if (gpu_of(a->gpu_id) < 0 || a->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE)
            return -EINVAL;
        result = queue_create(gpu_of(a->gpu_id), a->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
                              a->ring_base_address, a->ring_size, a->read_pointer_address,
                              a->write_pointer_address);
        return result < 0 ? result
                          : (a->queue_id = result, a->doorbell_offset = 1ull << 32 | result * 8, 0);
    }
    case NR(UPDATE_QUEUE): {
        struct kfd_ioctl_update_queue_args *a = args;
        return queue_update(a->queue_id, a->queue_percentage & 0xff && a->ring_base_address);
    }
    case NR(DESTROY_QUEUE):
        return queue_destroy(*(uint32_t *)args);
    }
    return -ENOTTY;
}

int kfd_ioctl(unsigned number, void *args)
{
    if (!handles) /* a forked child, with its parent's descriptor */
        return -EBADF;
    if (number >= NR(CREATE_EVENT) && number <= NR(WAIT_EVENTS))
        return event_ioctl(number, args);
    pthread_mutex_lock(&sim.lock);
    int result = serve(number, args);
    pthread_mutex_unlock(&sim.lock);
    return result;
}
