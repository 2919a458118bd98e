// The buffers of a program's resident and mutable parameters.
#pragma once

#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/QueuedRun.hpp"
#include "runtime/cuda/Site.hpp"

#include <algorithm>

namespace quadrel::runtime {

/// The buffers that one run uses. The run retains this until it has finished.
class BoundBuffers {
public:
  struct Entry {
    cuda::BufferId buffer = -1;
    GpuArray array;
    bool isWritten = false;
  };

  /// Holds a stream back until earlier runs are done with the buffers. Most buffers were last used
  /// by the same run, for which it waits only once.
  void orderRun(const Stream &stream) const;
  /// Has later uses of the buffers wait for this run.
  void noteRun(const std::shared_ptr<const QueuedRun> &run, const Stream &stream) const;

  std::vector<Entry> entries;
};

class Bindings {
public:
  Bindings(const cuda::Program &program, int gpu)
      : program_(program), gpu_(gpu), buffers_(program.inputs.size()) {}

  /// As Executable::bind. Throws an InputError for a buffer of another type or device.
  void bind(size_t parameter, const std::shared_ptr<Buffer> &buffer);
  /// Throws an InputError if a parameter that the program uses has no buffer, or if a mutable one
  /// shares its buffer.
  std::shared_ptr<const BoundBuffers> current();
  /// Whether no parameter has a buffer, as when each run brings its own.
  bool isEmpty() const { return std::ranges::count(buffers_, nullptr) == std::ssize(buffers_); }

private:
  const cuda::Program &program_;
  int gpu_;
  std::vector<std::shared_ptr<CudaBuffer>> buffers_;
  /// Null after a change.
  std::shared_ptr<const BoundBuffers> current_;
};

/// While it lives, the site's parameters of some roles lie in memory of their own, so that a trial
/// run leaves the buffers alone.
class ScratchParameters {
public:
  ScratchParameters(Site &site, std::initializer_list<ir::ParameterRole> roles);
  ScratchParameters(const ScratchParameters &) = delete;
  ScratchParameters &operator=(const ScratchParameters &) = delete;
  ~ScratchParameters();

  /// Fills that memory from the buffers that it stands in for, or with zeros.
  void copyValues() const;
  void clear() const;

private:
  struct StandIn {
    cuda::BufferId buffer;
    DevicePointer original;
    Memory memory;
  };

  Site &site_;
  std::vector<StandIn> standIns_;
};

} // namespace quadrel::runtime
