#include "compiler/cuda/Inline.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/LongAttention.hpp"
#include "compiler/cuda/Lookup.hpp"
#include "compiler/cuda/MatrixVector.hpp"
#include "compiler/cuda/Stems.hpp"
#include "compiler/cuda/Steps.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// What a kernel's text holds, with all that is inlined into it.
struct Size {
  size_t pointers = 0;
  size_t instructions = 0;
};

constexpr Size largestProducer{16, 64};
/// The most instructions that are worth repeating for each use of an index.
constexpr size_t shortBody = 12;
constexpr int64_t largeTensor = 64 * smallTensor;

bool readsInputOnce(const Context &context, const Kernel &kernel, size_t input) {
  const Anchor &anchor = kernel.anchor;
  if (std::holds_alternative<ir::Scatter>(anchor))
    return input == 2 && kernel.inputs[2].view.extent(1) == 1;
  if (isStem(kernel))
    return input == 1;
  // The few rows of these are read once by each block.
  if (input == 0 && !context.isTraining &&
      (absorbsNeighbours(context, kernel) || isDecoding(context, kernel)))
    return true;
  return readsInputsOnce(anchor) || (input == 0 && computesQueries(context, kernel));
}

/// A large transpose is only fast in a kernel of its own.
bool isTurned(const Operand &operand) {
  return elementCount(operand.view.shape()) >= largeTensor && turnOf(operand.view).rows > 1;
}

/// Finding a piece takes some arithmetic, which a read of single elements would repeat for each.
bool breaksPieces(const Operand &operand, const Kernel &producer) {
  return !std::holds_alternative<Elementwise>(producer.anchor) &&
         elementCount(producer.shape) >= largeTensor &&
         runOf(operand.view) < std::min<int64_t>(pieceOf(producer), 4);
}

/// Such as the product of a dynamic scale and those of the weights, which is one for each column.
bool isScaleOfCodes(const Kernel &reader, const Kernel &producer) {
  return !reader.encodings.empty() && std::holds_alternative<Elementwise>(producer.anchor) &&
         std::ranges::any_of(reader.extras, [&](const Operand &extra) {
           return extra.tensor == producer.results[0] && asRows(extra.view).stride(0) == 0;
         });
}

class Inliner {
public:
  Inliner(KernelProgram &program, const Context &context)
      : program_(program), context_(context), uses_(program.tensors.size()),
        bound_(boundTensorsOf(program)) {
    for (const Step &step : program.main.steps)
      forEachOperand(step, [&](const Operand &read) { ++uses_[read.tensor]; });
    for (const Port &port : program.outputs)
      if (port.operand)
        ++uses_[port.operand->tensor];
    for (const TensorInfo &tensor : program.tensors)
      if (tensor.reuses)
        overwritten_.insert(*tensor.reuses);
  }

  void rewrite(Block &block) {
    std::map<TensorId, const Kernel *> producers;
    Readers readers;
    for (Step &step : block.steps) {
      forgetStaleProducers(step, readers, producers);
      std::visit(Overloaded{[&](const Kernel &kernel) { rewrite(kernel, producers); },
                            [&](Branch &branch) {
                              rewrite(branch.thenBlock);
                              rewrite(branch.elseBlock);
                            },
                            [&](Loop &loop) { rewrite(loop.body); }},
                 step);
      if (const TensorId result = resultsOf(step).front(); producers.contains(result))
        noteOverwrittenReads(*producers[result], result, readers);
    }
    std::erase_if(block.steps, [&](const Step &step) {
      const auto *kernel = std::get_if<Kernel>(&step);
      return kernel != nullptr && kernel->results.size() == 1 &&
             inlined.contains(kernel->results[0]);
    });
  }

  InlinedTensors inlined;

private:
  /// For each tensor that a step will overwrite, the results of the producers that read it.
  using Readers = std::multimap<TensorId, TensorId>;

  void noteOverwrittenReads(const Kernel &kernel, TensorId producer, Readers &readers) const {
    for (const auto *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *operands)
        if (const auto inner = inlined.find(operand.tensor); inner != inlined.end())
          noteOverwrittenReads(inner->second, producer, readers);
        else if (overwritten_.contains(operand.tensor))
          readers.emplace(operand.tensor, producer);
  }

  /// A producer cannot be put off to a step that overwrites its operand, nor beyond it.
  void forgetStaleProducers(const Step &step, const Readers &readers,
                            std::map<TensorId, const Kernel *> &producers) const {
    for (const TensorId result : resultsOf(step))
      if (const std::optional<TensorId> old = program_.tensors[result].reuses)
        for (auto [reader, end] = readers.equal_range(*old); reader != end; ++reader)
          producers.erase(reader->second);
  }

