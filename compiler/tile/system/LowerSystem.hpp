#pragma once

#include "compiler/tile/system/Schemes.hpp"

namespace quadrel::compiler {

struct LoweredSystem {
  /// As in a tile::System.
  std::vector<OpReport> ops;
  std::vector<Axes> opsOfChips;
  std::vector<Lowered> chips;
};

/// Gives each chip's builder its whole program.
/// Throws a DoesNotFit as expectRoomForSteps() does.
LoweredSystem lowerSystem(const Scheme &scheme, const Budget &budget, DType partials,
                          Planner &planner, const std::vector<Builder *> &builders);

} // namespace quadrel::compiler
