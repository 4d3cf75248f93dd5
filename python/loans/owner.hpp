/* The owner's side: loans, from the offer until their last holder has finished or died. */
#ifndef LOANS_OWNER_HPP
#define LOANS_OWNER_HPP

#include "loans/layout.hpp"

namespace loans
{

struct Offer {
    Token token; /* with its places, types, arrays, axes and structure */
    std::vector<Source> sources;
    std::vector<std::pair<uint32_t, Stream>> streams; /* that work on the arrays, by place */
    Keep arrays;
    uint32_t holders;
    Clock::time_point expiry; /* from then on no holder can open it */
};

struct Loan {
    Origin origin;
    std::string token;
    /* The rest is guarded by the owner's lock. */
    uint64_t serial = 0;
    Clock::time_point expiry;
    std::vector<uint32_t> slots; /* that have yet to finish */
    uint32_t finished = 0, died = 0;
    Keep memory;
};

struct Tally {
    uint32_t unopened, holding, finished, died;
};

std::shared_ptr<Loan> loan_offer(Offer &&offer);
/* Ends the loan if it has no holder and can get none. */
Tally loan_poll(Loan &loan);
/* Gives whether it has ended by then. */
bool loan_wait(Loan &loan, Clock::time_point deadline);
void loan_cancel(Loan &loan);
/* Those that have not ended, oldest first. */
std::vector<std::shared_ptr<Loan>> loans_outstanding();
/* For a process that opens its own loan, where no mapping keeps the memory. */
Keep loan_memory(uint64_t serial);
/* Polls all loans, and forgets dead holders. Gives whether any loan is left. */
bool owner_sweep();

} // namespace loans

#endif
