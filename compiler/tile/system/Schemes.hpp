// The sharder's plans for chips, each with a way to share out a tile's memory.
#pragma once

#include "compiler/shard/Ranking.hpp"
#include "compiler/tile/plan/LowerProgram.hpp"
#include "compiler/tile/plan/Planner.hpp"
#include "compiler/tile/system/Tasks.hpp"
#include "compiler/training/TrainingPlans.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::compiler {

/// How a tile's memory is shared out, in bytes. A chip that does not stream has no limits.
struct Budget {
  bool streams = false;
  /// For the weights that stay; for the other tensors; of that, for what one slice of a task reads
  /// and writes; and for what is on its way in or out.
  int64_t resident = 0;
  int64_t held = 0;
  int64_t slice = 0;
  int64_t inFlight = 0;
  /// What the plans of ops may not count on.
  int64_t setAside = 0;
  MemoryPolicy policy = memoryPolicies[0];
  /// How many came before it.
  int tries = 0;
  /// For a step of training, the policy's share is of the whole tile and not of what is free, so
  /// that ops that are alike get the same plan.
  bool isTraining = false;
  /// The part of `resident` that its loop reads in every trip, and about what its temporaries take.
  int64_t looped = 0;
  int64_t working = 0;

  /// Each stage of such a step has its own. Slices follow this one.
  std::vector<Budget> stages;

  const Budget &ofChip(int64_t chip) const { return stages.empty() ? *this : stages[chip]; }

  /// Of a chip's fullest tile: its bytes of weights, and by how many it is over.
  struct Overflow {
    int64_t weightBytes = 0;
    int64_t excess = 0;
  };
  /// The next to try, if there is one.
  std::optional<Budget> leaner(const std::vector<Overflow> &chips, int64_t tileBytes) const;

private:
  std::optional<Budget> leanerStage(int64_t weightBytes, int64_t excess, int64_t tileBytes) const;
};

struct Scheme : ShardPlan {
  const TaskGraph *graph = nullptr;
  /// The first to try.
  Budget budget;
  /// Set for a step of training that has its own stages. Tensors then go both ways between them,
  /// straight from the stage that makes them, and the budget has room for every variable.
  bool isTraining = false;
};

/// Those that are thought to fit, best first; or else the one that comes nearest. `streamed` is the
/// graph for schemes that stream, and null if none may. Throws an InputError for a wrong pin.
std::vector<Scheme> rankSchemes(const TaskGraph &resident, const TaskGraph *streamed,
                                const Spreading &spreading, Planner &planner);

/// The target as the planner of a step of training should see it. Such a step has thousands of
/// different exchanges, and each message takes code, so a message is given a price.
Target planningTargetOf(Target target);

/// What the plans of a step of training are priced with. They refer to the planner.
TrainingCosts trainingCostsOf(Planner &planner, DType partials, bool mayStream);

/// The scheme of one replica of such a plan, whose tasks the graph has. It streams unless that is
/// off.
Scheme schemeOf(const TrainingPlan &plan, const TaskGraph &graph, Spreading::Streaming streaming,
                const Target &target);

/// The tiles that compute on a chip that streams. The others drive its transfers.
int64_t computeTiles(const Target &target);

} // namespace quadrel::compiler
