#pragma once

#include "quadrel/Array.hpp"

#include <map>
#include <string>

namespace quadrel {

namespace detail {
class GpuStorage;
}

/// A CUDA stream in a GPU's primary context: a cudaStream_t as a number. 0 is the default stream.
using GpuStream = std::uintptr_t;

/// A dense row-major tensor in a GPU's memory. Copies of a GpuArray share its bytes, which are
/// ready for whatever is next added to its stream.
///
/// The stream of an array that you make must outlive the array's last use. A result of
/// Session::enqueue may outlive its stream.
class QUADREL_API GpuArray {
public:
  /// Allocates, and sets no values. The memory is used again, on that stream, once the last copy
  /// is gone.
  GpuArray(DType type, Shape shape, int gpu, GpuStream stream = 0);
  /// Refers to `data`, which `owner` keeps alive. A run keeps the owner until the GPU has finished.
  GpuArray(DType type, Shape shape, int gpu, GpuStream stream, void *data,
           std::shared_ptr<const void> owner);

  DType type() const { return type_; }
  const Shape &shape() const { return shape_; }
  std::int64_t byteSize() const;
  /// The GPU's ordinal.
  int gpu() const { return gpu_; }
  GpuStream stream() const { return stream_; }
  /// An address on the GPU.
  void *data() const;

  /// Copies from an array of the same type and shape, which may change as soon as this returns.
  void write(const Array &array) const;
  /// Waits as wait() does, and copies to the host.
  Array read() const;
  /// Waits until the bytes are ready. Throws an InputError if a run that they came from met an
  /// index out of range.
  void wait() const;
  /// Says that work on any stream may still use the bytes when the last copy is gone. The memory is
  /// then not used again until that work has finished.
  void share() const;
  /// As share(), and makes another stream wait until the bytes are ready.
  void shareWith(GpuStream other) const;

private:
  friend class detail::GpuStorage;

  DType type_;
  Shape shape_;
  int gpu_;
  GpuStream stream_;
  std::shared_ptr<detail::GpuStorage> storage_;
};

/// By the name of a model's input or output.
using GpuArrays = std::map<std::string, GpuArray>;

/// Waits for all the work that this process has queued on a GPU, on any stream.
QUADREL_API void synchronizeGpu(int gpu);

} // namespace quadrel
