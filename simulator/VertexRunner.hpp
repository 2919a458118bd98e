#pragma once

#include "lib/tile/Frame.hpp"
#include "simulator/Jit.hpp"
#include "simulator/TileMemory.hpp"

#include <unordered_map>

namespace quadrel::simulator {

/// Runs the hand-written vertices of a program, whose state it keeps from one call to the next.
class VertexRunner {
public:
  VertexRunner(const tile::Program &program, const TileMemory &memory, const Cache &cache);

  /// Throws a RunError that names the first vertex to go wrong.
  void run(const tile::ComputeSet &set);

  /// A vertex goes wrong if it raises one of these, and a NaN or an infinity is then in its fields.
  tile::Traps traps;

private:
  struct Loaded {
    tile::Image image;
    std::vector<std::byte> bytes;
    /// Of all its tiles together.
    int64_t cycles = 0;
  };

  const tile::VertexCode &code_;
  std::vector<uint64_t> tiles_;
  std::shared_ptr<const NativeCodelet> native_;
  std::unordered_map<const tile::ComputeSet *, Loaded> sets_;
};

} // namespace quadrel::simulator
