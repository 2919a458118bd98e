#include "compiler/cuda/Compile.hpp"
#include "quadrel/Error.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "tests/unit/devices/suite/Backends.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// NCCL takes a second to start, so the tests share it, and it ends before CUDA does.
class OneRank : public testing::Environment {
public:
  static std::shared_ptr<runtime::Communicator> get() {
    if (!kept)
      kept = std::make_shared<runtime::Communicator>(0, nullptr);
    return kept;
  }

  void TearDown() override { kept.reset(); }

private:
  static inline std::shared_ptr<runtime::Communicator> kept;
};

ExecutablePointer load(const ir::Module &module, const compiler::Options &options,
                       compiler::Placement placement) {
  const auto compile = [&] {
    return std::make_shared<const cuda::Program>(compiler::compileForCuda(
        module, runtime::probeGpu(), options, compiler::defaultBreadth, placement));
  };
  std::shared_ptr<const cuda::Program> program;
  try {
    program = compile();
  } catch (const InputError &) {
    // The case has no batch to split.
    placement.shard = Shard::Auto;
    program = compile();
  }
  return std::make_unique<runtime::CudaExecutable>(
      program, runtime::CudaOptions{.communicator = placement.usesNccl ? OneRank::get() : nullptr});
}

Backend placed(std::string name, const compiler::Placement &placement) {
  return {
      .name = std::move(name),
      .load =
          [placement](const ir::Module &module, const compiler::Options &options) {
            return load(module, options, placement);
          },
      .whySkipped = runtime::listGpus().empty() ? "there is no GPU" : "",
      .allocate =
          [](const TensorType &type) { return std::make_shared<runtime::CudaBuffer>(type, 0); }};
}

} // namespace

std::vector<Backend> backends() {
  testing::AddGlobalTestEnvironment(new OneRank);
  return {placed("Cuda", {}),
          placed("Tensor", {Shard::Tensor, 3}),
          placed("Data", {Shard::Data, 2}),
          placed("Streamed", {.weightBudget = 160 << 10}),
          placed("NcclTensor", {.shard = Shard::Tensor, .shards = 2, .usesNccl = true}),
          placed("NcclPipeline", {.shard = Shard::Pipeline, .shards = 3, .usesNccl = true})};
}

} // namespace quadrel::test
