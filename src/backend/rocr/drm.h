/* Undoing the leak of ROCm 7.2's dma-buf mode.
 *
 * To keep a token in a buffer's metadata, ROCr imports it into libdrm: when it makes a handle, and
 * when it opens one. It never lets go, so the memory stays for as long as either process lives.
 * libdrm has one object for a buffer, so we import it too, and drop the reference that ROCr adds.
 */
#ifndef IPCCACHE_BACKEND_ROCR_DRM_H
#define IPCCACHE_BACKEND_ROCR_DRM_H

#include <stdbool.h>
#include <stdint.h>

/* With no lock held: finds libdrm among the dependencies of that handle of ROCr. */
void rocr_drm_bind(void *rocr);
/* False also if the kernel driver cannot be asked. */
bool rocr_kfd_tells_free_memory(void);

/* These are called with the lock of dmabuf.c, around one call into ROCr. */
struct rocr_drm_buffer {
    void *object;
    int references; /* before ROCr's call */
    uint32_t token; /* 0 if it has none */
};

/* False if libdrm or the buffer's GPU cannot be reached. */
bool rocr_drm_begin(struct rocr_drm_buffer *buffer, int dmabuf);
bool rocr_drm_set_token(struct rocr_drm_buffer *buffer);
/* With `undo`, also drops the reference that ROCr has taken, if any. */
void rocr_drm_end(const struct rocr_drm_buffer *buffer, bool undo);

#endif
