#include "compiler/cuda/Inline.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// The most instructions that are worth repeating for each use of an index.
constexpr size_t shortBody = 12;

class Inliner {
public:
  explicit Inliner(KernelProgram &program) : program_(program), uses_(program.tensors.size()) {
    for (const Step &step : program.main.steps)
      forEachOperand(step, [&](const Operand &read) { ++uses_[read.tensor]; });
    for (const Port &port : program.outputs)
      if (port.operand)
        ++uses_[port.operand->tensor];
  }

  void rewrite(Block &block) {
    std::map<TensorId, const Kernel *> producers;
    for (Step &step : block.steps)
      std::visit(Overloaded{[&](const Kernel &kernel) { rewrite(kernel, producers); },
                            [&](Branch &branch) {
                              rewrite(branch.thenBlock);
                              rewrite(branch.elseBlock);
                            },
                            [&](Loop &loop) { rewrite(loop.body); }},
                 step);
    std::erase_if(block.steps, [&](const Step &step) {
      const auto *kernel = std::get_if<Kernel>(&step);
      return kernel != nullptr && kernel->results.size() == 1 &&
             inlined.contains(kernel->results[0]);
    });
  }

  InlinedTensors inlined;

private:
  bool canCompute(const Kernel &reader, const Operand &operand, const Kernel &producer) const {
    // A large transpose is only fast in a kernel of its own.
    const auto isTurned = [](const Operand &extra) {
      return elementCount(extra.view.shape()) >= 64 * smallTensor && turnOf(extra.view).rows > 1;
    };
    if (uses_[operand.tensor] != 1 || std::ranges::any_of(producer.extras, isTurned))
      return false;
    if (std::holds_alternative<ir::Gather>(reader.anchor) && &operand == &reader.inputs[1])
      return producer.body.instructions.size() <= shortBody;
    // The kernels of the other anchors read an input many times, or with no help from a view.
    const bool isInput = std::ranges::any_of(
        reader.inputs, [&](const Operand &input) { return &input == &operand; });
    const bool readsOnce = std::visit(
        []<typename Op>(const Op &) {
          return std::is_same_v<Op, Elementwise> || std::is_same_v<Op, Assemble> ||
                 std::is_same_v<Op, ir::Reduce> || std::is_same_v<Op, ir::ArgReduce> ||
                 std::is_same_v<Op, ir::Norm> || std::is_same_v<Op, ir::Softmax>;
        },
        reader.anchor);
    return readsOnce && (isInput || std::holds_alternative<Elementwise>(reader.anchor)) &&
           elementCount(operand.view.shape()) <= program_.tensors[operand.tensor].type.size();
  }

  void rewrite(const Kernel &kernel, std::map<TensorId, const Kernel *> &producers) {
    bool hasInlined = false;
    for (const auto *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *operands)
        if (const auto producer = producers.find(operand.tensor);
            producer != producers.end() && canCompute(kernel, operand, *producer->second)) {
          inlined.emplace(operand.tensor, *producer->second);
          hasInlined = true;
        }
    // Inlining goes one deep, so that a kernel's text and parameters stay bounded.
    if (std::holds_alternative<Elementwise>(kernel.anchor) && kernel.results.size() == 1 &&
        !kernel.extras.empty() && !hasInlined)
      producers[kernel.results[0]] = &kernel;
  }

  const KernelProgram &program_;
  std::vector<int64_t> uses_;
};

} // namespace

InlinedTensors inlineProducers(KernelProgram &program) {
  Inliner inliner(program);
  inliner.rewrite(program.main);
  return std::move(inliner.inlined);
}

} // namespace quadrel::compiler::gpu
