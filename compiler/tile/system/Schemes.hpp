// The sharder's plans for chips, each with a way to share out a tile's memory.
#pragma once

#include "compiler/shard/Ranking.hpp"
#include "compiler/tile/plan/LowerProgram.hpp"
#include "compiler/tile/system/Budget.hpp"
#include "compiler/tile/system/Tasks.hpp"
#include "compiler/training/TrainingPlans.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::compiler {

struct Scheme : ShardPlan {
  /// Null for one chip with nothing off it, which needs no tasks.
  const TaskGraph *graph = nullptr;
  /// The first to try.
  Budget budget;
  /// Set for a step of training that has its own stages. Tensors then go both ways between them,
  /// straight from the stage that makes them, and the budget has room for every variable.
  bool isTraining = false;
};

/// Those that are thought to fit, best first, and then one that only may; or else the one that
/// comes nearest. `streamed` is the graph for schemes that stream, and null if none may. Throws an
/// InputError for a wrong pin.
std::vector<Scheme> rankSchemes(const TaskGraph &resident, const TaskGraph *streamed,
                                const Spreading &spreading, Planner &planner);

/// What the plans of a step of training are priced with. They refer to the planner.
TrainingCosts trainingCostsOf(Planner &planner, DType partials, bool mayStream);

/// The scheme of one replica of such a plan, whose tasks the graph has. It streams unless that is
/// off.
Scheme schemeOf(const TrainingPlan &plan, const TaskGraph &graph, Spreading::Streaming streaming,
                const Target &target);

/// What one of so many chips pays for each byte that its SRAM has no room for.
double overflowCyclesOf(const Target &target, int64_t chips, bool streams);

/// The tiles that compute on a chip that streams. The others drive its transfers.
int64_t computeTiles(const Target &target);

} // namespace quadrel::compiler
