#include "compiler/cuda/Dataflow.hpp"

#include "compiler/cuda/Steps.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

Dataflow::Dataflow(KernelProgram &program, const Context &context)
    : readers(context.program.buffers.size()), writers(context.program.buffers.size()),
      steps_(program.main.steps), context_(context), isMoved_(steps_.size()) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    for (const TensorId tensor : readsOf(step))
      readers[tensor].insert(step);
    for (const TensorId tensor : resultsOf(steps_[step])) {
      writers[tensor].insert(step);
      if (const auto found = context.appends.find(tensor); found != context.appends.end())
        for (const Kernel *scatter : {&found->second.keys, &found->second.values}) {
          writers[scatter->results[0]].insert(step);
          std::set<TensorId> reads;
          for (const Operand &operand : scatter->inputs)
            addReads(operand, reads);
          for (const TensorId read : reads)
            readers[read].insert(step);
        }
    }
  }
  for (const Port &port : program.outputs)
    if (port.operand)
      readers[port.operand->tensor].insert(steps_.size());
}

Kernel *Dataflow::kernelAt(size_t step) {
  return step < steps_.size() && !isMoved_[step] ? std::get_if<Kernel>(&steps_[step]) : nullptr;
}

void Dataflow::addReads(const Operand &operand, std::set<TensorId> &tensors) const {
  tensors.insert(operand.tensor);
  if (const auto inlined = context_.inlined.find(operand.tensor); inlined != context_.inlined.end())
    for (const auto *operands : {&inlined->second.inputs, &inlined->second.extras})
      for (const Operand &inner : *operands)
        addReads(inner, tensors);
}

std::set<TensorId> Dataflow::readsOf(size_t step) const {
  std::set<TensorId> tensors;
  forEachOperand(steps_[step], [&](const Operand &operand) { addReads(operand, tensors); });
  return tensors;
}

int64_t Dataflow::usesIn(size_t step, TensorId tensor) const {
  int64_t uses = 0;
  forEachOperand(steps_[step], [&](const Operand &operand) {
    std::set<TensorId> tensors;
    addReads(operand, tensors);
    uses += tensors.contains(tensor) ? 1 : 0;
  });
  return uses;
}

bool Dataflow::canPutOff(size_t from, size_t to) const {
  return std::ranges::all_of(readsOf(from), [&](TensorId tensor) {
    const auto next = writers[tensor].upper_bound(from);
    return next == writers[tensor].end() || *next > to;
  });
}

bool Dataflow::canInline(const Kernel &kernel) const {
  return kernel.results.size() == 1 && writers[kernel.results[0]].size() == 1 &&
         context_.program.buffers[kernel.results[0]].isInArena();
}

std::optional<size_t> Dataflow::producerOf(size_t step, const Operand &extra) {
  const size_t from = writers[extra.tensor].empty() ? step : *writers[extra.tensor].begin();
  const Kernel *producer = from < step ? kernelAt(from) : nullptr;
  const bool isOwn = producer != nullptr && canInline(*producer) && extra.view.offset == 0 &&
                     extra.view.isContiguous() &&
                     elementCount(extra.view.shape()) == elementCount(producer->shape) &&
                     readers[extra.tensor] == std::set{step} && usesIn(step, extra.tensor) == 1 &&
                     canPutOff(from, step);
  return isOwn ? std::optional(from) : std::nullopt;
}

void Dataflow::move(size_t from, const std::set<size_t> &to) {
  for (const TensorId tensor : readsOf(from)) {
    readers[tensor].erase(from);
    readers[tensor].insert(to.begin(), to.end());
  }
  isMoved_[from] = true;
}

void Dataflow::eraseMoved() {
  size_t step = 0;
  std::erase_if(steps_, [&](const Step &) { return isMoved_[step++]; });
}

} // namespace quadrel::compiler::gpu
