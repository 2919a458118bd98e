#pragma once

#include "quadrel/Export.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace quadrel {

/// The library's version: "0.1.0".
QUADREL_API std::string version();

/// The name of each GPU, by ordinal; none where there is no driver. It does not start CUDA in this
/// process, so a process that is forked later can still use a GPU.
QUADREL_API std::vector<std::string> gpuNames();

/// A process that has a session on simulated chips.
struct Attachment {
  std::string target;
  /// Both are empty if it took no partition, and so simulates chips of its own.
  std::string partition;
  std::vector<std::int64_t> chips;
  std::int64_t pid = 0;
  std::string process;
};

/// Those of this user's processes, by target and chip.
QUADREL_API std::vector<Attachment> simulatorsInUse();

/// Also looks for NVIDIA's libraries in a Python environment's site-packages.
QUADREL_API void addCudaPackages(const std::string &sitePackages);

} // namespace quadrel
