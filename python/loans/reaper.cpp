#include "loans/reaper.hpp"

#include "loans/common.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace loans
{
namespace
{

/* The pause doubles while nothing new comes, as when weights are lent for hours. */
constexpr std::chrono::milliseconds SHORTEST_PAUSE{10}, LONGEST_PAUSE{80};

struct Reaper {
    std::atomic<bool> news{false};
    std::mutex mutex;
    std::condition_variable woken;
    std::chrono::milliseconds pause = SHORTEST_PAUSE;
};

} // namespace

void reaper_wake()
{
    auto &reaper = per_process<Reaper>();
    if (reaper.news.exchange(true))
        return;
    std::lock_guard lock(reaper.mutex);
    reaper.woken.notify_one();
}

void reaper_pause(bool busy)
{
    auto &reaper = per_process<Reaper>();
    if (!busy) {
        std::unique_lock lock(reaper.mutex);
        reaper.woken.wait(lock, [&] { return reaper.news.load(); });
    }
    reaper.pause = reaper.news ? SHORTEST_PAUSE : std::min(2 * reaper.pause, LONGEST_PAUSE);
    std::this_thread::sleep_for(reaper.pause);
    reaper.news = false;
}

} // namespace loans
