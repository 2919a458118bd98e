// The divisions of a task that are worth pricing.
//
// Where a device gets just the boxes that it lacks, any axis may be cut into blocks. Where devices
// use collectives, a division that misses its operand's by one index costs a whole all-gather. So
// there a task either follows the split that an operand has, or begins a split of its weight that
// its readers can follow.
#pragma once

#include "compiler/shard/DeviceCosts.hpp"
#include "compiler/shard/Workload.hpp"

namespace quadrel::compiler {

class Proposals {
public:
  Proposals(const Workload &graph, int64_t ways, bool splitsWeights, const DeviceCosts &costs);

  /// At least one. Of those that cost the same, the first should be taken.
  std::vector<Division> of(size_t task, const Box &whole) const;

  // What became of the earlier tasks, which later proposals follow.
  void noteDivision(const TaskView &task, const Division &division);
  void noteGathered(TensorId tensor);

private:
  std::vector<Division> blocksOf(const IterationSpace &space, const Box &whole) const;
  std::vector<Division> following(const IterationSpace &space) const;
  std::vector<Division> ofWeights(const TaskView &task) const;
  bool dividesWeight(const IterationSpace &space, int64_t axis) const;
  Split splitForReaders(const TaskView &task, int64_t axis) const;

  const Workload &graph_;
  const DeviceCosts &costs_;
  int64_t ways_;
  bool splitsWeights_;
  /// By tensor: how its elements, in order, are dealt to the ways; and the views that read it.
  std::vector<std::optional<Split>> splits_;
  std::vector<std::vector<const View *>> readers_;
};

} // namespace quadrel::compiler
