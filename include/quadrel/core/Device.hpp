#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"

namespace quadrel::core {

namespace detail {
struct BufferState;
struct DeviceState;
struct EventState;
struct ExecutableState;
} // namespace detail

/// A tensor on a device. It outlives runs, and any executable of its device can use it. Copies
/// refer to the same tensor.
class QUADREL_API Buffer {
public:
  DType dtype() const;
  const Shape &shape() const;

  /// A copy on the host. It waits for the runs that write the buffer, and throws an InputError if
  /// one of those ended in a fault.
  Array read() const;
  /// Replaces the contents with an array of the same type and shape. It costs no compile.
  void write(const Array &array) const;
  /// Another buffer with the same contents. A GPU makes it without waiting.
  Buffer clone() const;

  /// Whether the two refer to the same tensor.
  bool operator==(const Buffer &) const = default;

private:
  friend class Device;
  friend class Executable;
  explicit Buffer(std::shared_ptr<detail::BufferState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::BufferState> state_;
};

using Buffers = std::map<std::string, Buffer>;

/// A point in a device's queue of work.
class QUADREL_API Event {
public:
  /// Whether the device has finished all that was enqueued before it.
  bool hasHappened() const;
  void wait() const;

private:
  friend class Device;
  explicit Event(std::shared_ptr<detail::EventState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::EventState> state_;
};

/// From the number of an output to that of the input whose buffer it takes over. The two have one
/// type and shape.
using Donations = std::map<std::size_t, std::size_t>;

/// Those that a StableHLO program declares, as JAX's donate_argnums makes it do.
QUADREL_API Donations donationsOf(const Model &model);

/// The same function with every input resident, and every output written to a buffer. The outputs
/// that take over no input's buffer each have a new input, and those follow the model's own. This
/// is what Device::compileOverBuffers runs on tiles, so check() of it gives that run's report.
QUADREL_API Model overBuffers(const Model &model, const Donations &donations = {});

/// A model that is compiled for a device.
class QUADREL_API Executable {
public:
  /// Runs once, with a buffer for each resident parameter, and gives the outputs that are not
  /// updates, in order. A buffer that the run updates serves only one parameter.
  std::vector<Array> run(const Inputs &inputs, const Buffers &buffers = {}) const;
  /// Adds a run to the device's queue, with a buffer for each of the model's inputs in order, and
  /// gives a buffer for each of its outputs. A GPU does not wait for the run, and does the runs of
  /// one device in order. An output that updates an input is that input's own buffer, and the
  /// others are new. Inputs at the end of the list that are updated may be left out, and start as
  /// zeros. Throws Unsupported if data decides one of the model's sizes.
  std::vector<Buffer> enqueue(const std::vector<Buffer> &arguments) const;
  /// The same on a CUDA stream, for a framework that owns the GPU's memory: it gives the address of
  /// each input and each output, and keeps them valid until the stream has passed the run. That of
  /// an update is ignored. A fault is an InputError from a later call.
  void enqueueAt(std::span<const std::uintptr_t> arguments, std::span<const std::uintptr_t> results,
                 std::uintptr_t stream) const;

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

  /// Zeros.
  Buffer allocate(DType type, const Shape &shape) const;
  Buffer upload(const Array &array) const;
  /// Compiles at once, for the sizes in the options. Throws DoesNotFit.
  Executable compile(const Model &model) const;
  /// As compile(), for enqueue(), with no argument or result passing through the host. The model
  /// declares the sizes of all its ports.
  Executable compileOverBuffers(const Model &model, const Donations &donations = {}) const;
  /// The end of the work that has been enqueued so far.
  Event mark() const;

private:
  std::shared_ptr<detail::DeviceState> state_;
};

} // namespace quadrel::core
