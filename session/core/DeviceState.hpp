// What stands behind the public Device and Buffer.
#pragma once

#include "quadrel/core/Device.hpp"
#include "session/core/Launcher.hpp"

namespace quadrel::core::detail {

struct DeviceState {
  explicit DeviceState(SessionOptions given);

  /// These give null for an empty tensor, and hold a storage-only type in its carrier.
  std::shared_ptr<runtime::Buffer> allocate(const TensorType &type) const;
  std::shared_ptr<runtime::Buffer> upload(const Array &array) const;

  SessionOptions options;
  std::shared_ptr<session::Device> device;
  std::optional<int> gpu;
  /// Held while any buffer is in use.
  std::mutex mutex;
};

/// A number that no other call gives.
uint64_t newVersion();

struct BufferState {
  std::shared_ptr<DeviceState> owner;
  TensorType type;
  std::shared_ptr<runtime::Buffer> buffer;
  /// It names these contents of this buffer. The owner's lock guards it.
  uint64_t version = newVersion();
};

std::shared_ptr<ExecutableState> compile(const Model &model, std::shared_ptr<DeviceState> device);
std::shared_ptr<ExecutableState> compileOverBuffers(const Model &model, const Donations &donations,
                                                    const std::shared_ptr<DeviceState> &device);

} // namespace quadrel::core::detail
