#include "session/GpuPlacement.hpp"

#include "lib/support/Text.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "session/Options.hpp"

#include <fmt/core.h>

namespace quadrel::session {

compiler::Placement placementOf(const SessionOptions &options) {
  const runtime::Transport *job = runtime::jobTransport();
  return {.shard = options.shard,
          .shards = std::max<int64_t>(options.devices, 1),
          .ranks = job != nullptr ? job->size() : 1,
          .rank = job != nullptr ? job->rank() : 0,
          .usesNccl = job != nullptr,
          .mayStream = options.streaming != Streaming::Off,
          .weightBudget = options.weightBudget};
}

std::shared_ptr<runtime::Communicator> joinGpus(const SessionOptions &options,
                                                const cuda::Gpu &gpu) {
  runtime::Transport *job = runtime::jobTransport();
  if (job == nullptr)
    return nullptr;
  job->requireDevices(options.devices);
  // Each rank compiles for itself, and all must come to the same plan.
  job->requireSame("their GPUs", fmt::format("{} {}", gpu.name, gpu.memoryBytes >> 30));
  return std::make_shared<runtime::Communicator>(*gpuOrdinal(options), job);
}

Report describe(const cuda::Program &program, const compiler::Placement &placement) {
  const cuda::Arrangement &arrangement = program.arrangement;
  Report report{.devices = arrangement.shards,
                .gpu = program.gpu.name,
                .streamingBytes = arrangement.hostBytes};
  const auto shardsOf = [&](std::string_view kind) {
    return arrangement.sharding == kind ? arrangement.shards : 1;
  };
  report.sharding = {{"stages", shardsOf("pipeline")},
                     {"tensor_ways", shardsOf("tensor")},
                     {"batch_shares", shardsOf("data")},
                     {"micro_batches", std::max<int64_t>(arrangement.microBatches, 1)},
                     {"replicas", 1}};
  if (arrangement.shards > 1)
    report.assumptions.push_back(
        fmt::format("{} {} shards run on {}", arrangement.shards, arrangement.sharding,
                    placement.ranks == 1 ? "one GPU; mpirun gives each rank its own"
                                         : fmt::format("{} GPUs", placement.ranks)));
  if (arrangement.hostBytes > 0)
    report.assumptions.push_back(fmt::format("{} of weights stream from the host's pinned memory",
                                             bytesText(arrangement.hostBytes)));
  return report;
}

} // namespace quadrel::session
