// A graph and a module compile to the same kind of program, so equal work costs equal cycles.
#include "quadrel/CollectiveTiming.hpp"
#include "quadrel/Session.hpp"
#include "quadrel/ops.hpp"
#include "tests/unit/api/Bench.hpp"

namespace quadrel::test {
namespace {

auto partsOf(const Report &report) {
  const Cycles &cycles = report.cycles;
  return std::array{cycles.compute, cycles.exchange, cycles.sync, cycles.link, cycles.host};
}

class Costs : public testing::Test {
protected:
  /// A variable and a resident parameter that have one layout.
  std::pair<Tensor, core::Value> both(const std::string &name, const Sizes &shape) {
    const Tensor tensor = ops::createSliceableTensor(graph, FLOAT, shape, {0}, {1}, 0, name);
    return {tensor, builder.resident(name, DType::F32, {shape.begin(), shape.end()})};
  }

  void compare() {
    const Report ofModule = check(builder.build(), {.advice = Advising::Off});
    EXPECT_GT(ofModule.cycles.exchange, 0);
    EXPECT_EQ(partsOf(checkGraph(graph, {steps})), partsOf(ofModule));
  }

  Graph graph{Target()};
  Sequence steps;
  core::Builder builder;
};

TEST_F(Costs, OfAMatmul) {
  const auto [a, ownA] = both("a", {300, 520});
  const auto [b, ownB] = both("b", {520, 260});
  const auto [c, ownC] = both("c", {300, 260});
  linear::matMulWithOutput(graph, a, b, c, steps);
  builder.update(ownC, core::matmul(ownA, ownB));
  compare();
}

TEST_F(Costs, OfACopy) {
  const auto [from, ownFrom] = both("from", {256, 1024});
  const auto [to, ownTo] = both("to", {256, 1024});
  steps.add(Copy(from, to));
  builder.update(ownTo, ownFrom);
  compare();
}

TEST_F(Costs, OfACopyThatTransposes) {
  const auto [from, ownFrom] = both("from", {300, 520});
  const auto [to, ownTo] = both("to", {520, 300});
  steps.add(Copy(from.transpose(), to));
  builder.update(ownTo, core::transpose(ownFrom, {1, 0}));
  compare();
}

TEST(Cost, OfAnAllReduce) {
  constexpr unsigned chips = 4;
  constexpr size_t elements = 1 << 15;
  IPUModel model;
  model.numIPUs = chips;
  model.tilesPerIPU = 64;
  Graph graph(model.createDevice(), ReplicationFactor(chips));
  using collectives::CollectiveOperator::ADD;
  Sequence unused;
  Sequence steps;
  const Tensor vector = collectives::allReduceCrossReplica(
      graph, graph.addVariable(FLOAT, {elements}, VariableMappingMethod::LINEAR), ADD, unused);
  collectives::allReduceInPlaceCrossReplica(graph, vector, ADD, steps);
  const CollectiveTiming timing = benchCollective(
      "all-reduce", {.target = model.createDevice().getTarget(), .devices = chips}, elements * 4);
  EXPECT_EQ(checkGraph(graph, {steps}).latencySeconds, timing.sizes.back().seconds);
}

class Tiles : public Bench {
protected:
  Tiles() : Bench(2) { addVertices(); }

  Tensor on(unsigned tile, size_t elements) {
    Tensor made = graph.addVariable(INT, {elements});
    graph.setTileMapping(made, tile);
    return made;
  }

  Program work(unsigned tile, std::uint64_t cycles) {
    const ComputeSet set = graph.addComputeSet();
    graph.setPerfEstimate(vertex(set, "Increment", tile, {{"value", on(tile, 1)[0]}}), cycles);
    return Execute(set);
  }

