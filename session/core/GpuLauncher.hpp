#pragma once

#include "runtime/cuda/StreamRun.hpp"
#include "session/core/Launcher.hpp"

namespace quadrel::core::detail {

class GpuLauncher final : public Launcher {
public:
  GpuLauncher(session::Variant &variant, int gpu);

  Buffers launch(const Buffers &parameters) override;

  /// Gives a parameter its array, for the runs that follow. They do not retain that of a resident
  /// or mutable one, so whatever next uses its memory must follow them.
  void set(size_t parameter, const GpuArray &array) { run_.inputs[parameter] = array; }
  void unset(size_t parameter) { set(parameter, none_); }
  /// As set(), for memory that the caller orders with the stream of each run.
  void setAddress(size_t parameter, std::uintptr_t address, GpuStream stream);
  /// Adds a run to a stream, and gives the module's outputs that are neither empty nor updates.
  /// The first outputs are written to `results`, which the caller orders likewise.
  std::vector<GpuArray> enqueue(GpuStream stream, std::span<const std::uintptr_t> results = {});

private:
  /// A resident parameter whose address is built into the CUDA graph, as a library call's
  /// operand's is, or that is not aligned. Building the graph again costs far more than a copy, so
  /// an argument whose address keeps changing is copied to one place, and only one that has
  /// settled is read where it lies.
  struct Resident {
    /// Null if the graph is to read the argument itself.
    const GpuArray *copyOf(const GpuArray &argument, GpuStream stream);

    size_t parameter = 0;
    bool canMove = false;
    runtime::DevicePointer lastAddress = 0;
    int runsLeft = 0;
    std::optional<GpuArray> copy;
  };

  GpuArray borrowed(const TensorType &type, std::uintptr_t address, GpuStream stream) const;

  const frontend::Segment &segment_;
  runtime::CudaExecutable &executable_;
  int gpu_;
  GpuArray none_;
  std::vector<Resident> residents_;
  /// By output, the type of the array that each run has for it, or null.
  std::vector<const TensorType *> results_;
  runtime::StreamRun run_;
  std::shared_ptr<const std::vector<std::string>> faults_ =
      std::make_shared<std::vector<std::string>>(segment_.faults);
};

} // namespace quadrel::core::detail
