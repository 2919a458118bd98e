#pragma once

#include "runtime/cuda/CudaGraph.hpp"

namespace quadrel::runtime {

/// Whether it has kernels and library calls alone: no branch, loop or transfer.
bool isStraight(const cuda::Block &block);

/// Connects a program's inputs and outputs to a caller's memory. Where only generated kernels touch
/// a port, they are pointed at that memory. Otherwise it is copied to or from the arena. Ports
/// that lie in bound buffers are left alone.
class Ports {
public:
  Ports(Site &site, CudaGraph &graph);
  Ports(const Ports &) = delete;
  Ports &operator=(const Ports &) = delete;
  /// Leaves the site's addresses in the arena.
  ~Ports();

  /// Adds a run to a stream: the copies that it needs, around `launch`, which adds the program at
  /// the site's addresses. An output may lie over an input.
  void connect(std::span<const DevicePointer> inputs, std::span<const DevicePointer> outputs,
               const Stream &stream, const std::function<void()> &launch);
  /// Points the graph at the arena again.
  void moveHome();

private:
  struct Port {
    /// Its place in the arena, or 0 if it has none.
    DevicePointer home = 0;
    int64_t bytes = 0;
    /// Set if it can be anywhere.
    std::optional<cuda::BufferId> buffer;
  };

  Port describe(const cuda::Port &port) const;
  /// Moves a port to `address` if it can, and home if not. Returns where it is.
  DevicePointer move(const Port &port, DevicePointer address);

  Site &site_;
  CudaGraph &graph_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

/// A copy of the inputs and outputs in the arena, which goes back there when it is destroyed.
class SavedPorts {
public:
  explicit SavedPorts(Site &site);
  SavedPorts(const SavedPorts &) = delete;
  SavedPorts &operator=(const SavedPorts &) = delete;
  ~SavedPorts();

  void restore() const;

private:
  struct Copy {
    DevicePointer home;
    int64_t bytes;
    Memory memory;
  };

  Site &site_;
  std::vector<Copy> copies_;
};

} // namespace quadrel::runtime
