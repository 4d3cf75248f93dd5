#include "loans/owner.hpp"

#include "loans/fences.hpp"
#include "loans/link.hpp"
#include "loans/reaper.hpp"
#include "loans/table.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

namespace loans
{
namespace
{

/* The owner's view of one of the table's fences. */
struct HolderFence {
    FencePtr fence;
    bool gone = false; /* its holder had died before it was opened */
};

struct Owner {
    std::mutex mutex; /* never held in a driver, nor while waiting */
    LoanTable *table = nullptr;
    ipccache_desc_t descriptor = {};
    std::vector<HolderFence> fences;
    std::vector<uint32_t> free_slots;
    uint32_t slots_used = 0;
    std::map<uint64_t, std::shared_ptr<Loan>> loans; /* by serial */
    uint64_t last_serial = 0;
    uint64_t swept_serial = 0; /* loans up to this one have outlasted a sweep */
};

void table_create(Owner &owner)
{
    void *memory = nullptr;
    watch_exits();
    check(ipccache_host_alloc(&memory, sizeof(LoanTable)));
    std::unique_ptr<void, decltype(&ipccache_host_free)> guard(memory, ipccache_host_free);
    check(ipc_handle_export(&owner.descriptor, memory, sizeof(LoanTable)));
    owner.table = static_cast<LoanTable *>(guard.release());
}

/* Opens the fence on first use, and without waiting: its holder may be stopped. */
Progress holder_progress(Owner &owner, uint32_t index, uint64_t value)
{
    if (index >= LoanTable::FENCES || owner.table->fences[index].state != LoanTable::Fence::LISTED)
        return Progress::PENDING;
    if (index >= owner.fences.size())
        owner.fences.resize(index + 1);
    HolderFence &known = owner.fences[index];
    if (!known.fence && !known.gone) {
        ipccache_desc_t descriptor = {};
        std::memcpy(descriptor.bytes, owner.table->fences[index].descriptor,
                    IPCCACHE_DESC_MAX_SIZE);
        ipccache_fence_t *opened = nullptr;
        ipccache_status_t status = ipccache_fence_try_open(&opened, &descriptor);
        known.fence.reset(opened);
        known.gone = status == IPCCACHE_ERR_UNREACHABLE || status == IPCCACHE_ERR_STALE;
    }
    if (known.fence)
        return progress_of(known.fence.get(), value);
    return known.gone ? Progress::BROKEN : Progress::PENDING;
}

bool holder_is_dead(Owner &owner, uint32_t index)
{
    return holder_progress(owner, index, UINT64_MAX) == Progress::BROKEN;
}

/* Counts the slot in the loan or in the tally. Gives whether it has finished. */
bool slot_poll(Owner &owner, Loan &loan, LoanTable::Slot &slot, Tally &tally)
{
    uint64_t state = slot.state;
    if (phase_of(state) == Phase::OFFERED && loan.expiry != Clock::time_point::max() &&
        loan.expiry <= Clock::now()) {
        owner.table->last_cancelled = std::max(loan.serial, owner.table->last_cancelled.load());
        if (slot.state.compare_exchange_strong(state, slot_state(loan.serial, Phase::CANCELLED)))
            return true;
    }
    Progress progress = Progress::PENDING;
    if (phase_of(state) == Phase::RETURNED)
        progress = Progress::REACHED;
    else if (phase_of(state) == Phase::HELD || phase_of(state) == Phase::RETURNING)
        progress = holder_progress(owner, fence_of(state),
                                   phase_of(state) == Phase::HELD ? UINT64_MAX : slot.value.load());
    if (progress == Progress::BROKEN && slot.state != state) /* It moved on before it died. */
        return slot_poll(owner, loan, slot, tally);
    if (progress != Progress::PENDING) {
        (progress == Progress::REACHED ? loan.finished : loan.died)++;
        return true;
    }
    (phase_of(state) == Phase::OFFERED ? tally.unopened : tally.holding)++;
    return false;
}

/* With the lock held, and a reference to the loan other than the map's. */
Tally loan_poll_locked(Owner &owner, Loan &loan)
{
    Tally tally = {};
    auto retire = [&](uint32_t index) {
        bool finished = slot_poll(owner, loan, owner.table->slots[index], tally);
        if (finished)
            owner.free_slots.push_back(index);
        return finished;
    };
    loan.slots.erase(std::remove_if(loan.slots.begin(), loan.slots.end(), retire),
                     loan.slots.end());
    if (loan.slots.empty() && owner.loans.erase(loan.serial))
        loan.memory.reset();
    tally.finished = loan.finished;
    tally.died = loan.died;
    return tally;
}

/* Polls the loans after that serial: all, or up to the first that goes on. */
void loans_poll(Owner &owner, uint64_t after, bool all)
{
    for (auto next = owner.loans.upper_bound(after); next != owner.loans.end();) {
        std::shared_ptr<Loan> loan = (next++)->second;
        (void)loan_poll_locked(owner, *loan);
        if (!all && !loan->slots.empty())
            break;
    }
}

void slots_take(Owner &owner, Loan &loan, uint32_t holders)
{
    if (owner.free_slots.size() + (LoanTable::SLOTS - owner.slots_used) < holders)
        throw Error(IPCCACHE_ERR_NO_RESOURCES,
                    "this process has " + std::to_string(owner.loans.size()) +
                        " loans that have not ended; cancel those whose tokens are lost");
    loan.slots.reserve(holders);
    while (loan.slots.size() < holders) {
        if (owner.free_slots.empty())
            owner.free_slots.push_back(owner.slots_used++);
        loan.slots.push_back(owner.free_slots.back());
        owner.free_slots.pop_back();
        owner.table->slots[loan.slots.back()].state = slot_state(loan.serial, Phase::OFFERED);
    }
}

Owner &owner_of(const Loan &loan)
{
    if (loan.origin.inherited())
        throw Error(IPCCACHE_ERR_INVALID, "the loan was made before a fork, and is the parent's");
    return per_process<Owner>();
}

} // namespace

std::shared_ptr<Loan> loan_offer(Offer &&offer)
{
    Token &token = offer.token;
    auto loan = make_unforked<Loan>();
    loan->expiry = offer.expiry;
    auto &owner = per_process<Owner>();
    {
        std::lock_guard lock(owner.mutex);
        if (!owner.table)
            table_create(owner);
        /* Loans mostly end in order. Those that last are left to the reaper. */
        loans_poll(owner, owner.swept_serial, false);
    }

    loan->memory = std::move(offer.arrays);
    if (std::shared_ptr<char> copy = lay_out(token, offer.sources))
        loan->memory = std::make_shared<std::pair<Keep, Keep>>(loan->memory, copy);
    for (const auto &[place, stream] : offer.streams) {
        Mark mark = mark_stream(stream);
        token.ready.push_back({place, mark.value, mark.fence->descriptor});
    }

    {
        std::lock_guard lock(owner.mutex);
        loan->serial = ++owner.last_serial & SERIAL_MASK;
        slots_take(owner, *loan, offer.holders);
        token.table = owner.descriptor;
        token.serial = loan->serial;
        token.slots = loan->slots;
        try {
            loan->token = token_encode(token);
            owner.loans.emplace_hint(owner.loans.end(), loan->serial, loan);
        } catch (...) {
            owner.free_slots.insert(owner.free_slots.end(), loan->slots.begin(), loan->slots.end());
            throw;
        }
    }
    reaper_wake();
    return loan;
}

Tally loan_poll(Loan &loan)
{
    Owner &owner = owner_of(loan);
    std::lock_guard lock(owner.mutex);
    return loan_poll_locked(owner, loan);
}

/* A GPU's signal wakes nobody, so this polls, with pauses that add about 2% to a long wait. */
bool loan_wait(Loan &loan, Clock::time_point deadline)
{
    using namespace std::chrono_literals;
    for (auto start = Clock::now();;) {
        Tally tally = loan_poll(loan);
        auto now = Clock::now();
        if (tally.unopened + tally.holding == 0 || now >= deadline)
            return tally.unopened + tally.holding == 0;
        if (now - start < 100us)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(std::min((now - start) / 48, deadline - now));
    }
}

void loan_cancel(Loan &loan)
{
    Owner &owner = owner_of(loan);
    std::lock_guard lock(owner.mutex);
    loan.expiry = Clock::time_point::min();
    (void)loan_poll_locked(owner, loan);
}

std::vector<std::shared_ptr<Loan>> loans_outstanding()
{
    auto &owner = per_process<Owner>();
    std::lock_guard lock(owner.mutex);
    loans_poll(owner, 0, true);
    std::vector<std::shared_ptr<Loan>> all;
    all.reserve(owner.loans.size());
    for (const auto &entry : owner.loans)
        all.push_back(entry.second);
    return all;
}

Keep loan_memory(uint64_t serial)
{
    auto &owner = per_process<Owner>();
    std::lock_guard lock(owner.mutex);
    auto found = owner.loans.find(serial);
    return found == owner.loans.end() ? nullptr : found->second->memory;
}

bool owner_sweep()
{
    auto &owner = per_process<Owner>();
    std::lock_guard lock(owner.mutex);
    if (!owner.table)
        return false;
    /* A dead holder writes no more, so once all loans have been polled no slot names its fences. */
    std::vector<uint32_t> dead;
    uint64_t used = std::min<uint64_t>(owner.table->fences_used, LoanTable::FENCES);
    for (uint32_t index = 0; index < used; index++)
        if (holder_is_dead(owner, index))
            dead.push_back(index);
    loans_poll(owner, 0, true);
    owner.swept_serial = owner.last_serial & SERIAL_MASK;
    for (uint32_t index : dead) {
        owner.fences[index] = {};
        owner.table->fences[index].state = LoanTable::Fence::FREE;
    }
    return !owner.loans.empty();
}

} // namespace loans
