/* The helper context, from which a background close holds up no launch. */
#ifndef IPCCACHE_BACKEND_CUDA_HELPER_H
#define IPCCACHE_BACKEND_CUDA_HELPER_H

#include "backend/cuda/driver.h"

enum {
    CUDA_HELPER_BYTES = 259 << 20 /* on an H100; twice that while it is being made */
};

enum backend_helper cuda_helper_create(const struct backend_context *ctx);
void cuda_helper_destroy(int device);
/* In the device's closing thread. NULL, with a warning, if there is none. */
CUcontext cuda_helper(int device);

#endif
