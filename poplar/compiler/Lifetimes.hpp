#pragma once

#include "compiler/kernel/Liveness.hpp"
#include "poplar/compiler/Schedule.hpp"

namespace quadrel::mapped {

/// The first and the last step that need a variable, as numbered in one walk of all the programs.
using Lifetime = compiler::LiveInterval;

/// The library calls' results that are used only after their call, and within its block. They need
/// memory only for a while. Any other variable keeps its value for as long as the engine is loaded.
std::map<Index, Lifetime> lifetimesOf(const Graph &graph, const Schedule &schedule);

} // namespace quadrel::mapped
