#pragma once

#include "poplar/mapped/Graph.hpp"

namespace quadrel::detail {

/// What PrintTensor prints, with its last newline.
std::string tensorText(const std::string &title, const Array &array,
                       const mapped::PrintFormat &format);

} // namespace quadrel::detail
