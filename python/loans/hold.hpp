/* The holder's side of one loan. */
#ifndef LOANS_HOLD_HPP
#define LOANS_HOLD_HPP

#include "loans/returns.hpp"
#include "loans/token.hpp"

#include <functional>

namespace loans
{

constexpr int OWNERS_DEVICE = -1;

/* A stream's handle, and the object whose end would destroy the stream, if there is one. */
struct KeptStream {
    void *handle;
    Keep object;
};

/* The loan is returned by close(), or else by the destructor. The memory stays mapped until the
 * destructor, so an array that is kept too long has wrong values but never faults. */
class Hold
{
  public:
    /* Takes one of the loan's slots and maps its memory. A failure leaves the token as it was.
     * With `slot_optional`, GPU memory is mapped also if others took the slots, at our own risk. */
    Hold(Token &&token, int device, bool slot_optional);
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;
    ~Hold();

    const Token &token() const
    {
        return token_;
    }
    /* This process's ordinal; 0 for the host. */
    int device(uint32_t place) const
    {
        return devices_[place];
    }
    char *block_address(uint32_t block) const
    {
        return refs_[token_.blocks[block].span].get<char>() + token_.blocks[block].offset;
    }

    /* Has the stream wait for the owner's work, and the return wait for the stream. */
    void order(uint32_t place, const KeptStream &stream);
    /* Only the second. */
    void follow(uint32_t place, const KeptStream &stream);
    /* Runs before the return, in whichever thread makes it. It may call follow(). */
    void before_return(std::function<void(Hold &)> hook);
    void on_owner_exit(Keep callback);

    /* Gives whether the owner's work is done by then. Throws if it never will be. */
    bool wait(Clock::time_point deadline);
    /* Returns the loan in stream order. Throws, having done so, if the data is incomplete. */
    void close();
    /* For an open that has failed later on: the token can be opened again. */
    void undo();

  private:
    void claim_slot(bool optional);
    void map(int device);
    void give_back();
    void publish_mark(Return &pending);
    void check_origin() const;
    [[noreturn]] void fail_incomplete();

    Origin origin_;
    Token token_;
    std::shared_ptr<Watch> watch_;
    LoanTable::Slot *slot_ = nullptr;
    uint64_t held_state_ = 0;
    std::vector<int> devices_;
    std::vector<ipccache::ref> refs_;
    std::vector<Keep> inherited_;
    Keep own_memory_;
    std::function<void(Hold &)> before_return_;
    std::atomic<bool> returned_{false};
    std::mutex mutex_; /* guards the rest */
    Return return_;    /* gathers the streams, and then keeps only what the refs must wait for */
    bool marked_ = false;
};

} // namespace loans

#endif
