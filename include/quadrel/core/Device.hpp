#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"

namespace quadrel::core {

namespace detail {
struct BufferState;
struct DeviceState;
struct ExecutableState;
} // namespace detail

/// A tensor on a device. It outlives runs, and any executable of its device can use it. Copies
/// refer to the same tensor.
class QUADREL_API Buffer {
public:
  DType dtype() const;
  const Shape &shape() const;

  /// A copy on the host.
  Array read() const;
  /// Replaces the contents with an array of the same type and shape. It costs no compile.
  void write(const Array &array) const;

private:
  friend class Device;
  friend class Executable;
  explicit Buffer(std::shared_ptr<detail::BufferState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::BufferState> state_;
};

using Buffers = std::map<std::string, Buffer>;

/// A model that is compiled for a device.
class QUADREL_API Executable {
public:
  /// Runs once, with a buffer for each resident parameter, and gives the outputs that are not
  /// updates, in order. A buffer that the run updates serves only one parameter.
  std::vector<Array> run(const Inputs &inputs, const Buffers &buffers = {}) const;

  const Model &model() const;
  /// How many programs it has compiled, or loaded from the cache.
  std::int64_t compileCount() const;
  /// Of the last run.
  Report report() const;

private:
  friend class Device;
  explicit Executable(std::shared_ptr<detail::ExecutableState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ExecutableState> state_;
};

/// The simulated chips or the GPU that the options name. It is safe from many threads, as are its
/// buffers and executables: their reads, writes and runs take turns.
class QUADREL_API Device {
public:
  /// Throws a DeviceError if the device is missing.
  explicit Device(const SessionOptions &options = {});

  /// Zeros. The shape is not empty.
  Buffer allocate(DType type, const Shape &shape) const;
  Buffer upload(const Array &array) const;
  /// Compiles at once, for the sizes in the options. Throws DoesNotFit.
  Executable compile(const Model &model) const;

private:
  std::shared_ptr<detail::DeviceState> state_;
};

} // namespace quadrel::core
