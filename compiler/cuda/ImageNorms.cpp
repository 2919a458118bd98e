#include "compiler/cuda/ImageNorms.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// With less, the two kernels for the moments cost more than reading rows that are strided.
constexpr int64_t leastElements = 16 * smallTensor;
constexpr int64_t leastPixels = 32;

struct Image {
  int64_t count, pixels, groups, groupSize;

  int64_t channels() const { return groups * groupSize; }

  /// A view of the norm's rows, as [count, pixels, groups, groupSize].
  std::optional<View> byPixel(const View &rows) const {
    const std::optional<View> split = rows.reshaped({count, groups, groupSize, pixels});
    return split ? std::optional(split->transposed({0, 3, 1, 2})) : std::nullopt;
  }
};

std::optional<Image> imageOf(const Kernel &kernel) {
  const auto *norm = std::get_if<ir::Norm>(&kernel.anchor);
  if (norm == nullptr || !norm->centred || elementCount(kernel.shape) < leastElements ||
      kernel.shape[1] < leastPixels)
    return std::nullopt;
  const View &rows = kernel.inputs[0].view;
  const auto [pixels, channels] = rows.axes[1].back();
  const int64_t groupSize = kernel.shape[1] / pixels;
  if (pixels < leastPixels || channels <= 1 || channels % groupSize != 0 ||
      kernel.shape[0] % (channels / groupSize) != 0)
    return std::nullopt;
  const Image image{kernel.shape[0] * groupSize / channels, pixels, channels / groupSize,
                    groupSize};
  const std::optional<View> view = image.byPixel(rows);
  return view && view->isContiguous() ? std::optional(image) : std::nullopt;
}

/// The view that reads the same elements once [count, channels, pixels] is stored as [count,
/// pixels, channels]. There is none if a factor, or the sum of several, carries from one axis into
/// the next.
std::optional<View> followed(const View &view, const Image &image) {
  struct Axis {
    int64_t extent, before, after, reached = 0;
  };
  const int64_t size = image.pixels * image.channels();
  std::array<Axis, 3> axes{{{image.count, size, size},
                            {image.channels(), image.pixels, 1},
                            {image.pixels, 1, image.channels()}}};
  View result;
  for (Axis &axis : axes) {
    axis.reached = view.offset / axis.before % axis.extent;
    result.offset += axis.reached * axis.after;
  }
  for (const std::vector<Factor> &factors : view.axes) {
    std::vector<Factor> &moved = result.axes.emplace_back();
    for (Factor rest : factors) {
      for (Axis &axis : axes) {
        if (rest.stride <= 0 || (rest.extent - 1) * rest.stride < axis.before)
          continue;
        const int64_t below = ceilDiv(axis.before, rest.stride);
        if (below * rest.stride % axis.before != 0 || rest.extent % below != 0)
          return std::nullopt;
        const int64_t step = below * rest.stride / axis.before;
        moved.push_back({rest.extent / below, step * axis.after});
        axis.reached += (moved.back().extent - 1) * step;
        rest.extent = below;
      }
      if (rest.stride < 0)
        return std::nullopt;
      if (rest.stride == 0)
        moved.push_back(rest);
    }
  }
  if (std::ranges::any_of(axes, [](const Axis &axis) { return axis.reached >= axis.extent; }))
    return std::nullopt;
  return result.reshaped(view.shape());
}

class Restater {
public:
  explicit Restater(KernelProgram &program) : program_(program) {
    for (Step &step : program.main.steps) {
      auto *kernel = std::get_if<Kernel>(&step);
      if (kernel == nullptr || communicationOf(step) != nullptr) {
        forEachOperand(step, [&](const Operand &read) { fixed_.insert(read.tensor); });
        continue;
      }
      for (auto *operands : {&kernel->inputs, &kernel->extras})
        for (Operand &operand : *operands)
          reads_[operand.tensor].push_back(&operand.view);
    }
    // Tensors that share memory share a layout.
    for (TensorId tensor = 0; tensor < std::ssize(program.tensors); ++tensor)
      if (const std::optional<TensorId> old = program.tensors[tensor].reuses)
        fixed_.insert({tensor, *old});
    for (Port &port : program.outputs)
      if (port.operand)
        reads_[port.operand->tensor].push_back(&port.operand->view);
  }

  void restate(Kernel &kernel, const Image &image) {
    const Shape shape{image.count, image.pixels, image.channels()};
    Changes changes{{&kernel.inputs[0].view, *image.byPixel(kernel.inputs[0].view)}};
    for (Operand &extra : kernel.extras) {
      const std::optional<View> view = image.byPixel(extra.view);
      if (!view || !view->reshaped(shape))
        return;
      changes.emplace_back(&extra.view, *view->reshaped(shape));
    }
    if (!addReaders(kernel, image, changes))
      return;
    for (auto &[view, changed] : changes)
      *view = std::move(changed);
    kernel.shape = shape;
    for (const TensorId result : kernel.results)
      program_.tensors[result].type.shape = shape;
  }

private:
  using Changes = std::vector<std::pair<View *, View>>;

  bool addReaders(const Kernel &kernel, const Image &image, Changes &changes) {
    int64_t turnedBefore = 0;
    int64_t turnedAfter = 0;
    for (const TensorId result : kernel.results)
      for (View *view : reads_[result]) {
        const std::optional<View> changed = followed(*view, image);
        if (!changed)
          return false;
        turnedBefore += turnOf(*view).rows > 1 ? 1 : 0;
        turnedAfter += turnOf(*changed).rows > 1 ? 1 : 0;
        changes.emplace_back(view, *changed);
      }
    return turnedAfter <= turnedBefore &&
           std::ranges::none_of(kernel.results, [&](TensorId id) { return fixed_.contains(id); });
  }

  KernelProgram &program_;
  std::map<TensorId, std::vector<View *>> reads_;
  std::set<TensorId> fixed_;
};

} // namespace

void keepNormsChannelsLast(KernelProgram &program) {
  Restater restater(program);
  for (Step &step : program.main.steps)
    if (auto *kernel = std::get_if<Kernel>(&step))
      if (const std::optional<Image> image = imageOf(*kernel))
        restater.restate(*kernel, *image);
}

} // namespace quadrel::compiler::gpu
