/* The loan table: host memory of an owner's, in which holders say what they do with its loans. A
 * token travels one way, so this is the only way back. The layout is a released format. */
#ifndef LOANS_TABLE_HPP
#define LOANS_TABLE_HPP

#include "loans/common.hpp"

namespace loans
{

/*  OFFERED ──► HELD ──► RETURNING ──► RETURNED      The holder makes all these steps,
 *     │  ◄─────┘ └──────────────────────┘
 *     └──► CANCELLED                                and the owner this one. */
enum class Phase : uint8_t {
    UNUSED,
    OFFERED,
    HELD,      /* until the slot's fence breaks, which is when that holder dies */
    RETURNING, /* until the slot's fence has the slot's value, or breaks */
    RETURNED,
    CANCELLED,
};

constexpr uint64_t SERIAL_MASK = (uint64_t{1} << 44) - 1;

/* A slot's state as one word. The serial keeps a late token from a slot that is in use again. */
constexpr uint64_t slot_state(uint64_t serial, Phase phase, uint32_t fence = 0)
{
    return serial << 20 | uint64_t{static_cast<uint8_t>(phase)} << 16 | fence;
}
constexpr uint64_t serial_of(uint64_t state)
{
    return state >> 20;
}
constexpr Phase phase_of(uint64_t state)
{
    return static_cast<Phase>(state >> 16 & 0xf);
}
constexpr uint32_t fence_of(uint64_t state)
{
    return state & 0xffff;
}

struct LoanTable {
    static constexpr uint32_t FENCES = 8192, SLOTS = 1 << 18;

    /* One holder's part in one loan. */
    struct Slot {
        std::atomic<uint64_t> state, value;
    };
    /* A fence of a holder's. The holder lists it, and the owner frees it once it has broken. */
    struct Fence {
        enum State : uint64_t {
            FREE,
            FILLING,
            LISTED
        };
        std::atomic<State> state;
        unsigned char descriptor[248];
    };

    std::atomic<uint64_t> fences_used;    /* none from here on has ever been taken */
    std::atomic<uint64_t> last_cancelled; /* no loan with a higher serial has been */
    uint64_t reserved[30];
    Fence fences[FENCES];
    Slot slots[SLOTS];
};
static_assert(sizeof(LoanTable) == 256 + 8192 * 256 + 16 * (1 << 18), "a released format");
static_assert(std::atomic<uint64_t>::is_always_lock_free, "processes share these words");

} // namespace loans

#endif
