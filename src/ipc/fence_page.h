/* The page of shared memory behind a fence: a released format. See docs/formats.md.
 *
 * Streams write and wait for `counter`. A break latches its value in `final`, and only then sets
 * FENCE_RELEASE in it, which ends the wait of any stream. Nothing here takes a lock. */
#ifndef IPCCACHE_IPC_FENCE_PAGE_H
#define IPCCACHE_IPC_FENCE_PAGE_H

#include "base/compiler.h"

#include <ipccache.h>
#include <stdatomic.h>
#include <stdbool.h>

#define FENCE_MAGIC UINT64_C(0x65636e6566435049) /* "IPCfence" */
#define FENCE_RELEASE (IPCCACHE_FENCE_MAX + 1)

/* In `final`, above the value. Until one of them is set, `final` is 0 or FENCE_BREAKING. */
#define FENCE_CLOSED (UINT64_C(1) << 62)
#define FENCE_DIED (UINT64_C(1) << 63)
#define FENCE_BREAKING UINT64_C(1)

enum {
    FENCE_PAGE_SIZE = 4096
};

struct fence_page {
    uint64_t magic;
    _Atomic uint64_t final;
    _Atomic uint64_t closed; /* 1 once the signaller has closed it */
    uint64_t reserved[5];
    _Atomic uint64_t counter;
    uint64_t rest_of_its_cache_line[7];
    _Atomic uint64_t promised; /* the last value signalled, or queued to be */
};

/* Breaks it, unless it is broken already. Gives `final`. */
uint64_t fence_page_break(struct fence_page *page);
/* For a broken one: releases the streams again. False if a queued signal may yet undo that. */
bool fence_page_release(struct fence_page *page);

/* Gives the value, with FENCE_CLOSED or FENCE_DIED if it is final. */
ALWAYS_INLINE uint64_t fence_page_read(struct fence_page *page)
{
    uint64_t counter = page->counter;
    uint64_t final = page->final;
    if (LIKELY(final == 0))
        return counter & IPCCACHE_FENCE_MAX;
    return final > IPCCACHE_FENCE_MAX ? final : fence_page_break(page);
}

static inline uint64_t fence_value(uint64_t state)
{
    return state & IPCCACHE_FENCE_MAX;
}

static inline bool fence_is_broken(uint64_t state)
{
    return state > IPCCACHE_FENCE_MAX;
}

/* Whether every signal that was queued has taken place. */
static inline bool fence_page_is_drained(const struct fence_page *page)
{
    return fence_value(page->counter) >= page->promised;
}

#endif
