/* A holder's link to one owner: its loan table and its fences. */
#ifndef LOANS_LINK_HPP
#define LOANS_LINK_HPP

#include "loans/fences.hpp"
#include "loans/table.hpp"

#include <ipccache.hpp>
#include <mutex>
#include <vector>

namespace loans
{

class Link
{
  public:
    /* Maps the table at first need. */
    LoanTable &table(const ipccache_desc_t &descriptor);
    /* One of the owner's fences, which stays open for as long as the link. */
    ipccache_fence_t *fence(const ipccache_desc_t &descriptor);
    /* Where the table lists one of this process's fences. */
    uint32_t listing(const OwnFence &fence);

    void set_dead()
    {
        dead_ = true;
    }
    bool dead() const
    {
        return dead_;
    }

  private:
    std::mutex mutex_; /* not held while waiting for the owner */
    ipccache::ref table_;
    std::vector<std::pair<ipccache_desc_t, FencePtr>> fences_;
    std::vector<std::pair<const OwnFence *, uint32_t>> listings_;
    std::atomic<bool> dead_{false};
};

/* There is one link to each owner, by its identity, until it dies. */
std::shared_ptr<Link> link_to(uint64_t owner);
/* Drops a link that has led to nothing. */
void link_forget(uint64_t owner);
/* From now on, a peer's exit ends its link and wakes the reaper. */
void watch_exits();

} // namespace loans

#endif
