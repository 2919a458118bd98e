#pragma once

#include "poplar/compiler/Homes.hpp"

#include <set>

namespace quadrel::mapped {

/// Programs in which no Sequence holds another, a Call is a Repeat of 1, and neighbours that do not
/// disturb one another have merged: copies into one exchange, and library calls into one function.
/// Every program and every body is a Sequence.
struct Schedule {
  std::vector<NodePtr> programs;
  /// For each variable, whether it takes memory.
  std::vector<bool> isStored;
  /// The classes of the vertices that run.
  std::set<Index> classes;
  /// Every node::Dataflow in the programs.
  std::vector<NodePtr> libraries;
  bool countsCycles = false;
  /// Of the vectors of the all-reduces that go round the tile compiler's ring. Only those have a
  /// null `otherwise`.
  Homes homes;
};

/// Throws a ProgramError for a program of another graph, or one that writes what it may not.
Schedule schedule(const Graph &graph, const std::vector<NodePtr> &programs, bool isForGpu);

} // namespace quadrel::mapped
