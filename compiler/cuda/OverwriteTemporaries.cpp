#include "compiler/cuda/OverwriteTemporaries.hpp"

#include "compiler/cuda/Anchors.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::compiler::gpu {
namespace {

/// A smaller tensor saves too little to be worth an order among its readers.
constexpr int64_t leastElements = 64 * smallTensor;

class Overwriter {
public:
  Overwriter(KernelProgram &program, const InlinedTensors &inlined, const KernelTest &mayOverwrite)
      : program_(program), inlined_(inlined), mayOverwrite_(mayOverwrite) {
    for (const Step &step : program.main.steps)
      forEachOperand(step, [&](const Operand &read) { count(read, 1); });
    for (const Port &port : program.outputs)
      if (port.operand)
        count(*port.operand, 1);
    for (const TensorInfo &tensor : program.tensors)
      if (tensor.reuses)
        ++unread_[*tensor.reuses];
  }

  void rewrite(Block &block) {
    std::set<TensorId> made;
    for (Step &step : block.steps) {
      if (auto *loop = std::get_if<Loop>(&step)) {
        rewrite(loop->body);
      } else if (const auto *kernel = std::get_if<Kernel>(&step)) {
        if (elementCount(kernel->shape) >= leastElements && mayOverwrite_(*kernel))
          overwrite(*kernel, made);
        forEachOperand(step, [&](const Operand &read) { count(read, -1); });
        for (const TensorId result : kernel->results)
          if (const TensorId owner = ownerOf(program_, result);
              owner == result || made.contains(owner))
            made.insert(result);
      }
    }
  }

private:
  void count(const Operand &read, int64_t change) {
    if (const auto producer = inlined_.find(read.tensor); producer != inlined_.end())
      for (const auto *operands : {&producer->second.inputs, &producer->second.extras})
        for (const Operand &operand : *operands)
          count(operand, change);
    else
      unread_[read.tensor] += change;
  }

  void overwrite(const Kernel &kernel, const std::set<TensorId> &made) {
    TensorInfo &result = program_.tensors[kernel.results[0]];
    for (const Operand &extra : kernel.extras)
      if (!result.reuses && made.contains(extra.tensor) && unread_[extra.tensor] == 1 &&
          readsWhole(program_, extra) &&
          program_.tensors[extra.tensor].type.dtype == result.type.dtype)
        result.reuses = extra.tensor;
  }

  KernelProgram &program_;
  const InlinedTensors &inlined_;
  const KernelTest &mayOverwrite_;
  /// By tensor, how many reads are still to come.
  std::unordered_map<TensorId, int64_t> unread_;
};

} // namespace

void overwriteTemporaries(KernelProgram &program, const InlinedTensors &inlined,
                          const KernelTest &mayOverwrite) {
  Overwriter(program, inlined, mayOverwrite).rewrite(program.main);
}

} // namespace quadrel::compiler::gpu
