// The suite on several chips, and on chips that stream.
#include "compiler/tile/Compile.hpp"
#include "lib/tile/Measure.hpp"
#include "simulator/SystemSimulator.hpp"
#include "tests/unit/devices/suite/Backends.hpp"

namespace quadrel::test {
namespace {

using compiler::Spreading;
using Shard = Spreading::Shard;

constexpr int64_t tiles = 8;

/// So little that the largest tensors are cut in slices, and spill.
int64_t tightRoom(const ir::Function &function) {
  int64_t bytes = 0;
  for (const ir::Node &node : function.nodes())
    for (const TensorType &type : node.results)
      bytes = std::max(bytes, type.byteSize());
  return std::max<int64_t>(bytes * 2 / tiles, 64);
}

Backend spread(const std::string &name, int64_t chips, Shard shard, bool streams) {
  // Links that cost next to nothing make even a small op worth dividing.
  const Target target{.devices = chips,
                      .tiles = tiles,
                      .tileBytes = 4 << 20,
                      .syncCycles = 0,
                      .linkBytesPerSecond = 1e13,
                      .linkLatencySeconds = 0};
  return {.name = name,
          .load =
              [=](const ir::Module &module, const compiler::Options &options) {
                const Spreading spreading{.shard = shard,
                                          .streaming = streams ? Spreading::Streaming::All
                                                               : Spreading::Streaming::Off,
                                          .roomBytes = tightRoom(*module.function)};
                const auto system = std::make_shared<const tile::System>(
                    compiler::compileSystem(module, target, options, spreading));
                return std::make_unique<simulator::SystemSimulator>(system, tile::describe(*system),
                                                                    simulator::Options::checked());
              },
          .allocate = simulator::makeBuffer};
}

} // namespace

std::vector<Backend> backends() {
  return {spread("Streamed", 1, Shard::Auto, true),
          spread("Pipeline", 3, Shard::Pipeline, false),
          spread("Tensor", 3, Shard::Tensor, false),
          spread("Data", 2, Shard::Data, false),
          spread("StreamedTensor", 2, Shard::Tensor, true),
          spread("StreamedPipeline", 2, Shard::Pipeline, true)};
}

} // namespace quadrel::test
