#pragma once

#include "compiler/kernel/IterationSpace.hpp"
#include "compiler/shard/Split.hpp"

namespace quadrel::compiler {

/// How several devices, the ways, share one task.
struct Division {
  /// Each way takes its indices of this axis. With none, the first way does all the task, and if it
  /// is `repeated` so does every other.
  int64_t axis = Index::none;
  /// Only where devices use collectives may its period be less than the axis's extent.
  Split split;
  bool repeated = false;

  /// A way's window, within the first period. None if it has no part in the task.
  std::optional<Box> windowOf(const Box &whole, int64_t way) const;
};

/// How the ways divide the combining of a space's partial results, within a box of its results.
Division divideCombining(const IterationSpace &space, const Box &result, int64_t ways);
/// How the ways divide a box of the subject of a Select, an Update or an Overwrite. Each has a part
/// of every row that indices choose. If that cannot be, the first takes all.
Division divideTable(const IterationSpace &space, const Box &table, int64_t ways);

} // namespace quadrel::compiler
