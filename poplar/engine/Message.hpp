#pragma once

#include "quadrel/GpuArray.hpp"

#include <variant>

namespace quadrel::mapped {

/// What one chip sends another: bytes on the host, or between chips on GPUs, bytes in a GPU's
/// memory. No work is queued on those while they are handed on.
using Message = std::variant<std::vector<std::byte>, GpuArray>;

} // namespace quadrel::mapped
