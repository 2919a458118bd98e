#pragma once

#include "lib/cuda/Program.hpp"

#include <set>

namespace quadrel::emulator {

/// Some of a program's kernels, compiled for the host.
class Module {
public:
  Module(const cuda::Program &program, const std::set<std::int32_t> &sources);

  /// A misaligned access, or an index beyond an array, ends the process.
  void launch(const cuda::KernelLaunch &launch, const std::vector<std::byte *> &pointers) const;
  void launch(const cuda::Job &job, std::byte *scratch, std::byte *weight) const;

private:
  std::shared_ptr<void> library_;
};

} // namespace quadrel::emulator
