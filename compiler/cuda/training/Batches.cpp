#include "compiler/cuda/training/Batches.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// A kernel's parameters have 4 KiB.
constexpr size_t mostPointers = 480;

Kernel flattened(Kernel kernel) {
  kernel.shape = {elementCount(kernel.shape)};
  for (Operand &extra : kernel.extras)
    extra.view = *extra.view.reshaped(kernel.shape);
  return kernel;
}

/// What the members of a batch have in common.
struct Form {
  ScalarBody body;
  /// For each extra, whether it is one element rather than a whole tensor.
  std::vector<bool> scalars;
  int64_t width = 1;

  auto operator<=>(const Form &) const = default;
};

std::optional<Form> formOf(const Context &context, const Step &step) {
  const auto *given = std::get_if<Kernel>(&step);
  if (given == nullptr || !std::holds_alternative<Elementwise>(given->anchor))
    return std::nullopt;
  const Kernel kernel = flattened(*given);
  Form form{kernel.body, {}, widthFor(context, kernel, kernel.shape[0])};
  bool readsParameter = false;
  for (const Operand &extra : kernel.extras) {
    const bool isScalar = extra.view.stride(0) == 0 && kernel.shape[0] > 1;
    if (context.inlined.contains(extra.tensor) || extra.view.offset != 0 ||
        !(isScalar || extra.view.isContiguous()))
      return std::nullopt;
    form.scalars.push_back(isScalar);
    readsParameter |= !isScalar && context.program.buffers[extra.tensor].isBound();
  }
  return readsParameter ? std::optional(form) : std::nullopt;
}

/// Puts off the kernels that can be batched, until a step needs one of them done.
class Batcher {
public:
  explicit Batcher(const Context &context) : context_(context) {}

  void add(const Step &step) {
    std::set<TensorId> reads;
    forEachOperand(step, [&](const Operand &read) { addReads(read, reads); });
    const std::vector<TensorId> &results = resultsOf(step);
    const bool isControl = !std::holds_alternative<Kernel>(step);
    for (auto open = open_.begin(); open != open_.end();) {
      const Open &batch = open->second;
      const auto isWritten = [&](TensorId tensor) { return batch.writes.contains(tensor); };
      const auto isUsed = [&](TensorId tensor) {
        return isWritten(tensor) || batch.reads.contains(tensor);
      };
      if (isControl || std::ranges::any_of(reads, isWritten) ||
          std::ranges::any_of(results, isUsed))
        close(open++);
      else
        ++open;
    }
    const std::optional<Form> form = formOf(context_, step);
    if (!form)
      return batches_.push_back({&step});
    Open &batch = open_[*form];
    batch.members.push_back(&step);
    batch.reads.merge(reads);
    batch.writes.insert(results.begin(), results.end());
    batch.elements += elementCount(std::get<Kernel>(step).shape);
    // An update that waits keeps its gradient alive, so a batch that fills the GPU for a while
    // goes. The first layers need not wait for the casts of the last.
    const bool isUpdate = context_.program.buffers[results[0]].isBound();
    if ((batch.members.size() + 1) * (form->scalars.size() + results.size()) > mostPointers ||
        batch.elements >= (isUpdate ? 64 : 256) * smallTensor)
      close(open_.find(*form));
  }

  std::vector<Batch> finish() && {
    while (!open_.empty())
      close(open_.begin());
    return std::move(batches_);
  }

private:
  struct Open {
    Batch members;
    std::set<TensorId> reads;
    std::set<TensorId> writes;
    int64_t elements = 0;
  };

  void addReads(const Operand &read, std::set<TensorId> &reads) const {
    reads.insert(read.tensor);
    if (const auto producer = context_.inlined.find(read.tensor);
        producer != context_.inlined.end())
      for (const auto *operands : {&producer->second.inputs, &producer->second.extras})
        for (const Operand &operand : *operands)
          addReads(operand, reads);
  }

  void close(std::map<Form, Open>::iterator open) {
    batches_.push_back(std::move(open->second.members));
    open_.erase(open);
  }

  const Context &context_;
  std::map<Form, Open> open_;
  std::vector<Batch> batches_;
};

} // namespace

std::vector<Batch> batchesOf(const Context &context, const Block &block) {
  Batcher batcher(context);
  for (const Step &step : block.steps)
    batcher.add(step);
  return std::move(batcher).finish();
}

cuda::KernelLaunch batchKernel(Context &context, const Batch &batch) {
  constexpr int64_t threads = 256;
  const auto countOf = [](const Step *step) { return elementCount(std::get<Kernel>(*step).shape); };
  const Kernel largest = flattened(std::get<Kernel>(*std::ranges::max(batch, {}, countOf)));
  const int64_t width = widthFor(context, largest, largest.shape[0]);
  const int64_t items = largest.extras.size() == 1 ? 2 : 1;
  std::string members;
  std::vector<cuda::Address> pointers;
  int64_t blocks = 0;
  for (const Step *step : batch) {
    members += fmt::format("{{{}, {}}}, ", blocks, countOf(step));
    blocks += ceilDiv(countOf(step), threads * items * width);
    forEachOperand(*step, [&](const Operand &read) { pointers.push_back({read.tensor}); });
    for (const TensorId result : resultsOf(*step))
      pointers.push_back({result});
  }
  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.integer("ITEMS", items);
  writer.integer("COUNT", std::ssize(batch));
  writer.epilogue(largest, width);
  writer.code(fmt::format("struct Member {{\n  Index firstBlock, size;\n}};\n"
                          "__device__ const Member MEMBERS[] = {{{}}};\n",
                          members));
  cuda::KernelLaunch launch = writer.finish("batch", blocks, threads);
  launch.pointers = std::move(pointers);
  return launch;
}

} // namespace quadrel::compiler::gpu
