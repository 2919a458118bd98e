#include "compiler/cuda/FuseDecoding.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Dataflow.hpp"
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
  Fuser(KernelProgram &program, Context &context) : flow_(program, context), context_(context) {}

  void run() {
    for (const auto fuse : {&Fuser::takePartner, &Fuser::giveNorm, &Fuser::takeAppends})
      for (size_t step = 0; step < flow_.size(); ++step)
        if (const Kernel *kernel = flow_.kernelAt(step))
          (this->*fuse)(step, *kernel);
    flow_.eraseMoved();
  }

private:
  void takePartner(size_t step, const Kernel &kernel) {
    if (!absorbsNeighbours(context_, kernel))
      return;
    for (const Operand &extra : kernel.extras) {
      const std::optional<size_t> from = flow_.producerOf(step, extra);
      const Kernel *other = from ? flow_.kernelAt(*from) : nullptr;
      if (other != nullptr && absorbsNeighbours(context_, *other) &&
          !hasAbsorbed(context_, *other) && other->shape == kernel.shape &&
          isSame(other->inputs[0], kernel.inputs[0]) &&
          other->inputs[1].view.shape() == kernel.inputs[1].view.shape()) {
        flow_.move(*from, {step});
        context_.inlined.emplace(extra.tensor, *other);
        return;
      }
    }
  }

  void giveNorm(size_t step, const Kernel &norm) {
    if (!isAnyOf<ir::Norm>(norm.anchor) || norm.shape.size() != 2 || !flow_.canInline(norm) ||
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
      const Kernel *product = flow_.kernelAt(reader);
      return product != nullptr && absorbsNeighbours(context_, *product) &&
             product->inputs[0].tensor == rows &&
             asRows(product->inputs[0].view) == View::contiguous(norm.shape) &&
             !readsAsExtra(*product, readsAsExtra) && flow_.canPutOff(step, reader);
    };
    if (!flow_.readers[rows].empty() && std::ranges::all_of(flow_.readers[rows], takesIt)) {
      flow_.move(step, flow_.readers[rows]);
      context_.inlined.emplace(rows, norm);
    }
  }

  /// The step that appends to a cache just before an attention, with no reader in between.
  std::optional<size_t> appendBefore(size_t step, const Operand &cache) {
    const auto next = flow_.writers[cache.tensor].lower_bound(step);
    if (next == flow_.writers[cache.tensor].begin())
      return std::nullopt;
    const size_t from = *std::prev(next);
    const Kernel *scatter = flow_.kernelAt(from);
    const bool isMovable = scatter != nullptr && isAppend(*scatter, cache) &&
                           flow_.usesIn(from, cache.tensor) == 1 &&
                           *flow_.readers[cache.tensor].upper_bound(from) == step &&
                           flow_.usesIn(step, cache.tensor) == 1 && flow_.canPutOff(from, step) &&
                           !flow_.writers[cache.tensor].contains(step);
    return isMovable ? std::optional(from) : std::nullopt;
  }

  void takeAppends(size_t step, const Kernel &attention) {
    if (!isDecoding(context_, attention) || flow_.writers[attention.results[0]].size() > 1)
      return;
    const std::array caches{attention.inputs[1], attention.inputs[2]};
    const std::array appends{appendBefore(step, caches[0]), appendBefore(step, caches[1])};
    // With more heads than groups, several blocks would each append the same row.
    if (!appends[0] || !appends[1] || attention.shape[2] != caches[0].view.extent(2))
      return;
    Appends &own = context_.appends[attention.results[0]];
    own = {*flow_.kernelAt(*appends[0]), *flow_.kernelAt(*appends[1]), true};
    for (size_t i = 0; i < caches.size(); ++i) {
      std::set<size_t> &writers = flow_.writers[caches[i].tensor];
      own.areFirstWrites &=
          context_.program.buffers[caches[i].tensor].isBound() && *writers.begin() == appends[i];
      flow_.move(*appends[i], {step});
      writers.erase(*appends[i]);
      writers.insert(step);
    }
  }

  Dataflow flow_;
  Context &context_;
};

} // namespace

void fuseDecoding(KernelProgram &program, Context &context) { Fuser(program, context).run(); }

} // namespace quadrel::compiler::gpu
