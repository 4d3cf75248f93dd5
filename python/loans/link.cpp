#include "loans/link.hpp"

#include "loans/reaper.hpp"

#include <cstring>
#include <unordered_map>

namespace loans
{
namespace
{

struct Links {
    std::mutex mutex;
    std::unordered_map<uint64_t, std::shared_ptr<Link>> by_owner;
};

std::shared_ptr<Link> link_remove(uint64_t owner)
{
    auto &links = per_process<Links>();
    std::lock_guard lock(links.mutex);
    auto entry = links.by_owner.extract(owner);
    return entry ? entry.mapped() : nullptr;
}

void on_exit_of(uint64_t peer, void * /*arg*/)
{
    if (std::shared_ptr<Link> link = link_remove(peer))
        link->set_dead();
    reaper_wake();
}

uint32_t table_list(LoanTable &table, const OwnFence &fence)
{
    for (uint32_t index = 0; index < LoanTable::FENCES; index++) {
        LoanTable::Fence &entry = table.fences[index];
        auto state = LoanTable::Fence::FREE;
        if (!entry.state.compare_exchange_strong(state, LoanTable::Fence::FILLING))
            continue;
        std::memcpy(entry.descriptor, fence.descriptor.bytes, IPCCACHE_DESC_MAX_SIZE);
        uint64_t used = table.fences_used;
        while (used <= index && !table.fences_used.compare_exchange_weak(used, index + 1)) {
        }
        entry.state = LoanTable::Fence::LISTED;
        return index;
    }
    throw Error(IPCCACHE_ERR_NO_RESOURCES, "the owner has too many holders");
}

} // namespace

LoanTable &Link::table(const ipccache_desc_t &descriptor)
{
    std::unique_lock lock(mutex_);
    if (!table_) {
        lock.unlock();
        ipccache::ref ref;
        check(ref.acquire(descriptor));
        if (ref.size() != sizeof(LoanTable))
            throw Error(IPCCACHE_ERR_INVALID, "the token is damaged: it names no loan table");
        lock.lock();
        if (!table_)
            table_ = std::move(ref);
    }
    return *table_.get<LoanTable>();
}

ipccache_fence_t *Link::fence(const ipccache_desc_t &descriptor)
{
    std::unique_lock lock(mutex_);
    for (const auto &[known, fence] : fences_)
        if (std::memcmp(&known, &descriptor, sizeof(known)) == 0)
            return fence.get();
    lock.unlock();
    ipccache_fence_t *opened = nullptr;
    check(ipccache_fence_open(&opened, &descriptor));
    FencePtr fence(opened);
    lock.lock();
    fences_.emplace_back(descriptor, std::move(fence));
    return opened;
}

uint32_t Link::listing(const OwnFence &fence)
{
    std::lock_guard lock(mutex_);
    for (const auto &[known, index] : listings_)
        if (known == &fence)
            return index;
    return listings_.emplace_back(&fence, table_list(*table_.get<LoanTable>(), fence)).second;
}

std::shared_ptr<Link> link_to(uint64_t owner)
{
    auto &links = per_process<Links>();
    std::lock_guard lock(links.mutex);
    auto found = links.by_owner.find(owner);
    if (found != links.by_owner.end())
        return found->second;
    watch_exits();
    return links.by_owner[owner] = std::make_shared<Link>();
}

void link_forget(uint64_t owner)
{
    (void)link_remove(owner);
}

void watch_exits()
{
    ipccache_status_t status = ipccache_add_owner_exit(on_exit_of, nullptr);
    if (status != IPCCACHE_ERR_ALREADY)
        check(status);
}

} // namespace loans
