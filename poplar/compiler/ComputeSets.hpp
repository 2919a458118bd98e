#pragma once

#include "poplar/compiler/Memory.hpp"
#include "poplar/vertex/VertexProgram.hpp"

namespace quadrel::mapped {

/// A field is used where it lies if it is dense, aligned and on its vertex's tile, and no other
/// vertex writes it. Any other is a copy, which `before` fills and `after` writes back. So a vertex
/// reads what other vertices' fields held when the compute set began.
struct LoweredComputeSet {
  std::vector<ByteMove> before;
  /// By chip. One may have no calls.
  std::vector<tile::ComputeSet> chips;
  std::vector<ByteMove> after;
  int64_t flops = 0;
  /// Classes whose estimates had to assume a trip count.
  std::set<Index> assumed;
};

/// For chips of `chipTiles` tiles. Throws for a vertex with no tile, a field with no connection,
/// and an element that two vertices write, unless it is a tile::Sharing.
LoweredComputeSet lowerComputeSet(const Graph &graph, Index computeSet, int64_t chipTiles,
                                  const Memory &memory, Memory::Scratch &scratch,
                                  vertex::VertexProgram &code);

} // namespace quadrel::mapped
