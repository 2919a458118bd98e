// Pipelining: which run of tasks each stage takes.
#pragma once

#include "compiler/shard/Divide.hpp"

namespace quadrel::compiler {

/// What the stages are priced with. Bytes are for one chip.
struct StageLimits {
  int64_t weightBytes = 0;
  int64_t activeBytes = 0;
  /// Cycles for each byte that is beyond a limit, and for each that goes to the next stage.
  double overflowCycles = 0;
  double linkCycles = 0;
};

struct Staging {
  /// By task.
  Axes stageOf;
  /// By stage, for one of its chips.
  std::vector<double> cycles;
  Axes weightBytes;
};

/// At most that many stages, of which the slowest is as quick as it can be.
Axes balanceStages(const std::vector<DividedTask> &tasks, int64_t stages,
                   const StageLimits &limits);

Staging priceStages(const std::vector<DividedTask> &tasks, Axes stageOf, const StageLimits &limits);

} // namespace quadrel::compiler
