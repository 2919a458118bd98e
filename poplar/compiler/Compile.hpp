#pragma once

#include "lib/cuda/Gpu.hpp"
#include "poplar/mapped/Executable.hpp"

namespace quadrel::mapped {

struct CompileOptions {
  /// Without it, the executable is for the simulator.
  std::optional<cuda::Gpu> gpu;
  /// An executable that is only measured needs no code.
  bool generateCode = true;
  /// Those that are on once it is loaded.
  tile::Traps traps;
  /// In place of the graph's own, by variable.
  std::map<Index, std::vector<std::byte>> initialValues;
};

/// Throws for misuse. If a tile is over full, the executable's report says so.
Executable compile(const Graph &graph, const std::vector<NodePtr> &programs,
                   const CompileOptions &options);

} // namespace quadrel::mapped
