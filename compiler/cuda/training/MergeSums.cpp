#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::compiler::gpu {
namespace {

/// Each sum takes a register for every column that a thread has.
constexpr size_t mostSums = 6;
/// How many steps apart two sums may be.
constexpr size_t farthest = 32;

bool isVariance(const Kernel &kernel) {
  return std::get<ir::Reduce>(kernel.anchor).combine == ir::Combine::Variance;
}

/// Null unless the step sums the rows of a large float matrix, or takes their variance.
const Kernel *columnSumsOf(const Step &step) {
  const auto *kernel = std::get_if<Kernel>(&step);
  const auto *reduce = kernel != nullptr ? std::get_if<ir::Reduce>(&kernel->anchor) : nullptr;
  return reduce != nullptr && (reduce->combine == ir::Combine::Sum || isVariance(*kernel)) &&
                 accumulatorOf(kernel->anchorType) == DType::F32 && kernel->shape[2] > 1 &&
                 elementCount(kernel->inputs[0].view.shape()) >= smallTensor
             ? kernel
             : nullptr;
}

/// The second kernel may read the first one's results, as whole extras.
Kernel merged(const Kernel &first, const Kernel &second) {
  const bool hasVariance = isVariance(first) || isVariance(second);
  Kernel kernel = anchorOnly(isVariance(second) ? second : first);
  if (!hasVariance)
    kernel.inputs.insert(kernel.inputs.end(), second.inputs.begin(), second.inputs.end());
  kernel.sources = first.sources;
  kernel.sources.insert(kernel.sources.end(), second.sources.begin(), second.sources.end());
  BodyWriter writer(kernel);
  for (const Kernel *part : {&first, &second}) {
    const std::int32_t shift = hasVariance      ? (isVariance(*part) ? 0 : 1)
                               : part == &first ? 0
                                                : std::ssize(first.inputs);
    const std::vector<std::int32_t> values = writer.copy(
        *part, part->body.results, [&](std::int32_t value) -> std::optional<std::int32_t> {
          if (const Instruction &own = part->body.instructions[value];
              own.kind == Instruction::Kind::Anchor)
            return writer.add(
                {.kind = own.kind, .type = own.type, .operands = {anchorIndexOf(own) + shift}});
          const Operand *extra = extraAt(*part, value);
          const auto found =
              std::ranges::find(kernel.results, extra != nullptr ? extra->tensor : -1);
          return found != kernel.results.end()
                     ? std::optional(kernel.body.results[found - kernel.results.begin()])
                     : std::nullopt;
        });
    kernel.body.results.insert(kernel.body.results.end(), values.begin(), values.end());
    kernel.results.insert(kernel.results.end(), part->results.begin(), part->results.end());
  }
  return kernel;
}

class Merger {
public:
  explicit Merger(const KernelProgram &program) : program_(program) {}

  void add(Step step) {
    const auto *kernel = std::get_if<Kernel>(&step);
    if (kernel != nullptr && std::holds_alternative<Elementwise>(kernel->anchor) &&
        kernel->results.size() == 1)
      terms_[kernel->results[0]] = kernel->extras;
    if (const Kernel *sums = columnSumsOf(step))
      for (size_t back = 1; back <= std::min(farthest, steps.size()); ++back)
        if (const Kernel *earlier = columnSumsOf(steps[steps.size() - back]);
            earlier != nullptr && areSiblings(*earlier, *sums) && join(steps.size() - back, *sums))
          return;
    steps.push_back(std::move(step));
  }

  std::vector<Step> steps;

private:
  /// The large tensors that a kernel's terms are, or are made from.
  std::set<TensorId> summedBy(const Kernel &kernel) const {
    std::set<TensorId> tensors;
    for (const Operand &input : kernel.inputs) {
      tensors.insert(input.tensor);
      if (const auto terms = terms_.find(input.tensor); terms != terms_.end())
        for (const Operand &extra : terms->second)
          if (readsWhole(program_, extra))
            tensors.insert(extra.tensor);
    }
    return tensors;
  }

  bool areSiblings(const Kernel &a, const Kernel &b) const {
    if (a.inputs[0].view.shape() != b.inputs[0].view.shape())
      return false;
    if (isVariance(a) || isVariance(b))
      return a.inputs.size() + b.inputs.size() == 2 && a.inputs[0].tensor == b.inputs[0].tensor &&
             a.inputs[0].view == b.inputs[0].view;
    const std::set<TensorId> first = summedBy(a);
    return a.inputs.size() + b.inputs.size() <= mostSums &&
           std::ranges::any_of(summedBy(b),
                               [&](TensorId tensor) { return first.contains(tensor); });
  }

  /// Moves the earlier kernel to the end, as part of `later`, and the steps that depend on it
  /// beyond that. It fails if `later` needs one of those.
  bool join(size_t at, const Kernel &later) {
    const Kernel &earlier = std::get<Kernel>(steps[at]);
    std::set<TensorId> delayed(earlier.results.begin(), earlier.results.end());
    const auto isDelayed = [&](const Operand &read) { return delayed.contains(read.tensor); };
    std::vector<bool> moves(steps.size() - at);
    for (size_t step = at + 1; step < steps.size(); ++step) {
      forEachOperand(steps[step], [&](const Operand &read) {
        moves[step - at] = moves[step - at] || isDelayed(read);
      });
      if (moves[step - at] && communicationOf(steps[step]) != nullptr)
        return false;
      if (moves[step - at])
        delayed.insert(resultsOf(steps[step]).begin(), resultsOf(steps[step]).end());
    }
    const auto isMissing = [&](const Operand &extra) {
      return isDelayed(extra) && !(std::ranges::count(earlier.results, extra.tensor) > 0 &&
                                   readsWhole(program_, extra));
    };
    if (std::ranges::any_of(later.inputs, isDelayed) ||
        std::ranges::any_of(later.extras, isMissing))
      return false;
    std::vector<Step> stays;
    std::vector<Step> last{merged(earlier, later)};
    for (size_t step = at + 1; step < steps.size(); ++step)
      (moves[step - at] ? last : stays).push_back(std::move(steps[step]));
    steps.resize(at);
    std::ranges::move(stays, std::back_inserter(steps));
    // The merged kernel may have a sibling that neither part had.
    std::ranges::for_each(last, [&](Step &step) { add(std::move(step)); });
    return true;
  }

  const KernelProgram &program_;
  /// What each pointwise result is made from.
  std::unordered_map<TensorId, std::vector<Operand>> terms_;
};

} // namespace

void mergeSums(const KernelProgram &program, Block &block) {
  Merger merger(program);
  for (Step &step : block.steps)
    merger.add(std::move(step));
  block.steps = std::move(merger.steps);
}

} // namespace quadrel::compiler::gpu
