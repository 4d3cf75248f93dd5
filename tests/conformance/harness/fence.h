/* The steps that tests of fences are made of. Each runs in `peer`, or with NULL in this process. */
#ifndef CONFORMANCE_FENCE_H
#define CONFORMANCE_FENCE_H

#include "harness/expect.h"
#include "harness/peer.h"

struct test_fence {
    struct peer *signaller;
    ipccache_fence_t *own; /* in the signaller */
    ipccache_desc_t desc;
};

struct test_fence fence_create(struct peer *signaller);
/* `stream` is the signaller's, or IPCCACHE_SYNC. */
void fence_signal(const struct test_fence *fence, uint64_t value, void *stream);
void fence_close(const struct test_fence *fence);
ipccache_fence_t *fence_open(const struct test_fence *fence); /* here */

uint64_t fence_value_of(const ipccache_fence_t *fence);
bool fence_broke(const ipccache_fence_t *fence);

#endif
