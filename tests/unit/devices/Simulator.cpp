#include "simulator/Simulator.hpp"

#include "compiler/tile/Compile.hpp"
#include "tests/unit/devices/suite/Backends.hpp"

#include <fmt/core.h>

namespace quadrel::test {
namespace {

Backend simulated(int64_t tiles, Target target = {}) {
  target.tiles = tiles;
  // A case that fits a whole chip should fit a few tiles too.
  target.tileBytes = std::max(target.tileBytes, (int64_t{16} << 20) / tiles / 1024 * 1024);
  return {.name = fmt::format("Tiles{}", tiles),
          .load =
              [target](const ir::Module &module, const compiler::Options &options) {
                return std::make_unique<simulator::Simulator>(
                    std::make_shared<const tile::Program>(
                        compiler::compileForTiles(module, target, options)),
                    simulator::Options::checked());
              },
          .allocate = simulator::makeBuffer};
}

} // namespace

std::vector<Backend> backends() {
  return {simulated(1), simulated(7, Target::load("wormhole")), simulated(37), simulated(1472)};
}

} // namespace quadrel::test
