/* What the words of hip_handle.rocr mean in each of ROCr's two IPC modes. */
#ifndef IPCCACHE_BACKEND_HIP_HANDLE_H
#define IPCCACHE_BACKEND_HIP_HANDLE_H

#include "backend/hip/abi.h"

#include <stdbool.h>

enum hip_mode {
    HIP_MODE_UNKNOWN,
    HIP_MODE_LEGACY, /* the handle is a random name, which the kernel looks up */
    HIP_MODE_DMABUF, /* the handle is a pid and an address, which that process is asked for */
};

enum {
    HIP_WORD_ADDRESS = 0, /* and the next; these five are of dma-buf mode */
    HIP_WORD_PID = 2,
    HIP_WORD_IS_HOST = 3,
    HIP_WORD_ZERO = 5,
    HIP_WORD_TOKEN = 7,
    HIP_WORD_PAGES = 6, /* zero in dma-buf mode, apart from the fragment bits */
};
#define HIP_FRAGMENT_FLAG UINT32_C(0x80000000)
#define HIP_FRAGMENT_BITS (HIP_FRAGMENT_FLAG | 0x1ff)

static inline enum hip_mode hip_mode_of(const struct hip_handle *handle)
{
    uint32_t pages = handle->rocr[HIP_WORD_PAGES];
    if (pages & HIP_FRAGMENT_FLAG)
        pages &= ~HIP_FRAGMENT_BITS;
    bool names_a_process = handle->rocr[HIP_WORD_PID] == (uint32_t)handle->pid && handle->pid > 0 &&
                           handle->rocr[HIP_WORD_IS_HOST] <= 1 && handle->rocr[HIP_WORD_ZERO] == 0;
    if (names_a_process)
        return HIP_MODE_DMABUF;
    return pages ? HIP_MODE_LEGACY : HIP_MODE_UNKNOWN;
}

#endif
