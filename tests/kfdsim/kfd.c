/* The ioctls of /dev/kfd, version 1.16, except those for events. */
#include "sim.h"

#include <linux/kfd_ioctl.h>

#define NR(name) _IOC_NR(AMDKFD_IOC_##name)

/* Newer than Linux 6.1's header, or only in AMD's own kernel module. */
enum {
    NR_AVAILABLE_MEMORY = 0x23,
    NR_EXPORT_DMABUF = 0x24,
    NR_RUNTIME_ENABLE = 0x25,
    NR_IPC_IMPORT = 0x80,
    NR_IPC_EXPORT = 0x81,
    NR_OLD_DEBUG_TRAP = 0x82
};

struct available_memory_args {
    uint64_t available;
    uint32_t gpu_id;
};

struct export_dmabuf_args {
    uint64_t handle;
    uint32_t flags, fd;
};

struct ipc_export_args {
    uint64_t handle;
    uint32_t name[BO_NAME_WORDS], gpu_id, flags;
};

struct ipc_import_args {
    __u64 handle;
    uint64_t va, mmap_offset;
    uint32_t name[BO_NAME_WORDS], gpu_id, flags;
};

enum {
    MAX_HANDLES = 1 << 17
};

/* An allocation or an import. The thunk knows it by its GPU's id and its index in `handles`. */
struct handle {
    struct bo *bo; /* NULL if the slot is free */
    uint64_t va;
    bool imported;
    struct vm_ranges ranges[MAX_GPUS];
};

static struct handle *handles; /* NULL until this process opens /dev/kfd */
static uint32_t first_free;    /* no slot before it is free */
static size_t imports;

void kfd_open(void)
{
    pthread_mutex_lock(&sim.lock);
    if (!handles) {
        handles = sim_alloc(MAX_HANDLES * sizeof(*handles));
        first_free = 1;
        (void)bo_vram_used(0); /* Else the pages of dead processes would pile up. */
    }
    pthread_mutex_unlock(&sim.lock);
}

void kfd_forget(void)
{
    handles = NULL;
    imports = 0;
}

size_t kfd_count_imports(void)
{
    pthread_mutex_lock(&sim.lock);
    size_t count = imports;
    pthread_mutex_unlock(&sim.lock);
    return count;
}

/* -1 if there is none. */
static int kfd_gpu_of(uint32_t gpu_id)
{
    return gpu_id - FIRST_GPU_ID < (uint32_t)sim.gpus ? (int)(gpu_id - FIRST_GPU_ID) : -1;
}

static struct handle *handle_find(uint64_t id)
{
    uint32_t index = (uint32_t)id;
    return index < MAX_HANDLES && handles[index].bo ? &handles[index] : NULL;
}

/* Takes over the reference to handle.bo. */
static int handle_add(__u64 *id, uint32_t gpu_id, struct handle handle)
{
    while (first_free < MAX_HANDLES && handles[first_free].bo)
        first_free++;
    if (first_free == MAX_HANDLES) {
        bo_put(handle.bo);
        return -ENOMEM;
    }
    handles[first_free] = handle;
    imports += handle.imported;
    *id = (uint64_t)gpu_id << 32 | first_free;
    return 0;
}

static int kfd_alloc(struct kfd_ioctl_alloc_memory_of_gpu_args *args)
{
    struct bo *bo;
    int gpu = kfd_gpu_of(args->gpu_id);
    sim_trace("allocate %#llx bytes at %#llx, flags %#x", args->size, args->va_addr, args->flags);
    if (!args->size || gpu < 0)
        return -EINVAL;
    int error = bo_create(&bo, gpu, args->size, args->flags, args->mmap_offset);
    if (error)
        return error;
    args->mmap_offset = bo->mmap_offset;
    return handle_add(&args->handle, args->gpu_id, (struct handle){.bo = bo, .va = args->va_addr});
}

static int kfd_free(const struct kfd_ioctl_free_memory_of_gpu_args *args)
{
    struct handle *handle = handle_find(args->handle);
    if (!handle)
        return -EINVAL;
    for (int gpu = 0; gpu < sim.gpus; gpu++)
        if (handle->ranges[gpu].head)
            return -EBUSY;
    bo_put(handle->bo);
    handle->bo = NULL;
    imports -= handle->imported;
    if (handle < &handles[first_free])
        first_free = (uint32_t)(handle - handles);
    return 0;
}

