/* HIP, in a test of the HSA kit. */
#ifndef ROCM_HSA_BESIDE_HIP_H
#define ROCM_HSA_BESIDE_HIP_H

#include "harness/share.h"
#include "kits/hip.h"

/* Loads and starts it, once in a process. */
const struct backend_tools *hip_start(void);
/* HIP's own function, never the preload library's. */
void *hip_function(const char *name);
#define HIP_CALL(name) ((__typeof__(hip_api.name))hip_function(#name))
/* Whether HIP has an allocation or a mapping that starts there. */
bool hip_knows(void *ptr);

/* For a struct shared, in a peer or here: hipMalloc of its size, with its seed; and hipFree. */
void hip_alloc(void *arg);
void hip_free(void *shared);
/* Likewise, and shared: memory from HIP, and memory from ROCr. */
void hip_share(void *shared);
void share_on_device_1(void *arg);

#endif
