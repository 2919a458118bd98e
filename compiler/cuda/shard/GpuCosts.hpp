#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "compiler/shard/DeviceCosts.hpp"
#include "compiler/shard/Workload.hpp"

namespace quadrel::compiler::gpu {

/// A program as the sharder sees it, with a task for each step, and rough times in nanoseconds on
/// data-centre GPUs. They are the same on every rank. It refers to the program.
class GpuCosts final : public DeviceCosts {
public:
  /// `memoryBytes` is what each shard's weights may take.
  GpuCosts(const KernelProgram &program, int64_t memoryBytes);
  GpuCosts(const GpuCosts &) = delete;
  GpuCosts &operator=(const GpuCosts &) = delete;

  const Workload &workload() const { return workload_; }

  bool allows(size_t task, const Division &division) const override;
  double workCycles(size_t task, const Box &window) const override;
  double meetingCycles(int64_t bytes, int64_t ways) const override;
  /// Every rank takes all the inputs and gives all the outputs, however the program is sharded.
  double hostCycles(int64_t /*bytes*/) const override { return 0; }
  int64_t usableBytes(const Sharding & /*sharding*/) const override { return memoryBytes_; }
  StageLimits stageLimits(const Sharding &sharding, int64_t activeBytes) const override;

  /// What a pipeline takes beyond its stages: the start of each send, and the outputs' broadcast.
  double pipelineCycles(int64_t stages) const;

private:
  struct Task {
    IterationSpace space;
    std::vector<TensorId> reads;
  };

  const KernelProgram &program_;
  int64_t memoryBytes_;
  TaskTensors tensors_;
  std::deque<Task> tasks_;
  Workload workload_;
};

} // namespace quadrel::compiler::gpu
