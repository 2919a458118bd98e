#include "session/Backend.hpp"

#include "compiler/cuda/Compile.hpp"
#include "lib/support/Parallel.hpp"
#include "lib/tile/Measure.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/GpuPlacement.hpp"
#include "session/Options.hpp"
#include "session/Programs.hpp"
#include "session/report/Profile.hpp"
#include "simulator/Jit.hpp"
#include "simulator/SystemSimulator.hpp"

#include <numeric>

namespace quadrel::session {
namespace {

Report withProfile(Report report, detail::Profile::Segment segment) {
  report.profile =
      std::make_shared<const detail::Profile>(detail::Profile{.segments = {std::move(segment)}});
  return report;
}

Report measure(const std::shared_ptr<const tile::System> &system) {
  return withProfile(tile::measure(*system), {system});
}

std::shared_ptr<const tile::System> systemFor(const frontend::Segment &segment,
                                              const SessionOptions &options,
                                              const compiler::Options &compiling,
                                              const Cache &cache) {
  return systemForTiles(segment.module, options.target, compiling, spreadingOf(options), cache);
}

cuda::Program programForGpu(const frontend::Segment &segment, const cuda::Gpu &gpu,
                            const compiler::Options &options,
                            const compiler::Placement &placement) {
  return compiler::compileForCuda(segment.module, gpu, options, compiler::defaultBreadth,
                                  placement);
}

Loaded loadOnTiles(const frontend::Segment &segment, const SessionOptions &options,
                   const Cache &cache) {
  const auto system = systemFor(segment, options, compilerOptions(options), cache);
  const Report described = tile::describe(*system);
  if (!described.fits())
    return {.report = [system](double) { return measure(system); }};

  auto device = std::make_unique<simulator::SystemSimulator>(
      system, described, simulator::Options{.cache = cache}, runtime::jobTransport());
  Loaded loaded{.report = [simulator = device.get(), system](double) {
    return withProfile(simulator->report(), {system, simulator->prices()});
  }};
  loaded.device = std::move(device);
  loaded.hostBytes = described.streamingBytes;
  for (const std::vector<int64_t> &peaks : described.tilePeakBytes)
    loaded.hostBytes = std::accumulate(peaks.begin(), peaks.end(), loaded.hostBytes);
  return loaded;
}

Loaded loadOnGpu(const frontend::Segment &segment, const compiler::Options &options,
                 const compiler::Placement &placement, const cuda::Gpu &gpu,
                 runtime::CudaOptions cudaOptions, bool isFirst) {
  // The first variant is always tuned, so it is spared a guess. The session tunes later ones.
  cudaOptions.tune = isFirst;
  const auto program =
      std::make_shared<const cuda::Program>(programForGpu(segment, gpu, options, placement));
  auto device = std::make_unique<runtime::CudaExecutable>(program, cudaOptions);
  const int64_t kernels = device->kernelCount();
  const auto report = [described = describe(*program, placement), loaded = device.get()](double) {
    Report timed = described;
    timed.latencySeconds = loaded->lastRunSeconds();
    timed.runsPerSecond = 1 / timed.latencySeconds;
    return timed;
  };
  const auto profile = [loaded = device.get()] { return loaded->profile(); };
  // The weights that the first variant brings are the model's, which later variants will share.
  const int64_t bytes = device->scratchBytes() + (isFirst ? 0 : device->newWeightBytes());
  return {.device = std::move(device),
          .report = report,
          .gpuShare = static_cast<double>(bytes) / static_cast<double>(gpu.memoryBytes),
          .kernels = kernels,
          .profile = profile};
}

/// The named architecture; by default the chosen GPU, or an H100 where there is none.
cuda::Gpu gpuToCompileFor(const std::string &arch, const SessionOptions &options) {
  if (!arch.empty())
    return cuda::Gpu::ofArchitecture(arch);
  const std::vector<cuda::Gpu> gpus = runtime::listGpusWithoutStarting();
  if (gpus.empty())
    return cuda::Gpu::ofArchitecture("sm_90");
  return runtime::chooseGpu(gpus, gpuOrdinal(options).value_or(0));
}

} // namespace

Backend makeBackend(const SessionOptions &options, const Cache &cache) {
  const std::optional<int> ordinal = gpuOrdinal(options);
  if (!ordinal)
    return [options, cache](const frontend::Segment &segment) {
      return loadOnTiles(segment, options, cache);
    };
  const cuda::Gpu gpu = runtime::probeGpu(*ordinal);
  const runtime::CudaOptions cudaOptions{.ordinal = *ordinal,
                                         .cache = cache,
                                         .weights = runtime::makeWeightStore(),
                                         .communicator = joinGpus(options, gpu)};
  return [options, gpu, cudaOptions,
          hasLoaded = std::make_shared<std::atomic<bool>>()](const frontend::Segment &segment) {
    return loadOnGpu(segment, compilerOptions(options), placementOf(options), gpu, cudaOptions,
                     !hasLoaded->exchange(true));
  };
}

bool precompile(const frontend::Segment &segment, const SessionOptions &options,
                const std::string &arch, const Cache &cache) {
  const compiler::Options compiling = compilerOptions(options);
  if (gpuOrdinal(options)) {
    runtime::compileKernels(
        programForGpu(segment, gpuToCompileFor(arch, options), compiling, placementOf(options)),
        cache);
    return true;
  }
  const auto system = systemFor(segment, options, compiling, cache);
  if (!tile::describe(*system).fits())
    return false;
  for (const tile::Program &program : system->chips)
    inParallel(program.codelets.size(),
               [&](size_t index) { simulator::objectFileOf(program.codelets[index], cache); });
  return true;
}

Report estimate(const frontend::Segment &segment, const SessionOptions &options,
                const Cache &cache) {
  compiler::Options compiling = compilerOptions(options);
  compiling.generateCode = false;
  return measure(systemFor(segment, options, compiling, cache));
}

std::string textAfter(compiler::Phase phase, const frontend::Segment &segment,
                      const SessionOptions &options, const std::optional<std::string> &arch) {
  std::string text;
  compiler::Options compiling = compilerOptions(options);
  compiling.emitPhase = phase;
  compiling.emit = [&](const std::string &part) { text += part; };
  compiling.generateCode = phase >= compiler::Phase::Codelets;
  if (arch)
    programForGpu(segment, gpuToCompileFor(*arch, options), compiling, placementOf(options));
  else
    systemFor(segment, options, compiling, {});
  return text;
}

} // namespace quadrel::session
