/* DLPack's capsules, in both directions. */
#ifndef BINDING_DLPACK_HPP
#define BINDING_DLPACK_HPP

#include "binding/binding.hpp"

#include <nanobind/ndarray.h>
#include <vector>

namespace binding
{

/* `axes` has the lengths, then the strides in elements. The consumer's deleter drops `memory`. */
nb::capsule dlpack_capsule(nb::dlpack::dltensor tensor, std::vector<int64_t> axes,
                           loans::Keep memory, bool versioned, bool read_only);

} // namespace binding

#endif
