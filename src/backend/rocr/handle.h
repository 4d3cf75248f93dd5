/* What the words of a handle mean in each of ROCr's two IPC modes. */
#ifndef IPCCACHE_BACKEND_ROCR_HANDLE_H
#define IPCCACHE_BACKEND_ROCR_HANDLE_H

#include "backend/rocr/abi.h"

#include <stdbool.h>

enum rocr_mode {
    ROCR_MODE_UNKNOWN,
    ROCR_MODE_LEGACY, /* the handle is a random name, which the kernel looks up */
    ROCR_MODE_DMABUF, /* the handle is a pid and an address, which that process is asked for */
};

enum {
    ROCR_WORD_ADDRESS = 0, /* and the next; these five are of dma-buf mode */
    ROCR_WORD_PID = 2,
    ROCR_WORD_IS_HOST = 3,
    ROCR_WORD_ZERO = 5,
    ROCR_WORD_TOKEN = 7,
    ROCR_WORD_PAGES = 6, /* zero in dma-buf mode, apart from the fragment bits */
};
#define ROCR_FRAGMENT_FLAG UINT32_C(0x80000000)
#define ROCR_FRAGMENT_BITS (ROCR_FRAGMENT_FLAG | 0x1ff)

/* Gives a fragment's offset in its block, and has the words name the block's start instead. */
static inline size_t rocr_take_fragment_offset(uint32_t words[ROCR_HANDLE_WORDS])
{
    uint32_t *word = &words[ROCR_WORD_PAGES];
    uint32_t pages =
        *word & ROCR_FRAGMENT_FLAG ? *word & ROCR_FRAGMENT_BITS & ~ROCR_FRAGMENT_FLAG : 0;
    *word -= pages;
    return (size_t)pages * 4096;
}

/* `pid` is the maker's if that is known from elsewhere, else 0. */
static inline enum rocr_mode rocr_mode_of(const uint32_t words[ROCR_HANDLE_WORDS], int32_t pid)
{
    uint32_t pages = words[ROCR_WORD_PAGES];
    if (pages & ROCR_FRAGMENT_FLAG)
        pages &= ~ROCR_FRAGMENT_BITS;
    int32_t named = (int32_t)words[ROCR_WORD_PID];
    bool names_a_process = named > 0 && (pid ? named == pid : pages == 0) &&
                           words[ROCR_WORD_IS_HOST] <= 1 && words[ROCR_WORD_ZERO] == 0;
    if (names_a_process)
        return ROCR_MODE_DMABUF;
    return pages ? ROCR_MODE_LEGACY : ROCR_MODE_UNKNOWN;
}

#endif
