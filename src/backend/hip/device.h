/* HIP's devices: their identities, their resets, and the paths between them. */
#ifndef IPCCACHE_BACKEND_HIP_DEVICE_H
#define IPCCACHE_BACKEND_HIP_DEVICE_H

#include "backend/backend.h"

int hip_device_count(void);
ipccache_status_t hip_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE]);
uint64_t hip_current(void);
ipccache_status_t hip_get_context(int device, struct backend_context *ctx);
ipccache_status_t hip_peer_devices(int device, int peer, bool enable);

/* The rest are called inside a scope. */

/* This process's ordinal for it; -1 if uuid is NULL or no visible device's. */
int hip_device_find(const unsigned char *uuid);
/* After a refusal: ACCESS if the owner's device explains it, else SUCCESS. */
ipccache_status_t hip_device_blame(const struct backend_request *request, int code);
/* The end of a list of causes, if the owner's device is hidden. Its memory may open even so. */
struct hip_hint {
    ipccache_status_t likeliest; /* if no other mapping is in the way of a live owner's memory */
    char text[128];
} hip_device_hint(const struct backend_request *request);
/* The library's own non-blocking stream on the current device. */
ipccache_status_t hip_device_stream(void **stream);

#endif
