#pragma once

#include "quadrel/GpuArray.hpp"

namespace quadrel::runtime {

/// On a stream, copies the elements that have one index in both arrays, and zeros the rest of `to`.
/// The arrays have one type and one rank.
void copyCorner(const GpuArray &from, const GpuArray &to, GpuStream stream);

} // namespace quadrel::runtime
