#include "compiler/training/Loads.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

using Memory = tile::Training::Memory;
using Use = int64_t Memory::*;

class LoadCounter {
public:
  LoadCounter(KernelProgram &program, const ir::TrainingStep &training, const TensorStages &stages,
              int64_t count, const TrainingCosts &costs)
      : program_(program), training_(training), stages_(stages), costs_(costs),
        sweeps_(program, training), loads_(count) {}

  std::vector<StageLoad> run(size_t sums) && {
    noteUses(sums);
    if (sweeps_.loop != nullptr)
      for (const Step &step : sweeps_.loop->body.steps)
        count(step, true);
    for (const Step &step : program_.main.steps)
      if (!isAccumulation(step, training_))
        count(step, false);
    countTemporaries();
    return std::move(loads_);
  }

private:
  int64_t bytesOf(TensorId tensor) const { return program_.tensors[tensor].type.byteSize(); }
  int64_t stageOf(TensorId tensor) const {
    return stages_.contains(tensor) ? stages_.at(tensor) : 0;
  }

  void noteUses(size_t sums) {
    for (int64_t number = 0; number < std::ssize(program_.inputs); ++number) {
      const Port &port = program_.inputs[number];
      if (!port.operand)
        continue;
      const bool isState = std::ranges::binary_search(training_.optimiserState, number);
      if (port.role != ir::ParameterRole::Input)
        lasting_[port.operand->tensor] = isState ? &Memory::optimiserState : &Memory::weights;
      else if (port.type.size() > 1)
        fromInputs_.insert(port.operand->tensor);
    }
    if (sweeps_.loop == nullptr)
      return;
    for (size_t i = 0; i < sweeps_.loop->carried.size(); ++i)
      lasting_[sweeps_.loop->carried[i]] =
          i < firstSum + sums ? &Memory::gradients : &Memory::activations;
    for (const Step &step : program_.main.steps)
      forEachOperand(step, [&](const Operand &read) {
        if (fromInputs_.contains(read.tensor) && std::holds_alternative<Kernel>(step))
          fromInputs_.insert(resultsOf(step).begin(), resultsOf(step).end());
      });
  }

  void count(const Step &step, bool isInLoop) {
    const int64_t stage = stageOf(resultsOf(step).front());
    StageLoad &load = loads_[stage];
    double &cycles = isInLoop ? load.tripCycles : load.onceCycles;
    cycles += costs_.cyclesOfStep(program_, step);
    forEachOperand(step, [&](const Operand &read) {
      if (!counted_.emplace(stage, read.tensor).second)
        return;
      const int64_t bytes = bytesOf(read.tensor);
      const bool isWeight = program_.tensors[read.tensor].prepared.has_value();
      const bool isTable = isInLoop &&
                           std::ranges::count(sweeps_.loop->carried, read.tensor) == 0 &&
                           costs_.looksUp(program_, step, read.tensor);
      if (const auto use = lasting_.find(read.tensor); use != lasting_.end() || isWeight) {
        load.memory.*(isWeight ? &Memory::weights : use->second) += bytes;
        (isInLoop && !isTable ? load.loopBytes : load.idleBytes) += bytes;
      } else if (isInLoop && !sweeps_.makers.contains(read.tensor)) {
        (fromInputs_.contains(read.tensor) ? load.memory.activations : load.memory.weights) +=
            bytes;
        (isTable ? load.idleBytes : load.loopBytes) += bytes;
      } else if (stages_.contains(read.tensor) && stageOf(read.tensor) != stage) {
        cycles += costs_.linkCycles * static_cast<double>(bytes);
      }
    });
  }

  /// Outside a loop, the casts of weights and the gradients are temporaries too.
  Use useOf(size_t maker, const Step &lastReader) const {
    if (sweeps_.loop != nullptr)
      return &Memory::activations;
    if (sweeps_.origins[maker] == Sweeps::Origin::Weights)
      return &Memory::weights;
    const bool isRepeated =
        !sourcesOf(lastReader).empty() && sourcesOf(lastReader).front().ends_with(" (recomputed)");
    return maker < sweeps_.firstBackward || isBackward(lastReader) || isRepeated
               ? &Memory::activations
               : &Memory::gradients;
  }

  void countTemporaries() {
    const std::vector<Step> &steps = sweeps_.block->steps;
    std::map<TensorId, size_t> lastReaders;
    for (size_t index = 0; index < steps.size(); ++index)
      forEachOperand(steps[index], [&](const Operand &read) {
        if (sweeps_.makers.contains(read.tensor))
          lastReaders[read.tensor] = index;
      });
    struct Change {
      int64_t stage;
      Use use;
      int64_t bytes;
    };
    std::vector<std::vector<Change>> changes(steps.size() + 1);
    for (const auto &[tensor, last] : lastReaders) {
      const size_t maker = sweeps_.makers.at(tensor);
      const Use use = useOf(maker, steps[last]);
      changes[maker].push_back({stageOf(tensor), use, bytesOf(tensor)});
      changes[last + 1].push_back({stageOf(tensor), use, -bytesOf(tensor)});
    }

    std::vector<Memory> live(loads_.size());
    std::vector<Memory> most(loads_.size());
    for (std::vector<Change> &atOnce : changes) {
      std::ranges::sort(atOnce, {}, &Change::bytes);
      for (const auto &[stage, use, bytes] : atOnce) {
        Memory &now = live[stage];
        most[stage].*use = std::max(most[stage].*use, now.*use += bytes);
        loads_[stage].workingBytes =
            std::max(loads_[stage].workingBytes, now.weights + now.gradients + now.activations);
      }
    }
    for (size_t stage = 0; stage < loads_.size(); ++stage)
      for (const Use use : {&Memory::weights, &Memory::gradients, &Memory::activations})
        loads_[stage].memory.*use += most[stage].*use;
  }

  const KernelProgram &program_;
  const ir::TrainingStep &training_;
  const TensorStages &stages_;
  const TrainingCosts &costs_;
  const Sweeps sweeps_;
  std::vector<StageLoad> loads_;
  /// The parameters in buffers, and what the loop carries.
  std::map<TensorId, Use> lasting_;
  std::set<TensorId> fromInputs_;
  std::set<std::pair<int64_t, TensorId>> counted_;
};

} // namespace

std::vector<StageLoad> loadsOf(KernelProgram &program, const ir::TrainingStep &training,
                               const TensorStages &stages, int64_t count, size_t sums,
                               const TrainingCosts &costs) {
  return LoadCounter(program, training, stages, count, costs).run(sums);
}

} // namespace quadrel::compiler
