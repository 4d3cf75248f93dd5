/* What a program does with HIP directly. */
#include "tools/backend/tools.h"

#include "backend/hip/abi.h"
#include "backend/symbols.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define USED(X) HIP_FUNCTIONS(X) HIP_TOOL_FUNCTIONS(X)

static struct hip_tools_api {
    USED(HIP_FUNCTION_POINTER)
} hip;
static int version;

/* The one that the program has, if any; else the newest, wherever ROCm's installer left it. */
static void *hip_load(void)
{
    static const char *const names[] = {HIP_SONAMES, "/opt/rocm/lib/libamdhip64.so"};
    static const int ways[] = {RTLD_NOLOAD, 0};
    void *library = NULL;
    for (size_t way = 0; way < sizeof(ways) / sizeof(*ways); way++)
        for (size_t i = 0; !library && i < sizeof(names) / sizeof(*names); i++)
            library = dlopen(names[i], RTLD_LAZY | ways[way]);
    return library;
}

static int hip_start(char *why, size_t why_size)
{
    void *library = hip_load();
    if (!library) {
        snprintf(why, why_size, "libamdhip64.so.5, .6 or .7 cannot be loaded");
        return 0;
    }
#define SYMBOL(name, parameters) {#name, offsetof(struct hip_tools_api, name), false},
    static const struct loader_symbol symbols[] = {USED(SYMBOL)};
    const char *missing =
        symbols_bind(dlsym, library, symbols, sizeof(symbols) / sizeof(*symbols), &hip);
    if (missing) {
        snprintf(why, why_size, "libamdhip64 has no %s", missing);
        return 0;
    }

    int count = 0;
    (void)hip.hipRuntimeGetVersion(&version);
    int code = hip.hipGetDeviceCount(&count);
    int major = version / HIP_RELEASE(1, 0);
    int minor = version % HIP_RELEASE(1, 0) / HIP_RELEASE(0, 1);
    if (code != HIP_OK) {
        snprintf(why, why_size, "HIP %d.%d finds no device (error %d)", major, minor, code);
        return 0;
    }
    snprintf(why, why_size, "HIP %d.%d", major, minor);
    return count;
}

static int hip_device_name(int device, char *name, size_t name_size)
{
    return hip.hipDeviceGetName(name, (int)name_size, device);
}

static int hip_set_device(int device)
{
    return hip.hipSetDevice(device);
}

static int hip_alloc(void **ptr, size_t size)
{
    return hip.hipMalloc(ptr, size);
}

static int hip_free(void *ptr)
{
    return hip.hipFree(ptr);
}

/* On a stream of its own, so that it neither waits for other work nor disturbs a capture. */
static int hip_copy(void *dst, const void *src, size_t size)
{
    int mode = HIP_CAPTURE_MODE_RELAXED;
    void *stream = NULL;
    int code = hip.hipStreamCreateWithFlags(&stream, HIP_STREAM_NON_BLOCKING);
    if (code != HIP_OK)
        return code;
    (void)hip.hipThreadExchangeStreamCaptureMode(&mode);
    code = hip.hipMemcpyAsync(dst, src, size, HIP_COPY_DEFAULT, stream);
    if (code == HIP_OK)
        code = hip.hipStreamSynchronize(stream);
    (void)hip.hipThreadExchangeStreamCaptureMode(&mode);
    (void)hip.hipStreamDestroy(stream);
    return code;
}

static int hip_memory_free(size_t *free_bytes, size_t *total_bytes)
{
    return hip.hipMemGetInfo(free_bytes, total_bytes);
}

static int hip_get(void *bytes, void *ptr)
{
    struct hip_handle handle;
    memcpy(&handle, bytes, sizeof(handle)); /* What HIP does not write stays as it was. */
    int code = hip.hipIpcGetMemHandle(&handle, ptr);
    memcpy(bytes, &handle, sizeof(handle));
    return code;
}

static int hip_open(void **ptr, const void *bytes)
{
    struct hip_handle handle;
    memcpy(&handle, bytes, sizeof(handle));
    return hip.hipIpcOpenMemHandle(ptr, handle, HIP_OPEN_FLAGS(version));
}

static int hip_close(void *ptr)
{
    return hip.hipIpcCloseMemHandle(ptr);
}

const struct backend_tools backend_tools_hip = {
    .start = hip_start,
    .device_name = hip_device_name,
    .set_device = hip_set_device,
    .alloc = hip_alloc,
    .free = hip_free,
    .copy = hip_copy,
    .memory_free = hip_memory_free,
    .get = hip_get,
    .open = hip_open,
    .close = hip_close,
};
