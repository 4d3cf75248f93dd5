/* A forked child, such as a DataLoader's worker, must be able to read the host arrays that it
 * inherits. It has no part in their loans, and the library keeps its mappings from it. So it gets a
 * copy at the same address. */
#ifndef LOANS_INHERIT_HPP
#define LOANS_INHERIT_HPP

#include "loans/common.hpp"

namespace loans
{

/* Children that are forked while the result lives get a copy of the range. */
Keep inherit_range(void *address, size_t size);

} // namespace loans

#endif
