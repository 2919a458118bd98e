// Takes a segment through a compiler and onto a device.
#pragma once

#include "lib/cuda/KernelTime.hpp"
#include "lib/frontend/Segment.hpp"
#include "lib/storage/Cache.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"
#include "runtime/Executable.hpp"
#include "session/Options.hpp"

namespace quadrel::session {

/// A compiled segment.
struct Loaded {
  /// Null if it does not fit.
  std::unique_ptr<runtime::Executable> device;
  /// The report of the device's last run, given how long that took on the host's clock.
  std::function<Report(double seconds)> report;
  /// What it holds in host memory, roughly.
  int64_t hostBytes = 0;
  /// The part of its GPU's memory that dropping it would free, roughly.
  double gpuShare = 0;
  std::optional<int64_t> kernels;
  /// On a GPU: runs the program once more, and times its kernels.
  std::function<std::vector<cuda::KernelTime>()> profile;
};

/// Safe from many threads.
using Backend = std::function<Loaded(const frontend::Segment &)>;

/// For resolved options. Throws a DeviceError if their device is missing.
Backend makeBackend(const SessionOptions &options, const Cache &cache);

/// Takes through the cache all the code that loading the segment would need. It needs no device;
/// `arch` may name a GPU. Returns whether the segment fits.
bool precompile(const frontend::Segment &segment, const SessionOptions &options,
                const std::string &arch, const Cache &cache);

/// What a segment would cost on tiles. It generates no code.
Report estimate(const frontend::Segment &segment, const SessionOptions &options,
                const Cache &cache);

/// The compiler's text after a phase: for the GPU `arch` if there is one, and otherwise for tiles.
std::string textAfter(compiler::Phase phase, const frontend::Segment &segment,
                      const SessionOptions &options, const std::optional<std::string> &arch);

} // namespace quadrel::session
