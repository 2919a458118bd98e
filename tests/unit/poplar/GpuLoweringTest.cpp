// What a graph compiles to for a GPU, which needs none.
#include "poplar/api/Access.hpp"
#include "poplar/compiler/Compile.hpp"
#include "poplar/engine/Reports.hpp"
#include "quadrel/graph.hpp"

#include <gtest/gtest.h>

namespace quadrel::mapped {
namespace {

/// Two replicas of two chips, with a loop, a branch, library calls and an all-reduce.
class ForGpu : public testing::Test {
protected:
  ForGpu() : graph(DeviceTarget::createIPUTarget(4, 8, "ipu2"), ReplicationFactor(2)) {
    poplar::Graph second = graph.createVirtualGraph(8, 16);
    const Tensor a = graph.addVariable(FLOAT, {32, 32}, VariableMappingMethod::LINEAR);
    program::Sequence body;
    const Tensor product = linear::matMul(second, a, a, body);
    body.add(program::Copy(product, a));
    program::Sequence rest;
    collectives::allReduceInPlaceCrossReplica(second, product, collectives::CollectiveOperator::ADD,
                                              rest);
    steps = {program::Repeat(3, body), program::If(a[0][0], rest, {})};
    executable = compile(*detail::Access::state(graph).shared, {detail::Access::node(steps)},
                         {.gpu = cuda::Gpu::ofArchitecture("sm_90")});
  }

  poplar::Graph graph;
  program::Sequence steps;
  Executable executable;
};

TEST_F(ForGpu, TheReportCountsLibraryCalls) {
  const Report report = measure(executable);
  EXPECT_GT(report.cycles.compute, 0);
  EXPECT_EQ(report.cycles.total(), checkGraph(graph, {steps}).cycles.total());
  EXPECT_EQ(report.tilePeakBytes, checkGraph(graph, {steps}).tilePeakBytes);
}

TEST_F(ForGpu, AReplicaIsOneChipWithOnlyListedSteps) {
  const DeviceProgram &program = executable.forGpu.value();
  ASSERT_EQ(program.system->chips.size(), 2);
  int calls = 0;
  tile::forEachStep(program.system->chips[1].steps, [&](const tile::Step &step) {
    if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
      EXPECT_TRUE(superstep->copies.empty() && superstep->vertices.empty());
      calls += step.request >= 0 &&
               std::holds_alternative<request::GpuCall>(*program.requests[step.request]);
    } else if (const auto *offChip = std::get_if<tile::OffChip>(&step.action)) {
      EXPECT_TRUE(std::get<request::Messages>(*program.requests[step.request]).isCollective);
      for (const tile::Move &move : offChip->moves)
        EXPECT_NE(move.listed, nullptr);
    }
  });
  // The product, and the all-reduce's sum.
  EXPECT_EQ(calls, 2);
}

TEST_F(ForGpu, ItsStatementsGiveTheCyclesOnTiles) {
  const tile::System &tiles = *executable.forTiles.system;
  const DeviceProgram &program = executable.forGpu.value();
  tile::SystemPrices prices = tile::assumedPrices(tiles);
  setTimes(tiles, timesOfStatements(program, tile::assumedPrices(*program.system), 0), prices);
  EXPECT_EQ(cyclesOf(tiles, prices), measure(executable).cycles.total());
}

} // namespace
} // namespace quadrel::mapped
