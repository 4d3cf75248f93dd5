#include "loans/inherit.hpp"

#include <list>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

namespace loans
{
namespace
{

struct Ranges {
    std::mutex mutex; /* held across a fork */
    std::list<std::pair<uintptr_t, size_t>> all;
};

void ranges_advise(const Ranges &ranges, int advice)
{
    auto page = static_cast<uintptr_t>(getpagesize());
    for (const auto &[address, size] : ranges.all)
        (void)madvise(reinterpret_cast<void *>(address - address % page), size + address % page,
                      advice);
}

void before_fork()
{
    auto &ranges = per_process<Ranges>();
    ranges.mutex.lock();
    ranges_advise(ranges, MADV_DOFORK);
}

void after_fork_in_parent()
{
    auto &ranges = per_process<Ranges>();
    ranges_advise(ranges, MADV_DONTFORK);
    ranges.mutex.unlock();
}

} // namespace

Keep inherit_range(void *address, size_t size)
{
    auto &ranges = per_process<Ranges>();
    static std::atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!registered.test_and_set())
        pthread_atfork(before_fork, after_fork_in_parent, nullptr);
    std::unique_lock lock(ranges.mutex);
    auto entry = ranges.all.emplace(ranges.all.end(), reinterpret_cast<uintptr_t>(address), size);
    lock.unlock();
    return {nullptr, [&ranges, entry](void *) {
                std::lock_guard erasing(ranges.mutex);
                ranges.all.erase(entry);
            }};
}

} // namespace loans