/* Unmapping has the same arguments. */
static int kfd_map(struct kfd_ioctl_map_memory_to_gpu_args *args, bool map)
{
    const uint32_t *gpu_ids = (uint32_t *)args->device_ids_array_ptr;
    struct handle *handle = handle_find(args->handle);
    if (!handle)
        return -ENOMEM;
    const struct bo *bo = handle->bo;
    for (; args->n_success < args->n_devices; args->n_success++) {
        int gpu = kfd_gpu_of(gpu_ids[args->n_success]);
        int error = 0;
        if (gpu < 0)
            error = -EINVAL;
        else if (!map)
            vm_unmap_all(gpu, &handle->ranges[gpu]);
        else if (!handle->ranges[gpu].head)
            error = vm_map(gpu, &handle->ranges[gpu], handle->va, bo->size, bo, 0,
                           bo->flags & (uint32_t)KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE);
        if (error)
            return error;
    }
    return 0;
}

static int kfd_export_dmabuf(struct export_dmabuf_args *args)
{
    const struct handle *handle = handle_find(args->handle);
    int fd = handle ? bo_export_fd(handle->bo) : -EINVAL;
    if (fd < 0)
        return fd;
    args->fd = (uint32_t)fd;
    return 0;
}

static int kfd_get_dmabuf_info(struct kfd_ioctl_get_dmabuf_info_args *args)
{
    struct bo *bo;
    int error = bo_import_fd(&bo, (int)args->dmabuf_fd);
    if (error)
        return error;
    args->size = bo->size;
    args->metadata_size = 0;
    args->gpu_id = (uint32_t)(FIRST_GPU_ID + bo->gpu);
    args->flags = bo->flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT |
                               KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
    bo_put(bo);
    return 0;
}

static int kfd_import_dmabuf(struct kfd_ioctl_import_dmabuf_args *args)
{
    struct handle handle = {.va = args->va_addr, .imported = true};
    int error = bo_import_fd(&handle.bo, (int)args->dmabuf_fd);
    return error ? error : handle_add(&args->handle, args->gpu_id, handle);
}

static int kfd_ipc_export(struct ipc_export_args *args)
{
    const struct handle *handle = handle_find(args->handle);
    if (!sim.legacy_ipc || !handle)
        return -EINVAL;
    memcpy(args->name, handle->bo->name, sizeof(args->name));
    return bo_export_name(handle->bo, args->flags);
}

static int kfd_ipc_import(struct ipc_import_args *args)
{
    struct handle handle = {.va = args->va, .imported = true};
    if (!sim.legacy_ipc || kfd_gpu_of(args->gpu_id) < 0)
        return -EINVAL;
    int error = bo_import_name(&handle.bo, args->name, &args->flags);
    if (error)
        return error;
    args->mmap_offset = handle.bo->mmap_offset;
    return handle_add(&args->handle, args->gpu_id, handle);
}

static int kfd_available_memory(struct available_memory_args *args)
{
    const uint64_t granule = 2 << 20;
    uint64_t used = bo_vram_used(kfd_gpu_of(args->gpu_id));
    args->available = used < sim.vram_bytes ? (sim.vram_bytes - used) / granule * granule : 0;
    return 0;
}

static int kfd_get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args)
{
    struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
    for (uint32_t i = 0; i < (uint32_t)sim.gpus && i < args->num_of_nodes; i++)
        apertures[i] = (struct kfd_process_device_apertures){
            .lds_base = 1ULL << 48,
            .lds_limit = (1ULL << 48) + UINT32_MAX,
            .scratch_base = 2ULL << 48,
            .scratch_limit = (2ULL << 48) + UINT32_MAX,
            .gpuvm_base = 1 << 16,
            .gpuvm_limit = (1ULL << 47) - 1,
            .gpu_id = FIRST_GPU_ID + i,
        };
    args->num_of_nodes = (uint32_t)sim.gpus;
    return 0;
}

