/* Shareable host memory for the copies of host arrays. It is used again, so that a steady flow of
 * loans takes no new page, file descriptor or mapping. */
#ifndef LOANS_STAGING_HPP
#define LOANS_STAGING_HPP

#include "loans/common.hpp"

namespace loans
{

constexpr size_t STAGING_ALIGNMENT = 64;

std::shared_ptr<char> staging_allocate(size_t size);
/* Frees what has lain unused for a second. Gives whether any unused memory is left. */
bool staging_sweep();

} // namespace loans

#endif
