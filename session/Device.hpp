#pragma once

#include "lib/cuda/KernelTime.hpp"
#include "lib/ir/Module.hpp"
#include "lib/storage/Cache.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"
#include "runtime/Executable.hpp"

#include <functional>

namespace quadrel::session {

/// A compiled module.
struct Loaded {
  /// Null if it does not fit.
  std::unique_ptr<runtime::Executable> executable;
  /// The report of the executable's last run.
  std::function<Report()> report;
  /// What it holds in host memory, roughly.
  int64_t hostBytes = 0;
  /// The part of its GPU's memory that dropping it would free, roughly.
  double gpuShare = 0;
  std::optional<int64_t> kernels;
  /// On a GPU: runs the program once more, and times its kernels.
  std::function<std::vector<cuda::KernelTime>()> profile;
};

/// The simulated chips or the GPU that some options name, with the compiler for them. Any of its
/// executables can use any of its buffers. Safe from many threads.
class Device {
public:
  virtual ~Device() = default;

  virtual std::shared_ptr<runtime::Buffer> allocate(const TensorType &type) = 0;
  /// For buffers that will be dropped together, which may then take less memory.
  virtual std::vector<std::shared_ptr<runtime::Buffer>>
  allocateTogether(std::span<const TensorType> types);
  virtual Loaded load(const ir::Module &module, const Cache &cache) = 0;
};

/// For resolved options. Throws a DeviceError if their device is missing.
std::shared_ptr<Device> openDevice(const SessionOptions &options);

} // namespace quadrel::session