static int kfd_get_clocks(struct kfd_ioctl_get_clock_counters_args *args)
{
    args->cpu_clock_counter = args->system_clock_counter = sim_now_ns();
    args->gpu_clock_counter = args->cpu_clock_counter / NS_PER_GPU_TICK;
    args->system_clock_freq = 1000000000;
    return 0;
}

static int kfd_get_tile_config(struct kfd_ioctl_get_tile_config_args *args)
{
    args->num_tile_configs = args->num_macro_tile_configs = 0;
    return 0;
}

static int kfd_set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *args)
{
    if (args->xnack_enabled > 0)
        return -EPERM;
    args->xnack_enabled = 0; /* A negative value asks for the mode. */
    return 0;
}

static int kfd_create_queue(struct kfd_ioctl_create_queue_args *args)
{
    const struct queue queue = {.aql = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
                                .gpu = kfd_gpu_of(args->gpu_id),
                                .ring = args->ring_base_address,
                                .ring_bytes = args->ring_size,
                                .read_pointer = args->read_pointer_address,
                                .write_pointer = args->write_pointer_address};
    if (queue.gpu < 0 || args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE) /* PM4 */
        return -EINVAL;
    int id = queue_create(&queue);
    if (id < 0)
        return id;
    args->queue_id = (uint32_t)id;
    args->doorbell_offset = 1ULL << 32 | args->queue_id * sizeof(uint64_t);
    return 0;
}

static int kfd_update_queue(const struct kfd_ioctl_update_queue_args *args)
{
    return queue_update(args->queue_id, args->queue_percentage & 0xff && args->ring_base_address);
}

static int kfd_dispatch(unsigned number, void *args)
{
    switch (number) {
    case NR(GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)args = (struct kfd_ioctl_get_version_args){1, 16};
        return 0;
    case NR(ACQUIRE_VM):
    case NR(SET_MEMORY_POLICY):
    case NR(SET_SCRATCH_BACKING_VA):
    case NR(SET_TRAP_HANDLER):
    case NR(SET_CU_MASK):
    case NR_RUNTIME_ENABLE:
        return 0;
    case NR_OLD_DEBUG_TRAP: /* 5.2 asks, and goes on without. */
        return -EINVAL;
    case NR(GET_TILE_CONFIG):
        return kfd_get_tile_config(args);
    case NR(SET_XNACK_MODE):
        return kfd_set_xnack_mode(args);
    case NR(GET_CLOCK_COUNTERS):
        return kfd_get_clocks(args);
    case NR(GET_PROCESS_APERTURES_NEW):
        return kfd_get_apertures(args);
    case NR_AVAILABLE_MEMORY:
        return kfd_available_memory(args);
    case NR(ALLOC_MEMORY_OF_GPU):
        return kfd_alloc(args);
    case NR(FREE_MEMORY_OF_GPU):
        return kfd_free(args);
    case NR(MAP_MEMORY_TO_GPU):
        return kfd_map(args, true);
    case NR(UNMAP_MEMORY_FROM_GPU):
        return kfd_map(args, false);
    case NR_EXPORT_DMABUF:
        return kfd_export_dmabuf(args);
    case NR(GET_DMABUF_INFO):
        return kfd_get_dmabuf_info(args);
    case NR(IMPORT_DMABUF):
        return kfd_import_dmabuf(args);
    case NR_IPC_EXPORT:
        return kfd_ipc_export(args);
    case NR_IPC_IMPORT:
        return kfd_ipc_import(args);
    case NR(CREATE_QUEUE):
        return kfd_create_queue(args);
    case NR(UPDATE_QUEUE):
        return kfd_update_queue(args);
    case NR(DESTROY_QUEUE):
        return queue_destroy(((struct kfd_ioctl_destroy_queue_args *)args)->queue_id);
    default:
        return -ENOTTY;
    }
}

int kfd_ioctl(unsigned number, void *args)
{
    if (!handles) /* A forked child, with its parent's descriptor. */
        return -EBADF;
    if (number >= NR(CREATE_EVENT) && number <= NR(WAIT_EVENTS))
        return events_ioctl(number, args);
    pthread_mutex_lock(&sim.lock);
    int result = kfd_dispatch(number, args);
    pthread_mutex_unlock(&sim.lock);
    return result;
}
