#include "compiler/training/Recompute.hpp"

#include "compiler/kernel/InPlace.hpp"
#include "compiler/training/Editing.hpp"
#include "compiler/training/Loads.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

/// The cuts of least width such that no segment of several steps saves more than `limit`.
/// `savedBefore` and `widths` are by step.
std::pair<int64_t, std::set<size_t>> cutWithin(const Axes &savedBefore, const Axes &widths,
                                               int64_t limit) {
  const size_t count = savedBefore.size();
  Axes least(count, std::numeric_limits<int64_t>::max());
  std::vector<size_t> previous(count);
  least[0] = 0;
  for (size_t to = 1; to < count; ++to)
    for (size_t from = to; from-- > 0;) {
      if (from + 1 < to && savedBefore[to] - savedBefore[from] > limit)
        break;
      if (least[from] + widths[to] < least[to]) {
        least[to] = least[from] + widths[to];
        previous[to] = from;
      }
    }
  std::set<size_t> cuts;
  for (size_t cut = previous.back(); cut > 0; cut = previous[cut])
    cuts.insert(cut);
  return {least.back(), cuts};
}

/// A collective is not repeated, a scatter may have overwritten its operand, and the table of a
/// gather may lie off the device.
bool isRepeatable(const Step &step) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr && communicationOf(step) == nullptr &&
         !std::holds_alternative<ir::Scatter>(kernel->anchor) &&
         !std::holds_alternative<ir::Gather>(kernel->anchor);
}

/// Whether it reads far more than it leaves, as for a batch norm's statistics.
bool condenses(const Step &step) {
  constexpr int64_t leastRatio = 256;
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr && std::holds_alternative<ir::Reduce>(kernel->anchor) &&
         kernel->inputs.front().view.extent(1) >= leastRatio;
}

class Recomputer {
public:
  Recomputer(KernelProgram &program, const Sweeps &sweeps, const std::set<size_t> &segments,
             TensorStages &stages)
      : program_(program), sweeps_(sweeps), stages_(stages), steps_(sweeps.block->steps),
        kept_(keptActivations(sweeps, segments)), lastSegment_(*segments.rbegin()) {}

  void run() {
    for (const Step &step : std::span(steps_).subspan(sweeps_.firstBackward))
      forEachOperand(step, [&](const Operand &read) {
        if (sweeps_.activationAt(read.tensor) &&
            stageOf(read.tensor) != stageOf(resultsOf(step).front()))
          kept_.insert(read.tensor);
      });
    sweeps_.block->steps.resize(sweeps_.firstBackward);
    for (Step step : std::span(steps_).subspan(sweeps_.firstBackward)) {
      editOperands(step, [&](Operand &read) { read.tensor = again(read.tensor); });
      sweeps_.block->steps.push_back(std::move(step));
    }
  }

private:
  int64_t stageOf(TensorId tensor) const {
    return stages_.contains(tensor) ? stages_.at(tensor) : 0;
  }

  /// The tensor that the backward pass reads in place of this one.
  TensorId again(TensorId tensor) {
    const std::optional<size_t> maker = sweeps_.activationAt(tensor);
    if (!maker || *maker >= lastSegment_ || kept_.contains(tensor))
      return tensor;
    if (!copies_.contains(tensor)) {
      Step copy = steps_[*maker];
      editOperands(copy, [&](Operand &read) { read.tensor = again(read.tensor); });
      auto &kernel = std::get<Kernel>(copy);
      for (std::string &source : kernel.sources)
        source += " (recomputed)";
      for (TensorId &result : kernel.results) {
        const TensorId original =
            std::exchange(result, addTensor(program_, program_.tensors[result]));
        copies_[original] = result;
        if (stages_.contains(original))
          stages_[result] = stages_.at(original);
      }
      sweeps_.block->steps.push_back(std::move(copy));
    }
    return copies_.at(tensor);
  }

  KernelProgram &program_;
  const Sweeps &sweeps_;
  TensorStages &stages_;
  const std::vector<Step> steps_;
  std::set<TensorId> kept_;
  size_t lastSegment_;
  std::map<TensorId, TensorId> copies_;
};

} // namespace

std::set<size_t> chooseSegments(const KernelProgram &program, const Sweeps &sweeps, double share,
                                int64_t copies) {
  Axes savedBefore(sweeps.firstBackward + 1);
  for (const TensorId tensor : sweeps.savedActivations())
    savedBefore[sweeps.makers.at(tensor) + 1] += program.tensors[tensor].type.byteSize();
  std::partial_sum(savedBefore.begin(), savedBefore.end(), savedBefore.begin());
  const Axes widths = sweeps.crossingBytes(program);

  std::set<size_t> best;
  int64_t leastHeld = std::numeric_limits<int64_t>::max();
  for (int64_t limit = savedBefore.back() * 3 / 4; limit > 0 && limit * 1024 > savedBefore.back();
       limit = limit * 3 / 4)
    if (auto [kept, cuts] = cutWithin(savedBefore, widths, limit);
        (kept * copies) + limit < leastHeld) {
      leastHeld = (kept * copies) + limit;
      best = std::move(cuts);
    }
  const auto last = std::ranges::find_if(best, [&](size_t cut) {
    return static_cast<double>(savedBefore[cut]) >= share * static_cast<double>(savedBefore.back());
  });
  if (last != best.end())
    best.erase(std::next(last), best.end());
  return best;
}

std::set<TensorId> keptActivations(const Sweeps &sweeps, const std::set<size_t> &segments) {
  const std::vector<Step> &steps = sweeps.block->steps;
  const size_t lastSegment = segments.empty() ? 0 : *segments.rbegin();
  std::set<TensorId> kept;
  for (size_t index = 0; index < steps.size(); ++index)
    forEachOperand(steps[index], [&](const Operand &read) {
      const std::optional<size_t> maker = sweeps.activationAt(read.tensor);
      if (!maker)
        return;
      const bool isForward = index < sweeps.firstBackward;
      const bool isInLast = *maker >= lastSegment;
      if (isInLast ? !isForward
                   : !isRepeatable(steps[*maker]) || condenses(steps[*maker]) ||
                         (isForward && *segments.upper_bound(*maker) <= index))
        kept.insert(read.tensor);
    });
  return kept;
}

void recompute(KernelProgram &program, const Sweeps &sweeps, const std::set<size_t> &segments,
               TensorStages &stages) {
  if (!segments.empty())
    Recomputer(program, sweeps, segments, stages).run();
}

void recomputeToFit(KernelProgram &program, const ir::TrainingStep &training, int64_t memoryBytes) {
  using enum ir::TrainingStep::Recompute;
  if (training.recompute == Off)
    return;
  if (training.recompute == Auto) {
    const StageLoad load = loadsOf(program, training, {}, 1, 0, TrainingCosts::untimed()).front();
    // The rest is for the packing of temporaries, and for the libraries' workspaces.
    if ((load.idleBytes + load.loopBytes + load.workingBytes) / 7 <= memoryBytes / 8)
      return;
  }
  hoistGradients(program, training);
  const Sweeps sweeps(program, training);
  TensorStages none;
  recompute(program, sweeps, chooseSegments(program, sweeps, 1, 1), none);
  removeDeadCode(program);
  updateInPlace(program);
}

} // namespace quadrel::compiler
