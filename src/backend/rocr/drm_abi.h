/* The part of libdrm_amdgpu's and KFD's binary interface that drm.c uses. */
#ifndef IPCCACHE_BACKEND_ROCR_DRM_ABI_H
#define IPCCACHE_BACKEND_ROCR_DRM_ABI_H

#include <stdint.h>
#include <sys/ioctl.h>

enum {
    DRM_HANDLE_DMABUF = 2,
    KFD_MINOR_WITH_FREE_MEMORY = 9
};

struct drm_import {
    void *object;
    uint64_t size;
};

struct drm_metadata {
    uint64_t flags, tiling;
    uint32_t size;
    uint32_t words[64];
};

struct drm_buffer_info {
    uint64_t size, alignment;
    uint32_t heap;
    uint64_t flags;
    struct drm_metadata metadata;
};

#define DRM_FUNCTIONS(X)                                                                           \
    X(amdgpu_device_initialize, (int, uint32_t *, uint32_t *, void **))                            \
    X(amdgpu_bo_import, (void *, int, uint32_t, struct drm_import *))                              \
    X(amdgpu_bo_query_info, (void *, struct drm_buffer_info *))                                    \
    X(amdgpu_bo_set_metadata, (void *, struct drm_metadata *))                                     \
    X(amdgpu_bo_free, (void *))

struct kfd_version {
    uint32_t major, minor;
};

struct kfd_dmabuf_info {
    uint64_t size, metadata;
    uint32_t metadata_size, gpu_id, flags, dmabuf;
};

#define KFD_GET_VERSION _IOR('K', 0x01, struct kfd_version)
#define KFD_GET_DMABUF_INFO _IOWR('K', 0x1c, struct kfd_dmabuf_info)

#endif
