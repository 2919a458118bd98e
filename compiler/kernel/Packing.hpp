// Lays buffers out in one range of memory. The largest go first, each into the lowest gap that
// holds it. If every size is a multiple of an alignment, so is every offset.
#pragma once

#include "compiler/kernel/Liveness.hpp"
#include "lib/support/Types.hpp"

#include <functional>

namespace quadrel::compiler {

struct Allocation {
  LiveInterval live;
  int64_t bytes = 0;
};

/// Offsets at which no two allocations that are live together overlap. No interval is empty. If
/// thousands are live together they are placed in order of time instead, which keeps the cost near
/// to linear.
Axes packAllocations(const std::vector<Allocation> &allocations);

/// Offsets at which no two allocations overlap if `conflict` says that they must not. It is asked
/// about every pair, by their indices.
Axes packAllocations(const std::vector<Allocation> &allocations,
                     const std::function<bool(size_t, size_t)> &conflict);

} // namespace quadrel::compiler
