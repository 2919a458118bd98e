// The ways to spread a step of training over replicas and stages, with and without recomputation.
#pragma once

#include "compiler/shard/Spreading.hpp"
#include "compiler/training/Loads.hpp"

namespace quadrel::compiler {

struct TrainingPlan {
  /// One replica's. The caller has yet to run updateInPlace() on it.
  KernelProgram program;
  /// Empty if there is one stage.
  TensorStages stageOf;
  int64_t replicas = 1;
  tile::Training description;
  /// By stage.
  std::vector<StageLoad> loads;
  /// Estimates: the cycles of a step, and the most by which a device is overfilled.
  double cycles = 0;
  int64_t overflowBytes = 0;

  int64_t stages() const { return std::ssize(loads); }
};

/// The program has been through hoistGradients(). There is at least one plan, and the quickest is
/// first. Throws an InputError if the step asks for replicas or stages that it cannot have.
std::vector<TrainingPlan> trainingPlansOf(KernelProgram program, const ir::TrainingStep &training,
                                          Spreading::Shard shard, int64_t devices,
                                          const TrainingCosts &costs);

} // namespace quadrel::compiler
