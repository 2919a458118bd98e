#pragma once

#include "lib/tile/ComputeSet.hpp"
#include "poplar/mapped/Graph.hpp"

#include <set>

namespace quadrel::vertex {

/// The code of the vertex classes that a graph's programs use, linked and optimised.
class VertexProgram {
public:
  struct Size {
    int64_t codeBytes = 0;
    /// Of one worker's local arrays.
    int64_t stackBytes = 0;
  };
  struct Estimate {
    /// One worker's instructions.
    int64_t slots = 0;
    int64_t flops = 0;
    /// Whether data decides how often some loop runs.
    bool isAssumed = false;
  };

  /// Throws a CodeletError for a symbol that nothing defines, and Unsupported for what no tile can
  /// do.
  VertexProgram(const mapped::Graph &graph, const std::set<mapped::Index> &classes);
  ~VertexProgram();

  Size sizeOf(mapped::Index vertexClass) const;
  /// For a vertex with this state, without its data. Of a MultiVertex, it is the slowest worker's.
  Estimate estimate(mapped::Index vertexClass, std::string_view state,
                    std::span<const tile::Pointer> pointers);

  /// Only one of these may be called, and last.
  tile::VertexCode generateForHost();
  tile::VertexCode generateForGpu();

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace quadrel::vertex
