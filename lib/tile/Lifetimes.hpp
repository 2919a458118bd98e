#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::tile {

/// The steps from `first` to `last`, numbered in the order of forEachStep(). It may be empty.
struct LiveRange {
  int64_t first = 0;
  int64_t last = -1;
};

/// When each buffer holds something that is needed. A weight always does. A buffer that is
/// mapped has no range of its own.
std::vector<LiveRange> liveRangesOf(const Program &program);

} // namespace quadrel::tile