  int64_t cyclesOf(const Sequence &program) { return checkGraph(graph, {program}).cycles.total(); }
};

TEST_F(Tiles, OfDifferentChipsKeepTheirOwnPace) {
  const Program first = work(0, 1000);
  const Program second = work(8, 1000);
  EXPECT_EQ(cyclesOf({first, second}), cyclesOf({first}));
  EXPECT_GT(cyclesOf({first, Copy(on(0, 1), on(8, 1)), second}), 2 * cyclesOf({first}));
}

TEST_F(Tiles, ThatAreNeighboursReceiveAMulticastAsAPair) {
  const Tensor from = on(0, 4096).expand({0}).broadcast(2, 0);
  const int64_t paired = cyclesOf({Copy(from, concat(on(2, 4096), on(3, 4096)))});
  const int64_t apart = cyclesOf({Copy(from, concat(on(3, 4096), on(4, 4096)))});
  EXPECT_EQ(apart - paired, 4096 / 2);
}

TEST_F(Tiles, ComputeWhileOthersWaitForStreamingMemory) {
  const Program load = Copy(graph.addRemoteBuffer("rows", INT, 4096), on(1, 4096));
  const Program elsewhere = work(2, 100);
  const Program there = work(1, 100);
  EXPECT_EQ(cyclesOf({load, elsewhere}), cyclesOf({load}));
  EXPECT_EQ(cyclesOf({load, there}), cyclesOf({load}) + cyclesOf({there}));

  // The wait falls between a vertex and the copy of its result.
  const ComputeSet set = graph.addComputeSet();
  const Tensor result = on(1, 1);
  vertex(set, "Move", 2, {{"from", 7}, {"to", result[0]}});
  steps = {load, Execute(set)};
  expect(result, {7});
  verify();
}

TEST_F(Tiles, OfSeveralChipsBranchLoopAndCountTogether) {
  const Tensor trips = on(0, 1);
  const Tensor total = on(9, 1);
  graph.setInitialValue(trips, 3);
  Sequence body;
  Graph second = graph.createVirtualGraph(9, 14);
  ops::addInPlace(second, total, trips, body);
  ops::subInPlace(graph, trips, 1, body);
  Sequence tenfold;
  ops::mulInPlace(second, total, 10, tenfold);
  body.add(Switch(trips, {{5, Abort()}, {1, tenfold}, {0, work(10, 500)}, {7, Abort()}}));
  steps.add(RepeatWhileTrue(Program(), trips, body));
  graph.createHostRead("cycles", cycleCount(graph, steps, 0));
  expect(total, {51});
  verify();
  if (isOnGpu())
    return;
  const int64_t barriers = 2 * graph.getTarget().syncCycles;
  EXPECT_EQ(read("cycles", on(0, 2))[0] + barriers, engine->report().cycles.total());
}

TEST_F(Tiles, UpdateATableOfHalvesInFloats) {
  const Tensor table = ops::createSliceableTensor(graph, HALF, {40, 70}, {0}, {1});
  graph.setInitialValue(table, 2048);
  const Tensor ones = tensor(HALF, {6, 1, 1}, Floats(6, 1)).broadcast(70, 2);
  ops::multiUpdateAdd(graph, table, ones, tensor(UNSIGNED_INT, {6, 1}, Ints{39, 0, 39, 40, 39, 39}),
                      tensor(FLOAT, {}, Floats{0.5}), {0}, {1}, steps);
  expect(ops::multiSlice(graph, table, {39U, 38U, 0U}, 0, steps).slice(68, 70, 2),
         {2050, 2050, 2048, 2048, 2048, 2048});
  // So many rows are not compared in pairs.
  const Tensor longer = ops::createSliceableTensor(graph, HALF, {3000, 2}, {0}, {1});
  Ints rows(1500, 7);
  rows[3] = 3000;
  rows[4] = 0;
  ops::multiUpdateAdd(graph, longer, ones.slice({0, 0, 0}, {1, 1, 2}).broadcast(1500, 0),
                      tensor(UNSIGNED_INT, {1500, 1}, rows), tensor(FLOAT, {}, Floats{3}), {0}, {1},
                      steps);
  expect(longer.slice(0, 8).transpose()[1], {3, 0, 0, 0, 0, 0, 0, 4496});
  verify();
}

TEST(Tables, AreUpdatedWhereTheyLie) {
  IPUModel model;
  model.tilesPerIPU = 16;
  Graph graph(model.createDevice());
  const auto updateOf = [&](size_t rows) {
    Sequence steps;
    const auto create = [&](Type type, const Sizes &shape) {
      return graph.addVariable(type, shape, VariableMappingMethod::LINEAR);
    };
    ops::multiUpdateAdd(graph, ops::createSliceableTensor(graph, HALF, {rows, 128}, {0}, {1}),
                        create(HALF, {10, 1, 128}), create(UNSIGNED_INT, {10, 1}), create(HALF, {}),
                        {0}, {1}, steps);
    return checkGraph(graph, {steps});
  };
  const int64_t small = updateOf(1000).cycles.total();
  // It takes most of the tiles' memory.
  const Report large = updateOf(30000);
  EXPECT_TRUE(large.fits());
  EXPECT_LT(large.cycles.total(), 2 * small);
}

} // namespace
} // namespace quadrel::test
