/* What a holder has finished with, but its streams have not; and news of dead owners. */
#ifndef LOANS_RETURNS_HPP
#define LOANS_RETURNS_HPP

#include "loans/link.hpp"

namespace loans
{

/* One opened loan, for as long as its owner's death would matter. */
struct Watch {
    struct Ready {
        uint32_t place;
        ipccache_fence_t *fence;
        uint64_t value;
    };
    std::shared_ptr<Link> link;
    std::vector<Ready> ready;
    Keep callback; /* may be null; once it is watched, guarded by the returns' lock */
    std::atomic<bool> ended{false};
    std::atomic<bool> reported{false}; /* a call has failed because the data is incomplete */
};

/* Of the owner's work on all places. */
Progress progress_of(const Watch &watch);
/* Has its callback called when the owner dies, unless the loan has been returned by then. */
void watch_owner(const std::shared_ptr<Watch> &watch);

/* An owner has died. With no callback, its work was incomplete and the program does not know. */
struct Notice {
    Keep callback;
    bool complete;
};

/* Takes effect when all its streams have passed their marks. */
struct Return {
    std::vector<Stream> unmarked; /* which refused a mark, as during a capture */
    std::vector<Mark> marks;
    std::vector<Keep> stream_objects;
    std::vector<ipccache::ref> refs; /* to release */
    /* To return a loan; else null. The watch keeps the slot mapped. */
    std::shared_ptr<Watch> watch;
    LoanTable::Slot *slot = nullptr;
    uint64_t state = 0;
};

/* Moves the streams that take a mark from `unmarked` to `marks`. The reaper tries the others again,
 * and gives up on a stream whose refusal cannot pass, as after a GPU fault. */
void return_mark(Return &pending, bool by_reaper);
void return_queue(Return &&pending);
/* Carries out the returns that are due. Gives whether anything is left to watch closely. */
bool returns_sweep();
std::vector<Notice> notices_take();

} // namespace loans

#endif
