#include "compiler/training/Sweeps.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

using Origin = Sweeps::Origin;

template <typename... Anchors> bool hasAnchor(const Step &step) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr && (std::holds_alternative<Anchors>(kernel->anchor) || ...);
}

/// The tensors with which samples enter the block.
std::set<TensorId> entriesOf(const KernelProgram &program, const Loop *loop) {
  if (loop != nullptr)
    return {loop->carried[tripIndex]};
  std::set<TensorId> inputs;
  for (const Port &port : program.inputs)
    if (port.operand && port.role == ir::ParameterRole::Input && port.type.size() > 1)
      inputs.insert(port.operand->tensor);
  return inputs;
}

Origin originOf(const Step &step, const Sweeps &sweeps, const std::set<TensorId> &entries,
                const KernelProgram &program) {
  if (sweeps.loop != nullptr && hasAnchor<ir::Gather>(step) &&
      std::get<Kernel>(step).extras.empty() &&
      entries.contains(std::get<Kernel>(step).inputs[1].tensor))
    return Origin::Inputs;
  bool hasSamples = sweeps.loop != nullptr;
  bool isCheap = hasAnchor<Elementwise, Assemble>(step);
  forEachOperand(step, [&](const Operand &read) {
    const auto maker = sweeps.makers.find(read.tensor);
    const Origin origin = entries.contains(read.tensor)  ? Origin::Inputs
                          : maker == sweeps.makers.end() ? Origin::Weights
                                                         : sweeps.origins[maker->second];
    const TensorInfo &info = program.tensors[read.tensor];
    const bool isCarried =
        sweeps.loop != nullptr && std::ranges::count(sweeps.loop->carried, read.tensor) > 0;
    hasSamples |= origin != Origin::Weights;
    isCheap &= origin == Origin::Inputs || (origin == Origin::Weights && !isCarried &&
                                            (info.prepared || info.type.size() == 1));
  });
  if (!hasSamples)
    return Origin::Weights;
  return isCheap ? Origin::Inputs : Origin::Activations;
}

} // namespace

bool isBackward(const Step &step) {
  const std::vector<std::string> &sources = sourcesOf(step);
  return !sources.empty() && sources.front().ends_with(" (backward)");
}

Sweeps::Sweeps(KernelProgram &program, const ir::TrainingStep &training)
    : loop(accumulationOf(program, training)), block(loop != nullptr ? &loop->body : &program.main),
      firstBackward(block->steps.size()) {
  const std::set<TensorId> entries = entriesOf(program, loop);
  for (size_t index = 0; index < block->steps.size(); ++index) {
    const Step &step = block->steps[index];
    origins.push_back(originOf(step, *this, entries, program));
    for (const TensorId result : resultsOf(step))
      makers[result] = index;
    if (isBackward(step) && origins.back() == Origin::Activations)
      firstBackward = std::min(firstBackward, index);
  }
}

std::optional<size_t> Sweeps::activationAt(TensorId tensor) const {
  const auto maker = makers.find(tensor);
  return maker != makers.end() && maker->second < firstBackward &&
                 origins[maker->second] == Origin::Activations
             ? std::optional(maker->second)
             : std::nullopt;
}

Axes Sweeps::crossingBytes(const KernelProgram &program) const {
  std::map<TensorId, size_t> lastReaders;
  for (size_t index = 0; index < firstBackward; ++index)
    forEachOperand(block->steps[index],
                   [&](const Operand &read) { lastReaders[read.tensor] = index; });
  Axes bytes(firstBackward + 1);
  for (const auto &[tensor, last] : lastReaders)
    if (const std::optional<size_t> maker = activationAt(tensor)) {
      bytes[*maker + 1] += program.tensors[tensor].type.byteSize();
      bytes[last + 1] -= program.tensors[tensor].type.byteSize();
    }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

std::set<TensorId> Sweeps::savedActivations() const {
  std::set<TensorId> saved;
  for (const Step &step : std::span(block->steps).subspan(firstBackward))
    forEachOperand(step, [&](const Operand &read) {
      if (activationAt(read.tensor))
        saved.insert(read.tensor);
    });
  return saved;
}

void hoistGradients(KernelProgram &program, const ir::TrainingStep &training) {
  const Sweeps sweeps(program, training);
  std::vector<Step> steps = std::exchange(sweeps.block->steps, {});
  // By step: the steps of the backward pass that it reads, and whether a product waits for it.
  std::vector<std::set<size_t>> sources(steps.size());
  std::vector<bool> feedsProduct(steps.size());
  for (size_t index = steps.size(); index-- > sweeps.firstBackward;) {
    const bool isProduct = hasAnchor<ir::Contract, ir::Convolve, ir::Attention>(steps[index]);
    forEachOperand(steps[index], [&](const Operand &read) {
      if (const auto maker = sweeps.makers.find(read.tensor);
          maker != sweeps.makers.end() && maker->second >= sweeps.firstBackward &&
          maker->second != index) {
        sources[index].insert(maker->second);
        feedsProduct[maker->second] =
            feedsProduct[maker->second] || feedsProduct[index] || isProduct;
      }
    });
  }

  std::vector<std::vector<size_t>> followers(steps.size());
  std::vector<size_t> fixed;
  for (size_t index = 0; index < steps.size(); ++index)
    if (feedsProduct[index] || sources[index].empty())
      fixed.push_back(index);
    else
      for (const size_t source : sources[index])
        followers[source].push_back(index);
  for (std::vector<size_t> ready(fixed.rbegin(), fixed.rend()); !ready.empty();) {
    const size_t index = ready.back();
    ready.pop_back();
    sweeps.block->steps.push_back(std::move(steps[index]));
    std::ranges::reverse(followers[index]);
    for (const size_t follower : followers[index]) {
      sources[follower].erase(index);
      if (sources[follower].empty())
        ready.push_back(follower);
    }
  }
}

} // namespace quadrel::compiler
