#include "loans/staging.hpp"

#include "loans/reaper.hpp"

#include <list>
#include <mutex>

namespace loans
{
namespace
{

constexpr size_t SMALLEST_SLAB = size_t{16} << 20;
constexpr auto IDLE_LIFE = std::chrono::seconds(1);

/* Filled from the start, and empty again when its last piece has gone. */
struct Slab {
    void *base;
    size_t size, filled, pieces;
    int size_class; /* A few small pieces that live long must not keep the pages of large ones. */
    Clock::time_point idle_since;
};

struct Staging {
    std::mutex mutex;
    std::list<Slab> slabs;
};

size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

Slab &slab_with_room(Staging &staging, size_t size)
{
    int size_class = __builtin_clzll(size) / 2;
    for (Slab &slab : staging.slabs)
        if (slab.size_class == size_class && slab.size - slab.filled >= size)
            return slab;
    /* A quarter more, which costs nothing until it is touched, lets a larger batch fit later. */
    Slab slab = {nullptr, round_up(size + size / 4, SMALLEST_SLAB), 0, 0, size_class, {}};
    check(ipccache_host_alloc(&slab.base, slab.size));
    return staging.slabs.emplace_back(slab);
}

} // namespace

std::shared_ptr<char> staging_allocate(size_t size)
{
    auto &staging = per_process<Staging>();
    std::unique_lock lock(staging.mutex);
    size = round_up(size, STAGING_ALIGNMENT);
    Slab &slab = slab_with_room(staging, size);
    char *piece = static_cast<char *>(slab.base) + slab.filled;
    slab.filled += size;
    slab.pieces++;
    lock.unlock();
    return {piece, [&staging, &slab](char *) {
                std::lock_guard freeing(staging.mutex);
                if (--slab.pieces > 0)
                    return;
                slab.filled = 0;
                slab.idle_since = Clock::now();
                reaper_wake();
            }};
}

bool staging_sweep()
{
    auto &staging = per_process<Staging>();
    std::list<Slab> expired;
    bool idle_left = false;
    {
        std::lock_guard lock(staging.mutex);
        for (auto next = staging.slabs.begin(); next != staging.slabs.end();) {
            auto slab = next++;
            if (slab->pieces == 0 && Clock::now() - slab->idle_since >= IDLE_LIFE)
                expired.splice(expired.end(), staging.slabs, slab);
            else
                idle_left |= slab->pieces == 0;
        }
    }
    for (const Slab &slab : expired)
        (void)ipccache_host_free(slab.base);
    return idle_left;
}

} // namespace loans
