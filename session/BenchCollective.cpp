#include "compiler/cuda/Compile.hpp"
#include "compiler/tile/Compile.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Text.hpp"
#include "lib/tile/Measure.hpp"
#include "quadrel/CollectiveTiming.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/GpuPlacement.hpp"
#include "session/Options.hpp"
#include "session/Timings.hpp"
#include "simulator/SystemSimulator.hpp"

#include <unistd.h>

namespace quadrel {
namespace {

using namespace session;

// Whole numbers whose sums are exact in any order.
constexpr int64_t valuePeriod = 1021;

std::vector<float> partOf(int64_t device, int64_t size) {
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i)
    values[i] = static_cast<float>((i % valuePeriod) + device);
  return values;
}

void requireSums(std::span<const float> sums, int64_t devices) {
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t expected = (i % valuePeriod * devices) + (devices * (devices - 1) / 2);
    if (sums[i] != static_cast<float>(expected))
      fail<DeviceError>("the all-reduce of {} bytes gave {} at element {}, not {}",
                        sums.size_bytes(), sums[i], i, expected);
  }
}

/// Gives the time for a number of elements.
using Sweep = std::function<double(int64_t)>;

Sweep sweepOnGpus(const SessionOptions &options, const Timing &plan, CollectiveTiming &result) {
  const int ordinal = *gpuOrdinal(options);
  const cuda::Gpu gpu = runtime::probeGpu(ordinal);
  compiler::Placement placement = placementOf(options);
  runtime::CudaOptions cudaOptions{.ordinal = ordinal, .communicator = joinGpus(options, gpu)};
  // One device has nothing to sum, so it shows what a call of NCCL costs.
  if (options.devices == 1) {
    placement.usesNccl = true;
    cudaOptions.communicator = std::make_shared<runtime::Communicator>(ordinal, nullptr);
  }
  result.device = gpu.name;
  result.route = placement.usesNccl ? fmt::format("NCCL, {} rank{}", placement.ranks,
                                                  placement.ranks == 1 ? "" : "s")
                                    : "a kernel on one GPU";
  return [=](int64_t size) {
    runtime::CudaExecutable device(
        std::make_shared<const cuda::Program>(compiler::compileAllReduce(size, gpu, placement)),
        cudaOptions);
    const int64_t first = placement.firstShardOf(placement.rank);
    for (int64_t shard = first; shard < placement.firstShardOf(placement.rank + 1); ++shard) {
      std::vector<float> part = partOf(shard, size);
      device.write(shard - first, Array(DType::F32, {size}, part.data(), nullptr));
    }
    Timing timing = plan;
    measure(timing, [&] { device.execute(); });
    const Array sums = device.read(0);
    requireSums(sums.as<float>(), placement.shards);
    return timing.medianSeconds;
  };
}

/// Runs the all-reduce of a number of elements, and gives its time on the chips.
double timeOnChips(const Target &target, int64_t size, int64_t runs) {
  const auto system =
      std::make_shared<const tile::System>(compiler::compileAllReduce(size, target));
  simulator::SystemSimulator chips(system, tile::describe(*system), {}, runtime::jobTransport());
  const TensorType &type = system->chips.front().inputs.front();
  std::vector<std::shared_ptr<runtime::Buffer>> vectors;
  for (int64_t chip = 0; chip < target.devices; ++chip)
    chips.bind(chip, vectors.emplace_back(simulator::makeBuffer(type)));

  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t chip = 0; chip < target.devices; ++chip) {
      std::vector<float> part = partOf(chip, type.size());
      vectors[chip]->write(Array(DType::F32, type.shape, part.data(), nullptr));
    }
    chips.execute();
  }
  for (const std::shared_ptr<runtime::Buffer> &vector : vectors) {
    const Array sums = vector->read();
    requireSums(sums.as<float>().first(size), target.devices);
  }
  return chips.report().latencySeconds;
}

Sweep sweepOnChips(Target target, int64_t maxBytes, const Timing &plan, CollectiveTiming &result) {
  const int64_t chips = target.devices = result.devices;
  runtime::Transport *job = runtime::jobTransport();
  if (chips < 2)
    fail("an all-reduce needs two chips or more: add --devices, or a --target such as pod16");
  // Each chip's program has a step for every other chip.
  if (constexpr int64_t mostChips = 256; chips > mostChips)
    fail("an all-reduce can have at most {} simulated chips, not {}", mostChips, chips);
  if (job != nullptr)
    job->requireDevices(chips);
  // A chip holds its vector, and the chunks that arrive.
  if (const int64_t room = target.tiles * target.tileBytes; maxBytes + (maxBytes / chips) > room)
    fail<DoesNotFit>("an all-reduce of {} does not fit a chip of {}; lower --max-bytes",
                     bytesText(maxBytes), bytesText(room));
  if (const int64_t own = ceilDiv(chips, job != nullptr ? job->size() : 1);
      maxBytes > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2 / own)
    fail("{} on each of {} simulated chips is too much for this host; lower --max-bytes",
         bytesText(maxBytes), own);
  result.device = target.name;
  result.route = "a ring of simulated links";
  return [=](int64_t size) { return timeOnChips(target, size, plan.warmup + plan.iterations); };
}

} // namespace

double CollectiveTiming::busBytesPerSecond(const Size &size) const {
  return 2.0 * static_cast<double>(devices - 1) / devices * size.bytes / size.seconds;
}

CollectiveTiming benchCollective(const std::string &collective, const SessionOptions &options,
                                 int64_t maxBytes, const BenchOptions &bench) {
  constexpr int64_t leastBytes = 8;
  constexpr int64_t mostBytes = int64_t{1} << 36;
  constexpr int64_t mostChips = 4096;
  std::string letters = lowerCase(collective);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
  if (letters != "allreduce")
    fail("the collective cannot be '{}'; the one choice is all-reduce", collective);
  if (maxBytes < leastBytes || maxBytes > mostBytes)
    fail("the largest size must be from 8 bytes to 64 GiB, not {}", maxBytes);
  const bool onGpu = gpuOrdinal(options).has_value();
  CollectiveTiming result{collective,
                          {},
                          options.devices > 0 || onGpu ? std::max<int64_t>(options.devices, 1)
                                                       : options.target.devices};
  if (result.devices > mostChips)
    fail("an all-reduce can have at most {} devices, not {}", mostChips, result.devices);
  // A simulated run always takes the same time.
  const Timing plan = planTiming(
      onGpu ? bench : BenchOptions{bench.iterations.value_or(1), bench.warmup.value_or(0)}, onGpu);
  if (runtime::Transport *job = runtime::jobTransport())
    job->requireSame("their options", fmt::format("{} {} {} {} {}", onGpu, result.devices, maxBytes,
                                                  plan.iterations, plan.warmup));
  const Sweep sweep = onGpu ? sweepOnGpus(resolve(options), plan, result)
                            : sweepOnChips(options.target, maxBytes, plan, result);
  for (int64_t bytes = leastBytes; bytes <= maxBytes; bytes *= 2)
    result.sizes.push_back({bytes, sweep(bytes / sizeOf(DType::F32))});
  return result;
}

} // namespace quadrel
