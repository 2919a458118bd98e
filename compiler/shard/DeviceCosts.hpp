// All that the sharder knows of a kind of device. Times are in cycles of any one clock. A task is
// named by its place in the Workload that the costs were made for.
#pragma once

#include "compiler/shard/Division.hpp"
#include "lib/support/Sharding.hpp"

namespace quadrel::compiler {

/// What the stages are priced with. Bytes are for one device.
struct StageLimits {
  int64_t weightBytes = 0;
  int64_t activeBytes = 0;
  /// Cycles for each byte that is beyond a limit, and for each that goes to the next stage.
  double overflowCycles = 0;
  double linkCycles = 0;
};

struct DeviceTraits {
  /// If not, a device gets just the boxes that it lacks from those that have them. If so, it gets a
  /// whole tensor by an all-gather, or a whole sum by an all-reduce.
  bool usesCollectives = false;
  /// Whether what does not fit is streamed. If not, a plan that overfills a device is a last
  /// resort.
  bool streams = false;
  /// What a division is charged for each byte of an input, and of a weight, that one way reads.
  double inputByteCycles = 0;
  double weightByteCycles = 0;
  /// A part of a weight beyond this size counts again for each task that reads it.
  int64_t largeWeightBytes = std::numeric_limits<int64_t>::max();
};

class DeviceCosts {
public:
  explicit DeviceCosts(const DeviceTraits &traits) : traits_(traits) {}
  virtual ~DeviceCosts() = default;

  const DeviceTraits &traits() const { return traits_; }

  /// Whether the back end can lower this division of a task, along an axis that is not indivisible.
  virtual bool allows(size_t task, const Division &division) const = 0;
  /// To do a window of a task, with its operands at hand.
  virtual double workCycles(size_t task, const Box &window) const = 0;
  /// For each of that many ways to receive that many bytes from the others.
  virtual double meetingCycles(int64_t bytes, int64_t ways) const = 0;
  /// To move an input or an output between a device and the host.
  virtual double hostCycles(int64_t bytes) const = 0;
  /// The memory of one device that tensors may take.
  virtual int64_t usableBytes(const Sharding &sharding) const = 0;
  /// `activeBytes` is the most that a device holds for any one task, beside its weights.
  virtual StageLimits stageLimits(const Sharding &sharding, int64_t activeBytes) const = 0;

private:
  DeviceTraits traits_;
};

} // namespace quadrel::compiler
