#include "loans/returns.hpp"

#include "loans/reaper.hpp"

#include <algorithm>
#include <deque>

namespace loans
{
namespace
{

struct Returns {
    std::mutex mutex;
    std::deque<Return> fresh; /* since the last sweep, oldest first */
    std::vector<std::weak_ptr<Watch>> watches;
    std::vector<Notice> notices;
    std::mutex sweeping; /* taken first, and held in the driver */
    std::deque<Return> lasting;
};

/* Ends the watch, with a notice if the owner has died and that matters. */
void watch_end(Watch &watch)
{
    Progress progress = progress_of(watch);
    auto &returns = per_process<Returns>();
    std::lock_guard lock(returns.mutex);
    Keep callback = std::move(watch.callback);
    bool broken = progress == Progress::BROKEN;
    if (watch.ended.exchange(true) ||
        !(callback ? broken || watch.link->dead() : broken && !watch.reported))
        return;
    returns.notices.push_back({callback, progress == Progress::REACHED});
    reaper_wake();
}

bool return_is_due(const Return &pending)
{
    auto reached = [](const Mark &mark) {
        return progress_of(mark.fence->handle, mark.value) == Progress::REACHED;
    };
    return pending.unmarked.empty() &&
           std::all_of(pending.marks.begin(), pending.marks.end(), reached);
}

/* The refs go with the argument. */
void return_finish(Return pending)
{
    /* The owner may have seen the mark itself, and given the slot to another loan. */
    if (pending.slot)
        (void)pending.slot->state.compare_exchange_strong(
            pending.state, slot_state(serial_of(pending.state), Phase::RETURNED));
    if (pending.watch)
        watch_end(*pending.watch);
}

void watches_sweep(Returns &returns)
{
    std::vector<std::shared_ptr<Watch>> alive;
    {
        std::lock_guard lock(returns.mutex);
        auto over = [&](const std::weak_ptr<Watch> &weak) {
            std::shared_ptr<Watch> watch = weak.lock();
            return !watch || alive.emplace_back(std::move(watch))->ended;
        };
        auto &all = returns.watches;
        all.erase(std::remove_if(all.begin(), all.end(), over), all.end());
    }
    for (const auto &watch : alive)
        if (watch->link->dead())
            watch_end(*watch);
}

} // namespace

Progress progress_of(const Watch &watch)
{
    Progress all = Progress::REACHED;
    for (const auto &ready : watch.ready) {
        Progress one = progress_of(ready.fence, ready.value);
        if (one != Progress::REACHED && all != Progress::BROKEN)
            all = one;
    }
    return all;
}

void watch_owner(const std::shared_ptr<Watch> &watch)
{
    auto &returns = per_process<Returns>();
    std::lock_guard lock(returns.mutex);
    returns.watches.push_back(watch);
    reaper_wake();
}

void return_mark(Return &pending, bool by_reaper)
{
    auto marked = [&](Stream stream) {
        try {
            pending.marks.push_back(mark_stream(stream));
            return true;
        } catch (const Error &error) {
            return by_reaper && error.status() != IPCCACHE_ERR_UNSUPPORTED &&
                   error.status() != IPCCACHE_ERR_NO_RESOURCES;
        }
    };
    auto &streams = pending.unmarked;
    streams.erase(std::remove_if(streams.begin(), streams.end(), marked), streams.end());
}

/* Also finishes the oldest that are due, so that a steady flow leaves little to the reaper. */
void return_queue(Return &&pending)
{
    if (return_is_due(pending))
        return return_finish(std::move(pending));
    auto &returns = per_process<Returns>();
    std::unique_lock lock(returns.mutex);
    returns.fresh.push_back(std::move(pending));
    while (!returns.fresh.empty() && return_is_due(returns.fresh.front())) {
        Return due = std::move(returns.fresh.front());
        returns.fresh.pop_front();
        lock.unlock();
        return_finish(std::move(due));
        lock.lock();
    }
    reaper_wake();
}

bool returns_sweep()
{
    auto &returns = per_process<Returns>();
    std::lock_guard sweeping(returns.sweeping);
    watches_sweep(returns);
    std::deque<Return> all = std::exchange(returns.lasting, {});
    {
        std::lock_guard lock(returns.mutex);
        std::move(returns.fresh.begin(), returns.fresh.end(), std::back_inserter(all));
        returns.fresh.clear();
    }
    for (Return &pending : all) {
        return_mark(pending, true);
        if (return_is_due(pending))
            return_finish(std::move(pending));
        else
            returns.lasting.push_back(std::move(pending));
    }
    return !returns.lasting.empty();
}

std::vector<Notice> notices_take()
{
    auto &returns = per_process<Returns>();
    std::lock_guard lock(returns.mutex);
    return std::exchange(returns.notices, {});
}

} // namespace loans
