#include "session/Device.hpp"

#include "lib/tile/Measure.hpp"
#include "report/Profile.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/Compilers.hpp"
#include "session/GpuPlacement.hpp"
#include "session/Options.hpp"
#include "simulator/Buffer.hpp"
#include "simulator/SystemSimulator.hpp"

#include <atomic>
#include <numeric>

namespace quadrel::session {
namespace {

class TileDevice final : public Device {
public:
  explicit TileDevice(SessionOptions options) : options_(std::move(options)) {}

  std::shared_ptr<runtime::Buffer> allocate(const TensorType &type) override {
    return simulator::makeBuffer(type);
  }

  Loaded load(const ir::Module &module, const Cache &cache) override {
    const auto system = systemFor(module, options_, compilerOptions(options_), cache);
    const Report described = tile::describe(*system);
    if (!described.fits())
      return {.report = [system] { return report::withProfile(tile::measure(*system), {system}); }};
    auto simulator = std::make_unique<simulator::SystemSimulator>(
        system, described, simulator::Options{.cache = cache}, runtime::jobTransport());
    Loaded loaded{.report = [chips = simulator.get(), system] {
      return report::withProfile(chips->report(), {system, chips->prices()});
    }};
    loaded.executable = std::move(simulator);
    loaded.hostBytes = described.streamingBytes;
    for (const std::vector<int64_t> &peaks : described.tilePeakBytes)
      loaded.hostBytes = std::accumulate(peaks.begin(), peaks.end(), loaded.hostBytes);
    return loaded;
  }

private:
  SessionOptions options_;
};

class GpuDevice final : public Device {
public:
  GpuDevice(SessionOptions options, int ordinal)
      : options_(std::move(options)), gpu_(runtime::probeGpu(ordinal)),
        shared_{.ordinal = ordinal,
                .weights = runtime::makeWeightStore(),
                .communicator = joinGpus(options_, gpu_)} {}

  std::shared_ptr<runtime::Buffer> allocate(const TensorType &type) override {
    return std::make_shared<runtime::CudaBuffer>(type, shared_.ordinal);
  }

  std::vector<std::shared_ptr<runtime::Buffer>>
  allocateTogether(std::span<const TensorType> types) override {
    return runtime::CudaBuffer::together(types, shared_.ordinal);
  }

  Loaded load(const ir::Module &module, const Cache &cache) override {
    const bool isFirst = !hasLoaded_.exchange(true);
    runtime::CudaOptions loading = shared_;
    loading.cache = cache;
    // The first variant is always tuned, so it is spared a guess. The session tunes later ones.
    loading.tune = isFirst;
    const auto program = std::make_shared<const cuda::Program>(
        programFor(module, gpu_, options_, compilerOptions(options_)));
    auto executable = std::make_unique<runtime::CudaExecutable>(program, loading);
    runtime::CudaExecutable *loaded = executable.get();
    const auto report = [described = describe(*program, placementOf(options_)), loaded] {
      Report timed = described;
      timed.latencySeconds = loaded->lastRunSeconds();
      timed.runsPerSecond = 1 / timed.latencySeconds;
      return timed;
    };
    // The weights that the first variant brings are the model's, which later variants will share.
    const int64_t bytes = loaded->scratchBytes() + (isFirst ? 0 : loaded->newWeightBytes());
    return {.executable = std::move(executable),
            .report = report,
            .gpuShare = static_cast<double>(bytes) / static_cast<double>(gpu_.memoryBytes),
            .kernels = loaded->kernelCount(),
            .profile = [loaded] { return loaded->profile(); }};
  }

private:
  SessionOptions options_;
  cuda::Gpu gpu_;
  runtime::CudaOptions shared_;
  std::atomic<bool> hasLoaded_ = false;
};

} // namespace

std::vector<std::shared_ptr<runtime::Buffer>>
Device::allocateTogether(std::span<const TensorType> types) {
  std::vector<std::shared_ptr<runtime::Buffer>> buffers;
  buffers.reserve(types.size());
  for (const TensorType &type : types)
    buffers.push_back(allocate(type));
  return buffers;
}

std::shared_ptr<Device> openDevice(const SessionOptions &options) {
  if (const std::optional<int> ordinal = gpuOrdinal(options))
    return std::make_shared<GpuDevice>(options, *ordinal);
  return std::make_shared<TileDevice>(options);
}

} // namespace quadrel::session
