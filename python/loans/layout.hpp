/* Turns an owner's arrays into a token's blocks and exports. */
#ifndef LOANS_LAYOUT_HPP
#define LOANS_LAYOUT_HPP

#include "loans/token.hpp"

namespace loans
{

/* Where one of the token's arrays lies in the owner. */
struct Source {
    uintptr_t address;         /* of element 0 */
    uintptr_t storage;         /* where its storage begins, if its framework has storages; else 0 */
    const std::string *advice; /* what to set in its framework if the memory cannot be shared */
};

/* Fills in the spans, the blocks, and each array's block and offset. Copies the host arrays, and
 * gives the copy, which has to live as long as the loan. */
std::shared_ptr<char> lay_out(Token &token, const std::vector<Source> &sources);

} // namespace loans

#endif
