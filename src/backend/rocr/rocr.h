/* ROCr, the runtime under HIP. The HIP and HSA back ends each bind it, and share this folder. */
#ifndef IPCCACHE_BACKEND_ROCR_H
#define IPCCACHE_BACKEND_ROCR_H

#include "backend/backend.h"
#include "backend/rocr/abi.h"

#include <pthread.h>

#define ROCR_MODE_VARIABLE "HSA_ENABLE_IPC_MODE_LEGACY"

/* Fixed once its back end's probe has succeeded. */
struct rocr {
    ROCR_FUNCTIONS(ROCR_FUNCTION_POINTER)
    ROCR_DMABUF_FUNCTIONS(ROCR_FUNCTION_POINTER) /* may be NULL */
    bool has_modes;                              /* it can run in dma-buf mode */
    bool dmabuf_mode;  /* a guess from the environment, which ROCr read when it started */
    bool known;        /* its undocumented behaviour has been tested */
    bool plain_server; /* its socket expects no second connection from a client */
    bool leaks;        /* see drm.h */
};

/* Fills in the functions from a handle of ROCr, or of a library that depends on it. No lock may be
 * held, as loader.h says. */
ipccache_status_t rocr_bind(struct rocr *rocr, void *library);
/* The version of AMD's extensions; 0 if ROCr is too old to say. */
unsigned rocr_minor(const struct rocr *rocr);
/* Sets `dmabuf_mode` and `leaks`, once `has_modes` and `known` are set. */
void rocr_find_mode(struct rocr *rocr, bool dmabuf_by_default);
/* From ROCm 6.0: whether this process was forked after ROCr had started. */
bool rocr_is_forked(const struct rocr *rocr);
/* Starts nothing. */
bool rocr_is_running(const struct rocr *rocr);

/* What ROCr knows of ptr; the type is 0 if nothing. */
struct rocr_pointer_info rocr_info(const struct rocr *rocr, const void *ptr);
/* Has ROCr call `callback` from inside the free of its allocation at `base`. Gives ROCr's code. */
int rocr_watch(const struct rocr *rocr, void *base, rocr_free_callback callback, void *arg);

/* For the service thread, which must not hang behind another thread's call into the runtime. After
 * a moment it gives AGAIN, on which the holder asks again. */
ipccache_status_t rocr_lock_briefly(pthread_mutex_t *lock);
/* Sets the error when FD_NEW gave no fd for `what`: the vendor's code, and the errno. */
ipccache_status_t rocr_export_failed(const char *what, int code, int cause);

#endif
