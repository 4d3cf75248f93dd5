/* Points in this process's streams, and in those of others. */
#ifndef LOANS_FENCES_HPP
#define LOANS_FENCES_HPP

#include "loans/common.hpp"

namespace loans
{

struct FenceCloser {
    void operator()(ipccache_fence_t *fence) const
    {
        (void)ipccache_fence_close(fence);
    }
};
using FencePtr = std::unique_ptr<ipccache_fence_t, FenceCloser>;

enum class Progress {
    PENDING,
    REACHED,
    BROKEN /* short of the value */
};
Progress progress_of(const ipccache_fence_t *fence, uint64_t value);

/* A fence of this process's. It is never closed, so it breaks only when the process ends. */
struct OwnFence {
    ipccache_fence_t *handle = nullptr;
    ipccache_desc_t descriptor = {};
};

struct Mark {
    const OwnFence *fence;
    uint64_t value;
};

/* Has the stream signal a fence after its work so far. */
Mark mark_stream(Stream stream);
/* Whether any stream has yet to pass a mark. */
bool marks_pending();
/* A fence that nothing signals: it only shows that this process lives. */
const OwnFence &life_fence();

} // namespace loans

#endif
