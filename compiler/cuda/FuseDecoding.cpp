#include "compiler/cuda/FuseDecoding.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/MatrixVector.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

bool isSame(const Operand &a, const Operand &b) { return a.tensor == b.tensor && a.view == b.view; }

/// Whether a view has each element of a tensor of that size once.
bool isPermutation(const View &view, int64_t size) {
  std::vector<Factor> factors;
  for (const std::vector<Factor> &axis : view.axes)
    factors.insert(factors.end(), axis.begin(), axis.end());
  std::ranges::sort(factors, {}, &Factor::stride);
  int64_t span = 1;
  for (const Factor factor : factors)
    span = factor.stride == span ? span * factor.extent : 0;
  return view.offset == 0 && span == size;
}

/// Whether a scatter replaces one row of each of the lines that an attention reads as `cache`.
bool isAppend(const Kernel &scatter, const Operand &cache) {
  const auto *op = std::get_if<ir::Scatter>(&scatter.anchor);
  if (op == nullptr || op->combine != ir::Combine::Replace)
    return false;
  const View &indices = scatter.inputs[1].view;
  return indices.extent(1) == 1 && indices.stride(2) == 0 &&
         cache.view.extent(1) == scatter.shape[1] && cache.view.stride(1) == scatter.shape[2] &&
         cache.view.stride(3) == 1 && isPermutation(cache.view, elementCount(scatter.shape));
}

class Fuser {
public:
  Fuser(KernelProgram &program, Context &context)
      : steps_(program.main.steps), context_(context), readers_(program.tensors.size()),
        writers_(program.tensors.size()), isGone_(steps_.size()) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const TensorId tensor : readsOf(step))
        readers_[tensor].insert(step);
      for (const TensorId tensor : resultsOf(steps_[step]))
        writers_[tensor].insert(step);
    }
    for (const Port &port : program.outputs)
      if (port.operand)
        readers_[port.operand->tensor].insert(steps_.size());
  }

  void run() {
    for (const auto fuse : {&Fuser::takePartner, &Fuser::giveNorm, &Fuser::takeAppends})
      for (size_t step = 0; step < steps_.size(); ++step)
        if (const Kernel *kernel = kernelAt(step))
          (this->*fuse)(step, *kernel);
    size_t step = 0;
    std::erase_if(steps_, [&](const Step &) { return isGone_[step++]; });
  }

