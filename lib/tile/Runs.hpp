#pragma once

#include "lib/tile/Transfer.hpp"

namespace quadrel::tile {

/// The runs of one of a transfer's groups that fill a block of its destination.
inline std::span<const Run> runsOf(const Transfer &transfer, const TransferGroup &group,
                                   int64_t block) {
  int64_t part = 0;
  for (const int64_t axis : group.axes) {
    const Split &split = transfer.destination.axes[axis];
    part = (part * split.parts) + split.partOf(block);
  }
  return {group.runs.data() + group.firstRun[part], group.runs.data() + group.firstRun[part + 1]};
}

} // namespace quadrel::tile
