/* The HIP kit. It needs no compiler for the card: stream operations stand in for kernels. */
#include "kits/hip.h"

#include "harness/expect.h"
#include "harness/kit.h"

#include <dlfcn.h>
#include <sys/mman.h>

struct hip_kit_api hip_api;

static void bind_functions(void)
{
    static const char *const names[] = {HIP_SONAMES};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
    expect(library);
#define BIND(name, parameters)                                                                     \
    expect(hip_api.name = (__typeof__(hip_api.name))dlsym(library, #name));
    HIP_KIT_FUNCTIONS(BIND)
}

/* The release and the environment do not settle it, so ask for a handle and look. */
static bool in_legacy_mode(void)
{
    if (hip_api.version < HIP_RELEASE(6, 3))
        return true;
    void *ptr = NULL;
    struct hip_handle handle = {0};
    expect_zero(hip_api.hipMalloc(&ptr, VMM_CHUNK));
    expect_zero(hip_api.hipIpcGetMemHandle(&handle, ptr));
    expect_zero(hip_api.hipFree(ptr));
    return handle.rocr[2] != (uint32_t)handle.pid;
}

static unsigned probe(void)
{
    return in_legacy_mode() ? CAP_UNIQUE_HANDLES | CAP_EQUAL_PIDS : 0;
}

static unsigned start(void)
{
    bind_functions();
    expect_zero(hip_api.hipRuntimeGetVersion(&hip_api.version));
    unsigned found = CAP_HIP | CAP_UNTRACKED | CAP_NO_PTRACE | CAP_RESET | CAP_STREAMS |
                     CAP_KERNELS | CAP_COUNTERS | CAP_CAPTURE | CAP_MANAGED | CAP_POOLS;
    if (hip_api.version >= HIP_RELEASE(6, 2))
        found |= hip_api.version < HIP_RELEASE(7, 0) ? CAP_VMM | CAP_PRIVATE_VMM : CAP_VMM;
    return found;
}

static int current_device(void)
{
    int device = -1;
    expect_zero(hip_api.hipGetDevice(&device));
    return device;
}

static struct hip_location here(void)
{
    return (struct hip_location){HIP_LOCATION_DEVICE, current_device()};
}

static int alloc_from_pool(void **ptr, size_t size)
{
    static void *pool;
    /* Later releases have fields in what 5.2 reserves, but the struct keeps its size. */
    const struct hip_pool_properties properties = {
        .type = HIP_ALLOCATION_PINNED, .handle_types = HIP_HANDLE_TYPE_FD, .location = here()};
    int code = pool ? HIP_OK : hip_api.hipMemPoolCreate(&pool, &properties);
    return code ? code : hip_api.hipMallocFromPoolAsync(ptr, size, pool, NULL);
}

static int alloc(void **ptr, size_t size, enum memory_kind kind)
{
    if (kind == MEMORY_PINNED)
        return hip_api.hipHostMalloc(ptr, size, 0);
    if (kind == MEMORY_MANAGED)
        return hip_api.hipMallocManaged(ptr, size, HIP_ATTACH_GLOBAL);
    /* 5.2 crashes in hipMallocAsync on the null stream. */
    static void *stream_for_hip_5;
    if (kind == MEMORY_DEFAULT_POOL && !hip_from(6, 0) && !stream_for_hip_5)
        expect_zero(hip_api.hipStreamCreateWithFlags(&stream_for_hip_5, HIP_STREAM_NON_BLOCKING));
    void *stream = kind == MEMORY_POOL ? NULL : stream_for_hip_5;
    int code = kind == MEMORY_POOL ? alloc_from_pool(ptr, size)
                                   : hip_api.hipMallocAsync(ptr, size, stream);
    return code ? code : hip_api.hipStreamSynchronize(stream);
}

static int release(void *ptr, enum memory_kind kind)
{
    if (kind == MEMORY_PINNED)
        return hip_api.hipHostFree(ptr);
    if (kind == MEMORY_MANAGED)
        return hip_api.hipFree(ptr);
    int code = hip_api.hipFreeAsync(ptr, NULL);
    return code ? code : hip_api.hipStreamSynchronize(NULL);
}

static int vmm_reserve(void **ptr, size_t size)
{
    return hip_api.hipMemAddressReserve(ptr, size, 0, NULL, 0);
}

/* Up to 7.2, HIP forgets whatever another thread is given at freed addresses, even after
 * hipMemAddressFree has returned. So the addresses stay reserved, and only the CPU's mapping goes,
 * by which 7.2 keeps the memory. */
static int vmm_unreserve(void *ptr, size_t size)
{
    if (kit_has(CAP_DOUBLE) || hip_from(7, 3))
        return hip_api.hipMemAddressFree(ptr, size);
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(ptr, size, PROT_NONE, flags, -1, 0) == MAP_FAILED ? HIP_UNKNOWN : HIP_OK;
}

static int vmm_map(void *ptr, size_t size, enum memory_kind kind)
{
    const struct hip_chunk_properties properties = {.type = HIP_ALLOCATION_PINNED,
                                                    .handle_type =
                                                        kind == MEMORY_VMM ? HIP_HANDLE_TYPE_FD : 0,
                                                    .location = here()};
    void *chunk = NULL;
    int code = hip_api.hipMemCreate(&chunk, size, &properties, 0);
    if (code)
        return code;
    code = hip_api.hipMemMap(ptr, size, 0, chunk, 0);
    expect_zero(hip_api.hipMemRelease(chunk));
    if (code)
        return code;

    /* Early 7.x may take only a range that starts at the first chunk of the reservation. */
    const struct hip_access access = {here(), HIP_ACCESS_READ_WRITE};
    void *first = ptr;
    size_t first_size = 0;
    while ((code = hip_api.hipMemSetAccess(first, (size_t)((char *)ptr - (char *)first) + size,
                                           &access, 1)))
        if (hip_api.hipMemGetAddressRange(&first, &first_size, (char *)first - 1) != HIP_OK)
            break;
    return code;
}

static int vmm_unmap(void *ptr, size_t size)
{
    return hip_api.hipMemUnmap(ptr, size);
}

static int export_shareable(void *ptr, enum memory_kind kind, int *fd, void *fabric_handle,
                            void *pointer_data)
{
    (void)kind;
    (void)fabric_handle;
    (void)pointer_data;
    void *chunk = NULL;
    expect_zero(hip_api.hipMemRetainAllocationHandle(&chunk, ptr));
    int code = hip_api.hipMemExportToShareableHandle(fd, chunk, HIP_HANDLE_TYPE_FD, 0);
    /* Earlier releases took no reference for the retain. */
    return code || !hip_from(7, 3) ? code : hip_api.hipMemRelease(chunk);
}

static uintptr_t current(void)
{
    return (uintptr_t)current_device() + 1;
}

static int reset(void)
{
    return hip_api.hipDeviceReset();
}

static int stream_create(void **stream)
{
    return hip_api.hipStreamCreateWithFlags(stream, HIP_STREAM_NON_BLOCKING);
}

static int stream_destroy(void *stream)
{
    return hip_api.hipStreamDestroy(stream);
}

static int stream_sync(void *stream)
{
    return hip_api.hipStreamSynchronize(stream);
}

static bool stream_busy(void *stream)
{
    return hip_api.hipStreamQuery(stream) == HIP_NOT_READY;
}

static int copy_async(void *dst, const void *src, size_t size, void *stream)
{
    return hip_api.hipMemcpyAsync(dst, src, size, HIP_COPY_DEFAULT, stream);
}

static void linger(void *stream, int status, void *ms)
{
    (void)stream;
    (void)status;
    sleep_ms((unsigned)(uintptr_t)ms);
}

static int launch_spin(void *stream, unsigned ms)
{
    return hip_api.hipStreamAddCallback(stream, linger, (void *)(uintptr_t)ms, 0);
}

static int launch_wait(void *stream, void *flag)
{
    return hip_api.hipStreamWaitValue32(stream, flag, 1, HIP_WAIT_AT_LEAST, UINT32_MAX);
}

static int launch_set(void *stream, void *flag)
{
    return hip_api.hipStreamWriteValue32(stream, flag, 1, 0);
}

static int capture_begin(void *stream)
{
    return hip_api.hipStreamBeginCapture(stream, HIP_CAPTURE_MODE_GLOBAL);
}

static int capture_end(void *stream)
{
    void *graph = NULL;
    int code = hip_api.hipStreamEndCapture(stream, &graph);
    return code ? code : hip_api.hipGraphDestroy(graph);
}

const struct kit kit_hip = {
    .name = "hip",
    .backend = IPCCACHE_BACKEND_HIP,
    .visible_devices = "HIP_VISIBLE_DEVICES",
    .open_call = "hipIpcOpenMemHandle",
    .close_call = "hipIpcCloseMemHandle",
    .open_failure = HIP_INVALID_VALUE,
    .start = start,
    .probe = probe,
    .alloc = alloc,
    .free = release,
    .vmm_reserve = vmm_reserve,
    .vmm_unreserve = vmm_unreserve,
    .vmm_map = vmm_map,
    .vmm_unmap = vmm_unmap,
    .export_shareable = export_shareable,
    .current = current,
    .reset = reset,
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
