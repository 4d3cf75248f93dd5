/* What kind of CUDA memory an address holds. The caller needs no current context. */
#include "backend/cuda/internal.h"
#include "base/error.h"

struct attributes {
    CUcontext context;
    CUmemoryPool pool;
    unsigned long long id;
    uint64_t handle_types;
    CUdeviceptr range_start, mapping_start;
    size_t range_size, mapping_size;
    unsigned memory_type, managed, legacy_capable;
    int device;
};

static CUresult memory_get_attributes(const void *ptr, struct attributes *all)
{
    /* Not const, since the driver's parameter is not. */
    static CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    };
    void *values[] = {
        &all->context,      &all->pool,           &all->id,
        &all->handle_types, &all->range_start,    &all->mapping_start,
        &all->range_size,   &all->mapping_size,   &all->memory_type,
        &all->managed,      &all->legacy_capable, &all->device,
    };
    _Static_assert(sizeof(names) / sizeof(*names) == sizeof(values) / sizeof(*values),
                   "a value for each attribute");
    *all = (struct attributes){0};
    return cuda.cuPointerGetAttributes(sizeof(names) / sizeof(*names), names, values,
                                       cuda_address(ptr));
}

static ipccache_kind_t memory_kind(const struct attributes *all)
{
    if (all->managed)
        return IPCCACHE_KIND_MANAGED;
    /* VMM and pools can also hand out host memory; with a handle type it is shared like theirs. */
    if (all->memory_type != CU_MEMORYTYPE_DEVICE && all->handle_types == 0)
        return IPCCACHE_KIND_PLAIN;
    if (all->pool)
        return IPCCACHE_KIND_POOL;
    return all->context ? IPCCACHE_KIND_DEVICE : IPCCACHE_KIND_VMM;
}

/* The driver describes an import just as it does memory that was made unshareable. */
#define IF_IMPORTED "; if it was mapped from another process, pass on that process's descriptor"

static const char *memory_remedy(ipccache_kind_t kind, const struct attributes *all)
{
    bool exportable = (all->handle_types &
                       (CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC)) != 0;
    if (kind == IPCCACHE_KIND_MANAGED)
        return "managed memory cannot be shared; allocate it with cudaMalloc or cuMemAlloc";
    if (kind == IPCCACHE_KIND_POOL && !exportable)
        return "this memory's pool, like the default pool, has no handle type; allocate it with "
               "cudaMallocFromPoolAsync from a pool created with handleTypes = "
               "cudaMemHandleTypePosixFileDescriptor, or with cudaMalloc" IF_IMPORTED;
    if (kind == IPCCACHE_KIND_VMM && !exportable)
        return "this VMM memory has no handle type; call cuMemCreate with requestedHandleTypes = "
               "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR" IF_IMPORTED;
    if (kind == IPCCACHE_KIND_DEVICE && !all->legacy_capable)
        return "the driver has no IPC handle for this memory; allocate it with cudaMalloc or "
               "cuMemAlloc" IF_IMPORTED;
    return NULL;
}

ipccache_status_t cuda_describe(const void *ptr, struct cuda_memory *found)
{
    struct attributes all;
    *found = (struct cuda_memory){0};
    CUresult result = memory_get_attributes(ptr, &all);
    if (cuda_cannot_say(result))
        return cuda_check(result, "cuPointerGetAttributes");
    ipccache_kind_t kind = memory_kind(&all);
    if (result != CUDA_SUCCESS || all.id == 0 || kind == IPCCACHE_KIND_PLAIN)
        return IPCCACHE_SUCCESS;
    /* For VMM the range is the whole reservation; for the others the mapping is a whole block. */
    bool chunk = kind == IPCCACHE_KIND_VMM;
    *found = (struct cuda_memory){
        .memory = {.base = cuda_pointer(chunk ? all.mapping_start : all.range_start),
                   .size = chunk ? all.mapping_size : all.range_size,
                   .id = all.id,
                   .remedy = memory_remedy(kind, &all),
                   .device = all.device > 0 ? all.device : 0,
                   .kind = kind},
        .context = all.context,
        .pool = all.pool,
        .range_start = cuda_pointer(all.range_start),
        .range_end = cuda_pointer(all.range_start + all.range_size),
        .handle_types = all.handle_types,
    };
    return IPCCACHE_SUCCESS;
}

ipccache_status_t cuda_describe_again(const struct backend_memory *memory,
                                      struct cuda_memory *found)
{
    ipccache_status_t status = cuda_describe(memory->base, found);
    if (status != IPCCACHE_SUCCESS || found->memory.id == memory->id)
        return status;
    (void)error_set(IPCCACHE_ERR_STALE, "the memory at %p has been freed", (void *)memory->base);
    return IPCCACHE_ERR_STALE;
}

ipccache_status_t cuda_query(const void *ptr, struct backend_memory *memory)
{
    struct cuda_memory found;
    ipccache_status_t status = cuda_describe(ptr, &found);
    *memory = found.memory;
    return status;
}

static CUresult memory_ask_id(const void *ptr, unsigned long long *id)
{
    return cuda.cuPointerGetAttribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, cuda_address(ptr));
}

/* A failure that may pass ends the export, as a free would. That is safe: a revoke still waits for
 * its holders, and the memory can be exported again, which it cannot after a fault. */
uint64_t cuda_identify(const void *ptr)
{
    unsigned long long id;
    CUresult result = memory_ask_id(ptr, &id);
    if (result == CUDA_SUCCESS)
        return id;
    return cuda_is_sticky(result) ? BACKEND_ID_UNKNOWN : 0;
}

uint64_t cuda_identify_strictly(const void *ptr)
{
    unsigned long long id;
    CUresult result = memory_ask_id(ptr, &id);
    if (result == CUDA_SUCCESS)
        return id;
    return cuda_cannot_say(result) ? BACKEND_ID_UNKNOWN : 0;
}

/* The id query does not wait for a free or an unmap of that memory, and reads what it destroys. The
 * range query does wait, but cannot tell an allocation from the next at its address. So the id is
 * asked right after the range: a free that begins in between takes a thousand times as long as the
 * query. The range query needs a context, and only a primary one cannot be destroyed under us. */
uint64_t cuda_poll(const void *ptr, int device)
{
    CUcontext context = cuda_primary_if_running(device);
    if (!context || cuda.cuCtxPushCurrent(context) != CUDA_SUCCESS)
        return cuda_identify(ptr);
    CUdeviceptr base;
    size_t size;
    (void)cuda.cuMemGetAddressRange(&base, &size, cuda_address(ptr));
    gate_halt_if_outlived();
    uint64_t id = cuda_identify(ptr);
    gate_halt_if_outlived();
    (void)cuda.cuCtxPopCurrent(&context);
    return id;
}

/* The query for a chunk takes half as long again when a context is current. */
bool cuda_identify_chunks(const struct backend_memory *parts, size_t count)
{
    CUcontext current = NULL;
    if (cuda_current() == 0 || cuda.cuCtxPopCurrent(&current) != CUDA_SUCCESS)
        current = NULL;
    size_t intact = 0;
    while (intact < count && cuda_identify(parts[intact].base) == parts[intact].id)
        intact++;
    if (current)
        cuda_log_failure(cuda.cuCtxPushCurrent(current), "cuCtxPushCurrent");
    return intact == count;
}

bool cuda_is_gone(const void *ptr, uint64_t id)
{
    uint64_t now = cuda_identify_strictly(ptr);
    return now == 0 || (now != id && now != BACKEND_ID_UNKNOWN);
}
