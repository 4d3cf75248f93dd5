#include "loans/fences.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

namespace loans
{
namespace
{

/* A fence's values must rise, so it serves one stream for as long as a signal is pending. After
 * that any stream may have it, and there are only as many as streams have been busy at once. */
struct Timeline {
    OwnFence fence;
    std::mutex signalling; /* held in the driver, so that signals are queued in order */
    std::atomic<uint64_t> last{0};
    std::atomic<unsigned> users{0};
    Stream stream = {};
    pthread_t thread = {}; /* for a per-thread default stream */
};

struct Timelines {
    std::mutex mutex;
    std::deque<Timeline> all;
    OwnFence life;
};

constexpr uintptr_t PER_THREAD_STREAM = 2;

OwnFence fence_create()
{
    OwnFence fence;
    check(ipccache_fence_create(&fence.handle, &fence.descriptor));
    return fence;
}

/* Counts the caller as a user. */
Timeline &timeline_for(Stream stream)
{
    pthread_t thread =
        reinterpret_cast<uintptr_t>(stream.handle) == PER_THREAD_STREAM ? pthread_self() : 0;
    auto &timelines = per_process<Timelines>();
    std::lock_guard lock(timelines.mutex);
    Timeline *chosen = nullptr;
    for (Timeline &each : timelines.all) {
        if (each.stream == stream && each.thread == thread) {
            chosen = &each;
            break;
        }
        if (!chosen && each.users == 0 &&
            progress_of(each.fence.handle, each.last) == Progress::REACHED)
            chosen = &each;
    }
    if (!chosen) {
        OwnFence fence = fence_create();
        chosen = &timelines.all.emplace_back();
        chosen->fence = fence;
    }
    chosen->stream = stream;
    chosen->thread = thread;
    chosen->users++;
    return *chosen;
}

} // namespace

Progress progress_of(const ipccache_fence_t *fence, uint64_t value)
{
    uint64_t now = 0;
    int broken = 0;
    check(ipccache_fence_query(fence, &now, &broken));
    return now >= value ? Progress::REACHED : broken ? Progress::BROKEN : Progress::PENDING;
}

Mark mark_stream(Stream stream)
{
    Timeline &timeline = timeline_for(stream);
    std::lock_guard lock(timeline.signalling);
    uint64_t value = timeline.last + 1;
    ipccache_status_t status =
        ipccache_fence_signal(timeline.fence.handle, value, stream.device, stream.handle);
    if (status == IPCCACHE_SUCCESS)
        timeline.last = value;
    timeline.users--;
    check(status);
    return {&timeline.fence, value};
}

bool marks_pending()
{
    auto &timelines = per_process<Timelines>();
    std::lock_guard lock(timelines.mutex);
    return std::any_of(timelines.all.begin(), timelines.all.end(), [](const Timeline &each) {
        return progress_of(each.fence.handle, each.last) == Progress::PENDING;
    });
}

const OwnFence &life_fence()
{
    auto &timelines = per_process<Timelines>();
    std::lock_guard lock(timelines.mutex);
    if (!timelines.life.handle)
        timelines.life = fence_create();
    return timelines.life;
}

} // namespace loans
