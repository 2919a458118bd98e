// The sharder's plans for chips, each with a way to share out a tile's memory.
#pragma once

#include "compiler/shard/Ranking.hpp"
#include "compiler/tile/plan/LowerProgram.hpp"
#include "compiler/tile/plan/Planner.hpp"
#include "compiler/tile/system/Tasks.hpp"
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

  /// The next to try, if there is one, when a tile with so many bytes of weights was `excess` over.
  std::optional<Budget> leaner(int64_t weightBytes, int64_t excess) const;
};

struct Scheme : ShardPlan {
  const TaskGraph *graph = nullptr;
  /// The first to try.
  Budget budget;
};

/// Those that are thought to fit, best first; or else the one that comes nearest. `streamed` is the
/// graph for schemes that stream, and null if none may. Throws an InputError for a wrong pin.
std::vector<Scheme> rankSchemes(const TaskGraph &resident, const TaskGraph *streamed,
                                const Spreading &spreading, Planner &planner);

/// The tiles that compute on a chip that streams. The others drive its transfers.
int64_t computeTiles(const Target &target);

} // namespace quadrel::compiler
