#include "loans/hold.hpp"

#include "loans/inherit.hpp"
#include "loans/owner.hpp"

#include <algorithm>

namespace loans
{
namespace
{

ipccache_desc_info_t info_of(const ipccache_desc_t &descriptor)
{
    ipccache_desc_info_t info;
    check(ipccache_desc_info(&info, sizeof(info), &descriptor));
    return info;
}

Error no_slot(const Token &token, const LoanTable &table)
{
    size_t cancelled = 0, unknown = 0;
    for (uint32_t index : token.slots) {
        uint64_t state = table.slots[index].state;
        unknown += serial_of(state) != token.serial;
        cancelled += state == slot_state(token.serial, Phase::CANCELLED);
    }
    if (cancelled)
        return {IPCCACHE_ERR_STALE, "the loan has been cancelled, or has expired"};
    std::string holders = std::to_string(token.slots.size());
    return {IPCCACHE_ERR_STALE,
            std::string("the token has been opened already") +
                (unknown ? ", or its loan has been cancelled or has expired" : "") +
                "; it was shared with holders=" + holders};
}

Error gpu_unseen()
{
    return {IPCCACHE_ERR_NO_BACKEND,
            "this process does not see the owner's GPU. Start a framework on that GPU first, and "
            "check CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES; or pass device= to use a peer"};
}

} // namespace

Hold::Hold(Token &&token, int device, bool slot_optional)
    : token_(std::move(token)), watch_(std::make_shared<Watch>())
{
    claim_slot(slot_optional);
    try {
        map(device);
    } catch (...) {
        undo();
        throw;
    }
}

/* It comes before the mapping: while a slot is held, the owner frees nothing. */
void Hold::claim_slot(bool optional)
{
    ipccache_desc_info_t info = info_of(token_.table);
    auto out_of_range = [](uint32_t index) { return index >= LoanTable::SLOTS; };
    if (info.kind != IPCCACHE_KIND_HOST || token_.serial > SERIAL_MASK ||
        std::any_of(token_.slots.begin(), token_.slots.end(), out_of_range))
        throw Error(IPCCACHE_ERR_INVALID, "the token is damaged: it names no loan");
    watch_->link = link_to(info.owner);
    LoanTable *table = nullptr;
    try {
        table = &watch_->link->table(token_.table);
    } catch (const Error &error) {
        if (error.status() == IPCCACHE_ERR_UNREACHABLE || error.status() == IPCCACHE_ERR_STALE)
            link_forget(info.owner);
        throw;
    }
    held_state_ = slot_state(token_.serial, Phase::HELD, watch_->link->listing(life_fence()));
    for (uint32_t index : token_.slots) {
        uint64_t offered = slot_state(token_.serial, Phase::OFFERED);
        if (table->slots[index].state.compare_exchange_strong(offered, held_state_)) {
            slot_ = &table->slots[index];
            own_memory_ = info.own ? loan_memory(token_.serial) : nullptr;
            return;
        }
    }
    /* A host copy is gone with its loan, where GPU memory lasts as long as its owner keeps it. */
    bool has_copy = !token_.spans.empty() && token_.spans[0].place == HOST_PLACE;
    if (!optional || has_copy || token_.serial <= table->last_cancelled)
        throw no_slot(token_, *table);
}

void Hold::map(int device)
{
    for (const auto &ready : token_.ready)
        watch_->ready.push_back({ready.place, watch_->link->fence(ready.fence), ready.value});
    if (progress_of(*watch_) == Progress::BROKEN)
        fail_incomplete();
    /* A place that has only empty arrays has no export to find its GPU by. */
    devices_.assign(token_.places, std::max(device, 0));
    devices_[HOST_PLACE] = 0;
    refs_.reserve(token_.spans.size());
    for (const auto &span : token_.spans) {
        ipccache_desc_info_t info = info_of(span.memory);
        if (info.size != span.size || info.kind == IPCCACHE_KIND_PLAIN ||
            (info.kind == IPCCACHE_KIND_HOST) != (span.place == HOST_PLACE))
            throw Error(IPCCACHE_ERR_INVALID, "the token is damaged: it names other memory");
        if (span.place != HOST_PLACE && device == OWNERS_DEVICE) {
            if (info.device < 0)
                throw gpu_unseen();
            devices_[span.place] = info.device;
        }
        check(refs_.emplace_back().acquire(span.memory, devices_[span.place]));
        if (span.place == HOST_PLACE)
            inherited_.push_back(inherit_range(refs_.back().get(), span.size));
    }
}

Hold::~Hold()
{
    try {
        inherited_.clear();
        give_back();
        return_.refs = std::move(refs_);
        return_queue(std::move(return_));
    } catch (const std::exception &) {
        /* Out of memory. The loan ends with this process. */
    }
}

void Hold::check_origin() const
{
    if (origin_.inherited())
        throw Error(IPCCACHE_ERR_INVALID, "the loan was opened before a fork, and is the parent's");
}

void Hold::fail_incomplete()
{
    watch_->reported = true;
    throw Error(IPCCACHE_ERR_UNREACHABLE,
                "the owner died before its work on the tensors was done, so their values are not "
                "to be trusted");
}

void Hold::order(uint32_t place, const KeptStream &stream)
{
    check_origin();
    for (const auto &ready : watch_->ready) {
        if (ready.place != place)
            continue;
        ipccache_status_t status =
            ipccache_fence_wait_async(ready.fence, ready.value, devices_[place], stream.handle);
        if (status != IPCCACHE_SUCCESS && progress_of(*watch_) == Progress::BROKEN)
            fail_incomplete();
        check(status);
    }
    follow(place, stream);
}

void Hold::follow(uint32_t place, const KeptStream &stream)
{
    Stream used = {devices_[place], stream.handle};
    std::lock_guard lock(mutex_);
    auto &streams = return_.unmarked;
    if (marked_ || std::find(streams.begin(), streams.end(), used) != streams.end())
        return;
    streams.push_back(used);
    if (stream.object)
        return_.stream_objects.push_back(stream.object);
}

void Hold::before_return(std::function<void(Hold &)> hook)
{
    before_return_ = std::move(hook);
}

void Hold::on_owner_exit(Keep callback)
{
    watch_->callback = std::move(callback);
    watch_owner(watch_);
}

bool Hold::wait(Clock::time_point deadline)
{
    check_origin();
    for (const auto &ready : watch_->ready) {
        auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
        int timeout_ms = static_cast<int>(std::clamp<int64_t>(left, 0, INT32_MAX));
        ipccache_status_t status = ipccache_fence_wait(ready.fence, ready.value, timeout_ms);
        if (progress_of(*watch_) == Progress::BROKEN)
            fail_incomplete();
        if (status == IPCCACHE_ERR_TIMEOUT)
            return false;
        check(status);
    }
    return true;
}

/* No stream is used after this, but for another try at a mark: the program may destroy it. */
void Hold::give_back()
{
    if (returned_.exchange(true))
        return;
    if (before_return_)
        before_return_(*this);
    std::unique_lock lock(mutex_);
    marked_ = true;
    return_mark(return_, false);
    if (return_.unmarked.empty())
        return_.stream_objects.clear();
    Return pending = {return_.unmarked, return_.marks, return_.stream_objects, {}, watch_, slot_,
                      held_state_};
    lock.unlock();
    publish_mark(pending);
    return_queue(std::move(pending));
}

/* With one mark the owner can watch it, and learns of the return sooner than from our reaper. */
void Hold::publish_mark(Return &pending)
{
    if (!slot_ || pending.marks.size() != 1 || !pending.unmarked.empty())
        return;
    try {
        uint32_t listing = watch_->link->listing(*pending.marks[0].fence);
        pending.state = slot_state(token_.serial, Phase::RETURNING, listing);
    } catch (const Error &) {
        return;
    }
    slot_->value = pending.marks[0].value;
    slot_->state = pending.state;
}

void Hold::close()
{
    if (origin_.inherited())
        return;
    bool incomplete = progress_of(*watch_) == Progress::BROKEN && !watch_->reported.exchange(true);
    give_back();
    if (incomplete)
        fail_incomplete();
}

void Hold::undo()
{
    if (returned_.exchange(true))
        return;
    watch_->ended = true;
    return_ = {};
    if (slot_)
        slot_->state = slot_state(token_.serial, Phase::OFFERED);
}

} // namespace loans
