#include "runtime/cuda/CopyCorner.hpp"

#include "lib/support/Strided.hpp"
#include "runtime/cuda/Bindings.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/StreamRun.hpp"

namespace quadrel::runtime {

void copyCorner(const GpuArray &from, const GpuArray &to, GpuStream handle) {
  Handle context = primaryContext(to.gpu());
  const ContextScope scope(context);
  const Stream stream(handle);
  Shape common = to.shape();
  for (size_t axis = 0; axis < common.size(); ++axis)
    common[axis] = std::min(common[axis], from.shape()[axis]);
  // As an axis of its own, an element's bytes make every run a consecutive one.
  const auto inBytes = [&](Shape shape) {
    shape.push_back(sizeOf(to.type()));
    return shape;
  };
  const DevicePointer source = GpuStorage::of(from).address();
  const DevicePointer target = GpuStorage::of(to).address();
  enqueueInOrder(
      {{from}, {to}}, std::make_shared<BoundBuffers>(), context, stream, [&](FaultRecord *) {
        if (common != to.shape())
          stream.fill(target, 0, to.byteSize());
        forEachRun(inBytes(common),
                   {rowMajorStrides(inBytes(from.shape())), rowMajorStrides(inBytes(to.shape()))},
                   [&](const StridedRun &run) {
                     const int64_t bytes = run.strides == Axes{1, 1} ? run.count : 1;
                     for (int64_t at = 0; at < run.count; at += bytes)
                       stream.copy(target + run.offsets[1] + (at * run.strides[1]),
                                   source + run.offsets[0] + (at * run.strides[0]), bytes);
                   });
        return nullptr;
      });
}

} // namespace quadrel::runtime
