#include "session/Compilers.hpp"

#include "compiler/cuda/Compile.hpp"
#include "lib/support/Parallel.hpp"
#include "lib/tile/Measure.hpp"
#include "report/Profile.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/GpuPlacement.hpp"
#include "session/Options.hpp"
#include "session/Programs.hpp"
#include "simulator/Jit.hpp"

namespace quadrel::session {
namespace {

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

std::shared_ptr<const tile::System> systemFor(const ir::Module &module,
                                              const SessionOptions &options,
                                              const compiler::Options &compiling,
                                              const Cache &cache) {
  return systemForTiles(module, options.target, compiling, spreadingOf(options), cache);
}

cuda::Program programFor(const ir::Module &module, const cuda::Gpu &gpu,
                         const SessionOptions &options, const compiler::Options &compiling) {
  return compiler::compileForCuda(module, gpu, compiling, compiler::defaultBreadth,
                                  placementOf(options));
}

bool precompile(const ir::Module &module, const SessionOptions &options, const std::string &arch,
                const Cache &cache) {
  const compiler::Options compiling = compilerOptions(options);
  if (gpuOrdinal(options)) {
    runtime::compileKernels(programFor(module, gpuToCompileFor(arch, options), options, compiling),
                            cache);
    return true;
  }
  const auto system = systemFor(module, options, compiling, cache);
  if (!tile::describe(*system).fits())
    return false;
  for (const tile::Program &program : system->chips)
    inParallel(program.codelets.size(),
               [&](size_t index) { simulator::objectFileOf(program.codelets[index], cache); });
  return true;
}

Report estimate(const ir::Module &module, const SessionOptions &options, const Cache &cache) {
  compiler::Options compiling = compilerOptions(options);
  compiling.generateCode = false;
  const auto system = systemFor(module, options, compiling, cache);
  return report::withProfile(tile::measure(*system), {system});
}

std::string textAfter(compiler::Phase phase, const ir::Module &module,
                      const SessionOptions &options, const std::optional<std::string> &arch) {
  std::string text;
  compiler::Options compiling = compilerOptions(options);
  compiling.emitPhase = phase;
  compiling.emit = [&](const std::string &part) { text += part; };
  compiling.generateCode = phase >= compiler::Phase::Codelets;
  if (arch)
    programFor(module, gpuToCompileFor(*arch, options), options, compiling);
  else
    systemFor(module, options, compiling, {});
  return text;
}

} // namespace quadrel::session