  Size sizeOf(const Kernel &kernel) const {
    Size size{0, kernel.body.instructions.size()};
    for (const auto *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *operands) {
        const auto found = inlined.find(operand.tensor);
        const Size its = found == inlined.end() ? Size{1, 0} : sizeOf(found->second);
        size = {size.pointers + its.pointers, size.instructions + its.instructions};
      }
    return size;
  }

  /// Putting off such a kernel would keep a large tensor alive for the sake of a small one.
  bool picksFromMuchMore(const Kernel &kernel) const {
    const auto isMuchMore = [&](const Operand &operand) {
      const TensorInfo &tensor = program_.tensors[operand.tensor];
      return !tensor.prepared && !bound_.contains(operand.tensor) &&
             tensor.type.size() >= std::max(largeTensor, 8 * elementCount(kernel.shape));
    };
    return std::ranges::any_of(kernel.inputs, isMuchMore) ||
           std::ranges::any_of(kernel.extras, isMuchMore);
  }

  /// Whether the reader has every use of the producer's result, and reads no more than all of it.
  bool canCompute(const Kernel &reader, const Kernel &producer) const {
    const TensorId tensor = producer.results[0];
    const Size size = sizeOf(producer);
    const bool isGather = std::holds_alternative<ir::Gather>(reader.anchor);
    if (isScaleOfCodes(reader, producer))
      return uses_[tensor] == 1 && size.instructions <= shortBody;
    size_t reads = 0;
    int64_t elements = 0;
    for (const auto *operands : {&reader.inputs, &reader.extras})
      for (const Operand &operand : *operands) {
        if (operand.tensor != tensor)
          continue;
        const bool isInput = operands == &reader.inputs;
        if (!(isInput ? readsInputOnce(context_, reader, &operand - reader.inputs.data())
                      : isLookup(reader.anchor)) ||
            breaksPieces(operand, producer))
          return false;
        ++reads;
        const bool isIndex = isGather && &operand == &reader.inputs[1];
        if (!isIndex || size.instructions > shortBody)
          elements += elementCount(isGather ? reader.shape : operand.view.shape());
      }
    // Converting an element twice costs less than storing it.
    const int64_t repeats = isConversion(producer) ? 2 : 1;
    return reads == uses_[tensor] && elements <= repeats * elementCount(producer.shape) &&
           reads * size.pointers <= largestProducer.pointers &&
           reads * size.instructions <= largestProducer.instructions;
  }

  void rewrite(const Kernel &kernel, std::map<TensorId, const Kernel *> &producers) {
    for (const auto *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *operands)
        if (const auto producer = producers.find(operand.tensor);
            producer != producers.end() && canCompute(kernel, *producer->second) &&
            sizeOf(kernel).pointers + largestProducer.pointers <= mostOperands)
          inlined.emplace(operand.tensor, *producer->second);
    if (isLookup(kernel.anchor) && kernel.results.size() == 1 && sizeOf(kernel).pointers > 0 &&
        std::ranges::none_of(kernel.extras, isTurned) && !picksFromMuchMore(kernel) &&
        !program_.tensors[kernel.results[0]].reuses)
      producers[kernel.results[0]] = &kernel;
  }

  const KernelProgram &program_;
  const Context &context_;
  std::vector<size_t> uses_;
  /// The resident and mutable parameters.
  std::set<TensorId> bound_;
  std::set<TensorId> overwritten_;
};

} // namespace

bool readsInputsOnce(const Anchor &anchor) {
  return isLookup(anchor) || std::holds_alternative<ir::Reduce>(anchor) ||
         std::holds_alternative<ir::ArgReduce>(anchor) ||
         std::holds_alternative<ir::Norm>(anchor) || std::holds_alternative<ir::Softmax>(anchor) ||
         std::holds_alternative<ir::NormGradient>(anchor);
}

bool isConversion(const Kernel &kernel) {
  const std::vector<Instruction> &body = kernel.body.instructions;
  return std::holds_alternative<Elementwise>(kernel.anchor) && body.size() == 2 &&
         kernel.extras.size() == 1 && body[1].op == ir::Pointwise::Convert;
}

InlinedTensors inlineProducers(KernelProgram &program, const Context &context) {
  Inliner inliner(program, context);
  inliner.rewrite(program.main);
  return std::move(inliner.inlined);
}

} // namespace quadrel::compiler::gpu
