/* The kit for CUDA, through the driver API alone. */
#include "harness/driver.h"
#include "harness/kit.h"

#include "doubles/cuda/kernels.h"
#include "driver/cu.h"
#include "harness/expect.h"

#include <dlfcn.h>
#include <stdlib.h>

enum {
    ATTRIBUTE_POOL_HANDLE_TYPES = 119,
    CAPTURE_GLOBAL = 0,
    ATTACH_GLOBAL = 1,
    MAX_DEVICES = 64
};

/* Made on first use by the main thread, and lost in a reset. */
static struct device {
    void *spin, *wait, *set;
    cu_pool pool, fabric_pool;
} devices[MAX_DEVICES];

static int ordinal(void)
{
    int device = 0;
    expect_zero(cu.cuCtxGetDevice(&device));
    return device;
}

static struct cu_location here(void)
{
    return (struct cu_location){CU_LOCATION_DEVICE, ordinal()};
}

/* Loading may wait for running kernels, so all are loaded together, and before any stream. */
static const struct device *load_kernels(void)
{
    struct device *device = &devices[ordinal()];
    void *module = NULL;
    if (device->spin)
        return device;
    expect_zero(cu.cuModuleLoadData(&module, test_kernels_ptx));
    expect_zero(cu.cuModuleGetFunction(&device->spin, module, "spin"));
    expect_zero(cu.cuModuleGetFunction(&device->wait, module, "wait_flag"));
    expect_zero(cu.cuModuleGetFunction(&device->set, module, "set_flag"));
    return device;
}

static cu_pool *pool_of(enum memory_kind kind)
{
    return kind == MEMORY_POOL_FABRIC ? &devices[ordinal()].fabric_pool : &devices[ordinal()].pool;
}

static int handle_type_of(enum memory_kind kind)
{
    return kind == MEMORY_POOL_FABRIC || kind == MEMORY_VMM_FABRIC ? CU_HANDLE_FABRIC
                                                                   : CU_HANDLE_FD;
}

static int alloc_ordered(cu_ptr *ptr, size_t size, enum memory_kind kind)
{
    cu_pool *pool = pool_of(kind);
    if (kind != MEMORY_DEFAULT_POOL && !*pool) {
        struct cu_pool_properties properties = {
            .type = CU_ALLOCATION_PINNED, .handle_types = handle_type_of(kind), .location = here()};
        expect_zero(cu.cuMemPoolCreate(pool, &properties));
    }
    int code = kind != MEMORY_DEFAULT_POOL ? cu.cuMemAllocFromPoolAsync(ptr, size, *pool, NULL)
                                           : cu.cuMemAllocAsync(ptr, size, NULL);
    return code ? code : cu.cuStreamSynchronize(NULL);
}

static int alloc(void **ptr, size_t size, enum memory_kind kind)
{
    cu_ptr made = NULL;
    int code = kind == MEMORY_PINNED    ? cu.cuMemAllocHost(&made, size)
               : kind == MEMORY_MANAGED ? cu.cuMemAllocManaged(&made, size, ATTACH_GLOBAL)
                                        : alloc_ordered(&made, size, kind);
    *ptr = made;
    return code;
}

static int free_memory(void *ptr, enum memory_kind kind)
{
    if (kind == MEMORY_PINNED)
        return cu.cuMemFreeHost(ptr);
    if (kind == MEMORY_MANAGED)
        return cu.cuMemFree(ptr);
    int code = cu.cuMemFreeAsync(ptr, NULL);
    return code ? code : cu.cuStreamSynchronize(NULL);
}

static int pool_destroy(void)
{
    cu_pool *pool = &devices[ordinal()].pool;
    int code = cu.cuMemPoolDestroy(*pool);
    *pool = NULL;
    return code;
}

static int vmm_reserve(void **ptr, size_t size)
{
    cu_ptr base = NULL;
    int code = cu.cuMemAddressReserve(&base, size, 0, NULL, 0);
    *ptr = base;
    return code;
}

static int vmm_unreserve(void *ptr, size_t size)
{
    return cu.cuMemAddressFree(ptr, size);
}

static int make_chunk(cu_allocation *chunk, size_t size, enum memory_kind kind)
{
    struct cu_allocation_properties properties = {.type = CU_ALLOCATION_PINNED, .location = here()};
    if (kind != MEMORY_VMM_PRIVATE)
        properties.handle_types = handle_type_of(kind);
    return cu.cuMemCreate(chunk, size, &properties, 0);
}

static int vmm_map(void *ptr, size_t size, enum memory_kind kind)
{
    cu_allocation chunk = NULL;
    int code = make_chunk(&chunk, size, kind);
    if (code)
        return code;
    code = cu.cuMemMap(ptr, size, 0, chunk, 0);
    expect_zero(cu.cuMemRelease(chunk));
    struct cu_access access = {here(), CU_ACCESS_READ_WRITE};
    return code ? code : cu.cuMemSetAccess(ptr, size, &access, 1);
}

static int vmm_unmap(void *ptr, size_t size)
{
    return cu.cuMemUnmap(ptr, size);
}

