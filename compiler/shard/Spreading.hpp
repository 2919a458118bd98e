#pragma once

#include "lib/support/Types.hpp"

#include <optional>

namespace quadrel::compiler {

/// How a program may go beyond the memory of one device.
struct Spreading {
  enum class Shard : std::uint8_t { Auto, Pipeline, Tensor, Data };
  enum class Streaming : std::uint8_t { Auto, Off, All };
  /// The ops that come from nodes whose names match or contain the pattern run on this chip, and so
  /// do those that follow, up to the next that is pinned.
  struct Pin {
    std::string pattern;
    int64_t chip = 0;
  };

  Shard shard = Shard::Auto;
  bool forThroughput = false;
  Streaming streaming = Streaming::Auto;
  std::vector<Pin> pins;
  /// If set, chips that stream cut and spill as if tensors had only so many bytes of each tile.
  std::optional<int64_t> roomBytes;
};

} // namespace quadrel::compiler
