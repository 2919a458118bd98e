// Pipelining: which run of tasks each stage takes.
#pragma once

#include "compiler/shard/Divide.hpp"

namespace quadrel::compiler {

struct Staging {
  /// By task.
  Axes stageOf;
  /// By stage, for one of its devices.
  std::vector<double> cycles;
  Axes weightBytes;
  /// The cycles if nothing had to stream, nor go to the next stage.
  std::vector<double> workCycles;
};

/// At most that many stages, of which the slowest is as quick as it can be.
Axes balanceStages(const std::vector<DividedTask> &tasks, int64_t stages,
                   const StageLimits &limits);

Staging priceStages(const std::vector<DividedTask> &tasks, Axes stageOf, const StageLimits &limits);

} // namespace quadrel::compiler