private:
  const Kernel *kernelAt(size_t step) const {
    return step < steps_.size() && !isGone_[step] ? std::get_if<Kernel>(&steps_[step]) : nullptr;
  }

  void addReads(const Operand &operand, std::set<TensorId> &tensors) const {
    tensors.insert(operand.tensor);
    if (const auto inlined = context_.inlined.find(operand.tensor);
        inlined != context_.inlined.end())
      for (const auto *operands : {&inlined->second.inputs, &inlined->second.extras})
        for (const Operand &inner : *operands)
          addReads(inner, tensors);
  }

  std::set<TensorId> readsOf(size_t step) const {
    std::set<TensorId> tensors;
    forEachOperand(steps_[step], [&](const Operand &operand) { addReads(operand, tensors); });
    return tensors;
  }

  /// Whether what one step reads is still there throughout a later one.
  bool canPutOff(size_t from, size_t to) const {
    return std::ranges::all_of(readsOf(from), [&](TensorId tensor) {
      const auto next = writers_[tensor].upper_bound(from);
      return next == writers_[tensor].end() || *next > to;
    });
  }

  /// Whether the kernel has one result, in memory of its own.
  bool canInline(const Kernel &kernel) const {
    return kernel.results.size() == 1 && writers_[kernel.results[0]].size() == 1 &&
           context_.program.buffers[kernel.results[0]].isInArena();
  }

  void move(size_t from, const std::set<size_t> &to) {
    for (const TensorId tensor : readsOf(from)) {
      readers_[tensor].erase(from);
      readers_[tensor].insert(to.begin(), to.end());
    }
    isGone_[from] = true;
  }

  /// How many of a step's operands read the tensor, themselves or through what is inlined.
  int64_t usesIn(size_t step, TensorId tensor) const {
    int64_t uses = 0;
    forEachOperand(steps_[step], [&](const Operand &operand) {
      std::set<TensorId> tensors;
      addReads(operand, tensors);
      uses += tensors.contains(tensor) ? 1 : 0;
    });
    return uses;
  }

  void takePartner(size_t step, const Kernel &kernel) {
    if (!absorbsNeighbours(context_, kernel))
      return;
    for (const Operand &extra : kernel.extras) {
      const size_t from = writers_[extra.tensor].empty() ? step : *writers_[extra.tensor].begin();
      const Kernel *other = from < step ? kernelAt(from) : nullptr;
      if (other != nullptr && absorbsNeighbours(context_, *other) &&
          !hasAbsorbed(context_, *other) && canInline(*other) && other->shape == kernel.shape &&
          isSame(other->inputs[0], kernel.inputs[0]) &&
          other->inputs[1].view.shape() == kernel.inputs[1].view.shape() &&
          extra.view == View::contiguous(kernel.shape) &&
          readers_[extra.tensor] == std::set{step} && usesIn(step, extra.tensor) == 1 &&
          canPutOff(from, step)) {
        move(from, {step});
        context_.inlined.emplace(extra.tensor, *other);
        return;
      }
    }
  }

  void giveNorm(size_t step, const Kernel &norm) {
    if (!isAnyOf<ir::Norm>(norm.anchor) || norm.shape.size() != 2 || !canInline(norm) ||
        norm.anchorType == DType::F64)
      return;
    const TensorId rows = norm.results[0];
    const auto readsAsExtra = [&](const Kernel &kernel, const auto &recurse) -> bool {
      return std::ranges::any_of(kernel.extras, [&](const Operand &extra) {
        const auto partner = context_.inlined.find(extra.tensor);
        return partner == context_.inlined.end() ? extra.tensor == rows
                                                 : recurse(partner->second, recurse);
      });
    };
    const auto takesIt = [&](size_t reader) {
      const Kernel *product = kernelAt(reader);
      return product != nullptr && absorbsNeighbours(context_, *product) &&
             product->inputs[0].tensor == rows &&
             asRows(product->inputs[0].view) == View::contiguous(norm.shape) &&
             !readsAsExtra(*product, readsAsExtra) && canPutOff(step, reader);
    };
    if (!readers_[rows].empty() && std::ranges::all_of(readers_[rows], takesIt)) {
      move(step, readers_[rows]);
      context_.inlined.emplace(rows, norm);
    }
  }

  /// The step that appends to a cache just before an attention, with no reader in between.
  std::optional<size_t> appendBefore(size_t step, const Operand &cache) const {
    const auto next = writers_[cache.tensor].lower_bound(step);
    if (next == writers_[cache.tensor].begin())
      return std::nullopt;
    const size_t from = *std::prev(next);
    const Kernel *scatter = kernelAt(from);
    const bool isMovable =
        scatter != nullptr && isAppend(*scatter, cache) && usesIn(from, cache.tensor) == 1 &&
        *readers_[cache.tensor].upper_bound(from) == step && usesIn(step, cache.tensor) == 1 &&
        canPutOff(from, step) && !writers_[cache.tensor].contains(step);
    return isMovable ? std::optional(from) : std::nullopt;
  }

  void takeAppends(size_t step, const Kernel &attention) {
    if (!isDecoding(context_, attention) || writers_[attention.results[0]].size() > 1)
      return;
    const std::array caches{attention.inputs[1], attention.inputs[2]};
    const std::array appends{appendBefore(step, caches[0]), appendBefore(step, caches[1])};
    // With more heads than groups, several blocks would each append the same row.
    if (!appends[0] || !appends[1] || attention.shape[2] != caches[0].view.extent(2))
      return;
    Appends &own = context_.appends[attention.results[0]];
    own = {*kernelAt(*appends[0]), *kernelAt(*appends[1]), true};
    for (size_t i = 0; i < caches.size(); ++i) {
      std::set<size_t> &writers = writers_[caches[i].tensor];
      own.areFirstWrites &=
          context_.program.buffers[caches[i].tensor].isBound() && *writers.begin() == appends[i];
      move(*appends[i], {step});
      writers.erase(*appends[i]);
      writers.insert(step);
    }
  }

  std::vector<Step> &steps_;
  Context &context_;
  /// By tensor. An output is read by the step after the last.
  std::vector<std::set<size_t>> readers_;
  std::vector<std::set<size_t>> writers_;
  std::vector<bool> isGone_;
};

} // namespace

void fuseDecoding(KernelProgram &program, Context &context) { Fuser(program, context).run(); }

} // namespace quadrel::compiler::gpu
