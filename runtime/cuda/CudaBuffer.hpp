#pragma once

#include "quadrel/GpuArray.hpp"
#include "runtime/Buffer.hpp"

namespace quadrel::runtime {

/// A buffer in a GPU's memory. It belongs to no stream: it is ordered with the runs that use it,
/// whatever their streams.
class CudaBuffer final : public Buffer {
public:
  /// Zeros. Throws a DeviceError if the GPU has no room.
  CudaBuffer(const TensorType &type, int gpu);
  /// Likewise, in one allocation that lasts until the last of them is gone. The driver would round
  /// each large one up to 2 MiB.
  static std::vector<std::shared_ptr<Buffer>> together(std::span<const TensorType> types, int gpu);
  /// The array's own memory, which is also ordered with the array's stream.
  explicit CudaBuffer(GpuArray array)
      : Buffer({array.type(), array.shape()}), array_(std::move(array)) {}

  void write(const Array &array) override { array_.write(array); }
  Array read() const override { return array_.read(); }

  /// The same memory. It may be an input or an output of any run on a stream.
  const GpuArray &array() const { return array_; }

private:
  GpuArray array_;
};

} // namespace quadrel::runtime
