/* The library keeps its host mappings from forked children, which would pin them for good. But a
 * child that inherits an array, as a DataLoader's worker does, must be able to read it. */
#ifndef LOANS_INHERIT_HPP
#define LOANS_INHERIT_HPP

#include "loans/common.hpp"

namespace loans
{

/* Children that are forked while the result lives get the range. */
Keep inherit_range(void *address, size_t size);

} // namespace loans

#endif
