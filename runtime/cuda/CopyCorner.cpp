#include "runtime/cuda/CopyCorner.hpp"

#include "runtime/cuda/Bindings.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/StreamRun.hpp"

namespace quadrel::runtime {
namespace {

/// An axis of what is copied, with its steps in bytes.
struct Walk {
  int64_t count = 1;
  int64_t fromStep = 1;
  int64_t toStep = 1;
};

/// From the innermost, which is of consecutive bytes. Axes that follow on from each other are one.
std::vector<Walk> walksOf(const GpuArray &from, const GpuArray &to) {
  std::vector<Walk> walks{{sizeOf(to.type())}};
  int64_t fromStep = walks[0].count;
  int64_t toStep = fromStep;
  for (size_t axis = to.shape().size(); axis-- > 0;) {
    const int64_t count = std::min(from.shape()[axis], to.shape()[axis]);
    if (Walk &inner = walks.back();
        inner.count * inner.fromStep == fromStep && inner.count * inner.toStep == toStep)
      inner.count *= count;
    else if (count != 1)
      walks.push_back({count, fromStep, toStep});
    fromStep *= from.shape()[axis];
    toStep *= to.shape()[axis];
  }
  return walks;
}

void copy(std::span<const Walk> walks, DevicePointer from, DevicePointer to, const Stream &stream) {
  // The driver takes no greater pitch.
  constexpr int64_t mostStep = INT32_MAX;
  const auto [count, fromStep, toStep] = walks.back();
  if (walks.size() == 1) {
    stream.copy(to, from, count);
  } else if (walks.size() == 2 && std::max(fromStep, toStep) <= mostStep) {
    const api::RowCopy rows{.from = {.device = from, .pitch = static_cast<size_t>(fromStep)},
                            .to = {.device = to, .pitch = static_cast<size_t>(toStep)},
                            .rowBytes = static_cast<size_t>(walks.front().count),
                            .rows = static_cast<size_t>(count)};
    api::check(api::driver().cuMemcpy2DAsync_v2(&rows, stream.handle()), "copy on the GPU");
  } else {
    for (int64_t i = 0; i < count; ++i)
      copy(walks.first(walks.size() - 1), from + (i * fromStep), to + (i * toStep), stream);
  }
}

} // namespace

void copyCorner(const GpuArray &from, const GpuArray &to, GpuStream handle) {
  Handle context = primaryContext(to.gpu());
  const ContextScope scope(context);
  const Stream stream(handle);
  const DevicePointer target = GpuStorage::of(to).address();
  enqueueInOrder({{from}, {to}}, std::make_shared<BoundBuffers>(), context, stream,
                 [&](FaultRecord *, Retained &) {
                   if (!std::ranges::equal(to.shape(), from.shape(), std::less_equal()))
                     stream.fill(target, 0, to.byteSize());
                   if (from.byteSize() > 0 && to.byteSize() > 0)
                     copy(walksOf(from, to), GpuStorage::of(from).address(), target, stream);
                 });
}

} // namespace quadrel::runtime
