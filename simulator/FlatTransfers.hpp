#pragma once

#include "lib/tile/Transfer.hpp"

#include <map>

namespace quadrel::simulator {

class FlatTransfers {
public:
  /// The same transfer, for a source whose blocks lie `stride` bytes apart and are read as one
  /// block. Messages from evenly spaced senders then become one run, which is quicker to copy. Only
  /// pull() may be asked of the result.
  const tile::Transfer &of(const tile::Transfer &transfer, int64_t stride);

private:
  std::map<std::pair<const tile::Transfer *, int64_t>, tile::Transfer> known_;
};

} // namespace quadrel::simulator
