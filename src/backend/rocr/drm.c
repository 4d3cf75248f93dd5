/* What is asked of libdrm and the kernel, past ROCr. */
#include "backend/rocr/drm.h"

#include "backend/loader.h"
#include "backend/rocr/drm_abi.h"
#include "backend/rocr/rocr.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology/nodes/%u/%s"

static struct drm {
    DRM_FUNCTIONS(ROCR_FUNCTION_POINTER)
    unsigned count;
    struct {
        uint32_t gpu_id;
        void *device; /* ROCr's own, as libdrm has one for each GPU */
    } gpus[BACKEND_MAX_DEVICES];
} drm;

static atomic_bool has_functions;

void rocr_drm_bind(void *rocr)
{
#define REQUIRED(name, parameters) {#name, offsetof(struct drm, name), false},
    static const struct loader_symbol symbols[] = {DRM_FUNCTIONS(REQUIRED)};
    if (!has_functions &&
        !symbols_bind(dlsym, rocr, symbols, sizeof(symbols) / sizeof(*symbols), &drm))
        has_functions = true;
}

static bool kfd_ask(unsigned long request, void *arguments)
{
    int kfd = FD_NEW(open("/dev/kfd", O_RDWR | O_CLOEXEC));
    bool answered = kfd >= 0 && ioctl(kfd, request, arguments) == 0;
    fd_close(kfd);
    return answered;
}

bool rocr_kfd_tells_free_memory(void)
{
    struct kfd_version version = {0};
    return kfd_ask(KFD_GET_VERSION, &version) && version.minor >= KFD_MINOR_WITH_FREE_MEMORY;
}

/* KFD's number for the GPU that holds the buffer, or 0. */
static uint32_t gpu_of(int dmabuf)
{
    struct kfd_dmabuf_info info = {.dmabuf = (uint32_t)dmabuf};
    return kfd_ask(KFD_GET_DMABUF_INFO, &info) ? info.gpu_id : 0;
}

/* The number after `key` in a file of KFD's topology. Gives -1 and errno on failure. */
static long kfd_node_value(unsigned node, const char *file, const char *key)
{
    static char text[4096]; /* like the table of devices, used by one thread at a time */
    snprintf(text, sizeof(text), TOPOLOGY, node, file);
    int fd = FD_NEW(open(text, O_RDONLY | O_CLOEXEC));
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    fd_close(fd);
    if (size < 0)
        return -1;
    text[size] = '\0';
    const char *found = strstr(text, key);
    return found ? strtol(found + strlen(key), NULL, 10) : 0;
}

static void *drm_open_device(uint32_t gpu_id)
{
    /* A node that a cgroup denies to this process cannot be read. */
    unsigned node = 0;
    for (long id; (id = kfd_node_value(node, "gpu_id", "")) != gpu_id; node++)
        if (id < 0 && errno != EPERM)
            return NULL;
    char path[64];
    snprintf(path, sizeof(path), "/dev/dri/renderD%ld",
             kfd_node_value(node, "properties", "drm_render_minor "));
    int fd = FD_NEW(open(path, O_RDWR | O_CLOEXEC));
    uint32_t major;
    uint32_t minor;
    void *device = NULL;
    if (fd >= 0 && drm.amdgpu_device_initialize(fd, &major, &minor, &device) != 0)
        device = NULL;
    fd_close(fd);
    return device;
}

static void *drm_device_of(int dmabuf)
{
    uint32_t gpu_id = gpu_of(dmabuf);
    for (unsigned i = 0; i < drm.count; i++)
        if (drm.gpus[i].gpu_id == gpu_id)
            return drm.gpus[i].device;
    void *device = gpu_id && drm.count < BACKEND_MAX_DEVICES ? drm_open_device(gpu_id) : NULL;
    if (device) {
        drm.gpus[drm.count].gpu_id = gpu_id;
        drm.gpus[drm.count++].device = device;
    }
    return device;
}

/* No call gives the count, but it has been the object's first field in every libdrm. */
static int drm_references(const void *object)
{
    return atomic_load((const atomic_int *)object);
}

bool rocr_drm_begin(struct rocr_drm_buffer *buffer, int dmabuf)
{
    void *device = has_functions ? drm_device_of(dmabuf) : NULL;
    struct drm_import import;
    if (!device || drm.amdgpu_bo_import(device, DRM_HANDLE_DMABUF, (uint32_t)dmabuf, &import) != 0)
        return false;
    struct drm_buffer_info info = {0};
    if (drm.amdgpu_bo_query_info(import.object, &info) != 0) {
        (void)drm.amdgpu_bo_free(import.object);
        return false;
    }
    *buffer = (struct rocr_drm_buffer){import.object, drm_references(import.object),
                                       info.metadata.size ? info.metadata.words[0] : 0};
    return true;
}

bool rocr_drm_set_token(struct rocr_drm_buffer *buffer)
{
    struct drm_metadata metadata = {.size = sizeof(buffer->token)};
    while (buffer->token == 0)
        process_random(&buffer->token, sizeof(buffer->token));
    metadata.words[0] = buffer->token;
    return drm.amdgpu_bo_set_metadata(buffer->object, &metadata) == 0;
}

void rocr_drm_end(const struct rocr_drm_buffer *buffer, bool undo)
{
    if (undo && drm_references(buffer->object) > buffer->references)
        (void)drm.amdgpu_bo_free(buffer->object);
    (void)drm.amdgpu_bo_free(buffer->object);
}
