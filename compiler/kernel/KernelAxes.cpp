#include "compiler/kernel/KernelAxes.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

using enum AxisKind;
using InInputs = std::vector<std::optional<int64_t>>;
constexpr std::nullopt_t none = std::nullopt;

/// Starts with every axis of the result parallel, and in the same place in each input. Each anchor
/// then states where it differs.
class Describer {
public:
  explicit Describer(const Kernel &kernel) : kernel_(kernel), last_(std::ssize(kernel.shape) - 1) {
    for (int64_t axis = 0; axis <= last_; ++axis)
      axes.push_back({Parallel, kernel.shape[axis], axis, InInputs(kernel.inputs.size(), axis)});
  }

  void operator()(const Elementwise &) {}

  void operator()(const Assemble &) {
    for (KernelAxis &axis : axes)
      if (std::ranges::any_of(kernel_.inputs, [&](const Operand &piece) {
            return piece.view.extent(*axis.inResult) != axis.extent;
          }))
        axis.kind = Shifted;
  }

  void operator()(const ir::Contract &) {
    axes[1].inInputs = {1, none};
    axes[2].inInputs = {none, 2};
    addInner(Reduced, {2, 1});
  }

  void operator()(const ir::Convolve &op) {
    for (KernelAxis &axis : axes)
      axis.inInputs[1] = none;
    slideOverPixels();
    const InInputs::value_type grouped = op.groups > 1 ? std::optional(last_) : none;
    axes[last_].kind = grouped ? Shifted : Parallel;
    axes[last_].inInputs = {grouped, 0};
    for (int64_t taps = 1; taps < last_; ++taps)
      addInner(Reduced, {none, taps});
    addInner(Reduced, {grouped ? none : std::optional(last_), last_});
  }

  void operator()(const ir::Pool &) { slideOverPixels(); }
  void operator()(const ir::Reduce &) { consumeMiddle(Reduced); }
  /// The positions in a part would have to be shifted before they were combined.
  void operator()(const ir::ArgReduce &) { consumeMiddle(Indivisible); }
  void operator()(const ir::Scan &) { axes[1].kind = Indivisible; }
  void operator()(const ir::Sort &) { axes[1].kind = Indivisible; }
  void operator()(const ir::Softmax &) { axes[1].kind = Indivisible; }
  void operator()(const ir::Norm &) { axes[1].kind = Indivisible; }

  void operator()(const ir::Gather &) {
    axes[1].inInputs = {none, 1};
    addInner(Indivisible, {1, none});
  }

  /// The indices count from the start of the whole data.
  void operator()(const ir::Scatter &) {
    axes[1].kind = Indivisible;
    axes[1].inInputs = {1, none, none};
    addInner(Indivisible, {none, 1, 1});
  }

  void operator()(const ir::Attention &op) {
    // The queries, keys and values; then a bias and a mask, which are alike; then the lengths.
    const auto in = [&](InInputs places, InInputs::value_type inAdjustments) {
      places.resize(3 + op.adjustments(kernel_.inputs.size()), inAdjustments);
      places.resize(kernel_.inputs.size(), none);
      return places;
    };
    // A causal mask counts queries back from the last.
    axes[1].kind = op.causal ? Indivisible : Parallel;
    axes[1].inInputs = in({1, none, none}, 2);
    axes[2].inInputs = in({2, 2, 2}, 1);
    axes[3].inInputs = in({none, none, 3}, none);
    addInner(Indivisible, in({none, 1, 1}, 3));
    addInner(Indivisible, in({3, 3, none}, none));
  }

  std::vector<KernelAxis> axes;

private:
  void addInner(AxisKind kind, const InInputs &inInputs) {
    const size_t input =
        std::ranges::find_if(inInputs, [](const auto &axis) { return axis.has_value(); }) -
        inInputs.begin();
    axes.push_back({kind, kernel_.inputs[input].view.extent(*inInputs[input]), none, inInputs});
  }

  void slideOverPixels() {
    for (int64_t axis = 1; axis < last_; ++axis)
      axes[axis].kind = Shifted;
  }

  void consumeMiddle(AxisKind kind) {
    axes[1].kind = kind;
    axes[1].extent = kernel_.inputs[0].view.extent(1);
  }

  const Kernel &kernel_;
  int64_t last_;
};

} // namespace

std::vector<KernelAxis> axesOf(const Kernel &kernel) {
  Describer describer(kernel);
  std::visit(describer, kernel.anchor);
  return std::move(describer.axes);
}

} // namespace quadrel::compiler