static int export_shareable(void *ptr, enum memory_kind kind, int *fd, void *fabric_handle,
                            void *pointer_data)
{
    int type = handle_type_of(kind);
    void *handle = type == CU_HANDLE_FD ? fd : fabric_handle;
    if (kind < MEMORY_VMM) {
        int code = cu.cuMemPoolExportToShareableHandle(handle, *pool_of(kind), type, 0);
        return code ? code : cu.cuMemPoolExportPointer(pointer_data, ptr);
    }
    cu_allocation chunk = NULL;
    expect_zero(cu.cuMemRetainAllocationHandle(&chunk, ptr));
    int code = cu.cuMemExportToShareableHandle(handle, chunk, type, 0);
    return code ? code : cu.cuMemRelease(chunk);
}

static uintptr_t current(void)
{
    cu_context context = NULL;
    expect_zero(cu.cuCtxGetCurrent(&context));
    return (uintptr_t)context;
}

static int reset(void)
{
    int device = ordinal();
    int code = cu.cuDevicePrimaryCtxReset(device);
    devices[device].spin = NULL;
    return code ? code : tools->set_device(device);
}

static int context_create(void)
{
    cu_context context = NULL;
    return cu.cuCtxCreate(&context, 0, ordinal());
}

static int context_destroy(void)
{
    return cu.cuCtxDestroy((cu_context)current());
}

static int stream_create(void **stream)
{
    load_kernels();
    return cu.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING);
}

static int stream_destroy(void *stream)
{
    return cu.cuStreamDestroy(stream);
}

static int stream_sync(void *stream)
{
    return cu.cuStreamSynchronize(stream);
}

static bool stream_busy(void *stream)
{
    int code = cu.cuStreamQuery(stream);
    if (code != CU_NOT_READY)
        expect_zero(code);
    return code == CU_NOT_READY;
}

static int copy_async(void *dst, const void *src, size_t size, void *stream)
{
    return cu.cuMemcpyAsync(dst, src, size, stream);
}

static int launch(void *kernel, void *stream, uint64_t argument)
{
    return cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL);
}

static int launch_spin(void *stream, unsigned ms)
{
    return launch(load_kernels()->spin, stream, ms * UINT64_C(1000000));
}

static int launch_wait(void *stream, void *flag)
{
    return launch(load_kernels()->wait, stream, (uintptr_t)flag);
}

static int launch_set(void *stream, void *flag)
{
    return launch(load_kernels()->set, stream, (uintptr_t)flag);
}

static int capture_begin(void *stream)
{
    return cu.cuStreamBeginCapture(stream, CAPTURE_GLOBAL);
}

static int capture_end(void *stream)
{
    cu_graph graph = NULL;
    int code = cu.cuStreamEndCapture(stream, &graph);
    return code ? code : cu.cuGraphDestroy(graph);
}

/* A device may report what its machine then refuses, so each kind is tried. */
static unsigned probe(void)
{
    unsigned found = 0;
    cu_allocation chunk = NULL;
    void *ptr = NULL;
    if (make_chunk(&chunk, VMM_CHUNK, MEMORY_VMM) == CU_OK && cu.cuMemRelease(chunk) == CU_OK)
        found |= CAP_VMM | CAP_PRIVATE_VMM;
    if (make_chunk(&chunk, VMM_CHUNK, MEMORY_VMM_FABRIC) == CU_OK &&
        cu.cuMemRelease(chunk) == CU_OK)
        found |= CAP_FABRIC;
    /* Managed memory can hang a card in a virtual machine, so on a card it has to be asked for. */
    if ((driver_find() || getenv("CONFORMANCE_MANAGED")) &&
        alloc(&ptr, 1, MEMORY_MANAGED) == CU_OK && cu.cuMemFree(ptr) == CU_OK)
        found |= CAP_MANAGED;
    int types = 0;
    if (cu.cuDeviceGetAttribute(&types, ATTRIBUTE_POOL_HANDLE_TYPES, ordinal()) == CU_OK &&
        (types & CU_HANDLE_FD))
        found |= CAP_POOLS | CAP_POOL_KIND;
    return found;
}

static unsigned start(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    expect(library);
    const char *missing = cu_bind(library);
    if (missing)
        fail_test("the CUDA driver has no %s", missing);
    return CAP_UNTRACKED | CAP_UNIQUE_HANDLES | CAP_EQUAL_PIDS | CAP_NO_PTRACE |
           CAP_OVERLAP_REFUSED | CAP_CONTEXTS | CAP_RESET | CAP_STREAMS | CAP_COUNTERS |
           CAP_KERNELS | CAP_CAPTURE | CAP_PEER_CHOICE | CAP_CUDA;
}

const struct kit kit_cuda = {
    .name = "cuda",
    .backend = IPCCACHE_BACKEND_CUDA,
    .visible_devices = "CUDA_VISIBLE_DEVICES",
    .open_call = "cuIpcOpenMemHandle",
    .pool_destroy = pool_destroy,
    .pool_import_call = "cuMemPoolImportFromShareableHandle",
    .close_call = "cuIpcCloseMemHandle",
    .open_failure = CU_ILLEGAL_STATE,
    .start = start,
    .probe = probe,
    .alloc = alloc,
    .free = free_memory,
    .vmm_reserve = vmm_reserve,
    .vmm_unreserve = vmm_unreserve,
    .vmm_map = vmm_map,
    .vmm_unmap = vmm_unmap,
    .export_shareable = export_shareable,
    .current = current,
    .reset = reset,
    .context_create = context_create,
    .context_destroy = context_destroy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_sync = stream_sync,
    .stream_busy = stream_busy,
    .copy_async = copy_async,
    .launch_spin = launch_spin,
    .launch_wait = launch_wait,
    .launch_set = launch_set,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
};
