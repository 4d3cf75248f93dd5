#include "loans/inherit.hpp"

#include <cstring>
#include <list>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

namespace loans
{
namespace
{

/* Whole pages. */
struct Range {
    char *start;
    size_t size;
    void *copy; /* during a fork */
};

struct Ranges {
    std::mutex mutex; /* held across a fork */
    std::list<Range> all;
};

/* The child has a new Ranges, and needs the parent's. */
Ranges *forking;

/* The parent copies, since it may return the loan as soon as the fork has. */
void before_fork()
{
    auto &ranges = per_process<Ranges>();
    ranges.mutex.lock();
    forking = &ranges;
    for (Range &range : ranges.all) {
        range.copy = mmap(nullptr, range.size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (range.copy != MAP_FAILED)
            std::memcpy(range.copy, range.start, range.size);
    }
}

void after_fork_in_parent()
{
    for (const Range &range : forking->all)
        if (range.copy != MAP_FAILED)
            (void)munmap(range.copy, range.size);
    forking->mutex.unlock();
}

void after_fork_in_child()
{
    for (const Range &range : forking->all)
        if (range.copy != MAP_FAILED)
            (void)mremap(range.copy, range.size, range.size, MREMAP_MAYMOVE | MREMAP_FIXED,
                         range.start);
}

} // namespace

Keep inherit_range(void *address, size_t size)
{
    auto &ranges = per_process<Ranges>();
    static std::atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!registered.test_and_set())
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    auto page = static_cast<size_t>(getpagesize());
    size_t before = reinterpret_cast<uintptr_t>(address) % page;
    Range range = {static_cast<char *>(address) - before, (before + size + page - 1) / page * page,
                   nullptr};
    std::unique_lock lock(ranges.mutex);
    auto entry = ranges.all.insert(ranges.all.end(), range);
    lock.unlock();
    return {nullptr, [&ranges, entry](void *) {
                std::lock_guard erasing(ranges.mutex);
                ranges.all.erase(entry);
            }};
}

} // namespace loans
