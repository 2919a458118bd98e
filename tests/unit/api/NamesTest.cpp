// What programs that were written for Poplar expect of its names.
namespace poplar {
class Graph;
class Target;
class Tensor;
namespace program {
class Sequence;
}
} // namespace poplar
namespace poplin {
struct ConvParams;
class PlanningCache;
} // namespace poplin

#include "tests/unit/api/Bench.hpp"

#include <sstream>

namespace quadrel::test {
namespace {

using Names = Bench;
using Intervals = std::vector<Interval>;

TEST_F(Names, OperationsHavePopLibsTypes) {
  using Context = const DebugContext &;
  using Flags = const OptionFlags &;
  using T = const poplar::Tensor &;
  Tensor (*add)(poplar::Graph &, T, T, poplar::program::Sequence &, Context, Flags) = ops::add;
  Tensor (*mul)(Graph &, T, float, Sequence &, Context, Flags) = ops::mul;
  Tensor (*clamp)(Graph &, T, T, T, Sequence &, Context, Flags) = ops::clamp;
  void (*scaled)(Graph &, Tensor, Tensor, float, Sequence &, Context, Flags) = ops::scaledAddTo;
  const Tensor x = tensor(FLOAT, {2}, Floats{1, 2});
  const Tensor y = mul(graph, add(graph, x, x, steps, {}, {}), 3, steps, {}, {});
  scaled(graph, y, clamp(graph, y, x, x, steps, {}, {}), 10, steps, {}, {});
  expect(y, {16, 32});
  verify();
}

TEST_F(Names, ResultsHavePopLibsTypesAndMappings) {
  using namespace expr;
  const Tensor flags = tensor(BOOL, {2}, Ints{1, 0});
  const Tensor chosen = ops::map(graph, Select(ConstHalf(0.1F), Const(1), _1), {flags}, steps);
  EXPECT_EQ(chosen.elementType(), HALF);
  expect(ops::map(graph, _1 * ConstHalf(0.1F), {tensor(FLOAT, {}, Floats{1})}, steps),
         {0.0999755859375});
  const Tensor spread = tensor(FLOAT, {24});
  const Tensor crowded = graph.addVariable(FLOAT, {24});
  graph.setTileMapping(crowded, 0);
  EXPECT_EQ(graph.getTileMapping(ops::add(graph, crowded, spread, steps)),
            graph.getTileMapping(spread));
  verify();
}

TEST_F(Names, RegionsAndMappings) {
  EXPECT_EQ(util::splitRegions(Intervals{{0, 3}, {10, 19}}, 2, 2),
            (std::vector<Intervals>{{{0, 3}, {10, 13}}, {{13, 19}}}));
  EXPECT_EQ(util::splitRegions(Intervals{{0, 12}}, 2, 1, 0, 6, 5),
            (std::vector<Intervals>{{{0, 4}, {4, 6}}, {{6, 10}, {10, 12}}}));
  const Tensor t = graph.addVariable(FLOAT, {6});
  util::mapTensorLinearlyWithOffset(graph, t, 2, 1, 7);
  EXPECT_EQ(graph.getTileMapping(t)[0], (Intervals{{2, 4}}));
  util::mapTensorLinearlyWithOffset(graph, t, 2, 1, 1, false);
  EXPECT_EQ(graph.getTileMapping(t)[4], (Intervals{{4, 6}}));
  EXPECT_EQ(ops::createSliceTensor(graph, t.reshape({3, 2}), {0}, {1}, 5).shape(),
            (Sizes{5, 1, 2}));

  Tensor row = tensor(INT, {2}, Ints{1, 2});
  Tensor column = tensor(INT, {3, 1});
  util::broadcastToMatch(row, column);
  const Tensor copy =
      util::duplicate(graph, row, steps, {}, TensorCloneMethod::PRESERVE_ORDER_AND_ALIASES);
  EXPECT_TRUE(copy.containsAliases());
  expect(copy, {1, 2, 1, 2, 1, 2});
  verify();
}

TEST_F(Names, TheTargetDescribesItsMatrixUnit) {
  const poplar::Target &target = graph.getTarget();
  EXPECT_EQ(target.getFp16InFp16OutConvUnitsPerTile(), 16);
  EXPECT_EQ(target.getWeightsPerConvUnit(HALF), 16);
  EXPECT_EQ(target.getConvUnitMaxPipelineDepth(FLOAT), 8);
  EXPECT_EQ(target.getTypeLimitsMaxAs<float>(HALF), 65504);
  EXPECT_EQ(target.getTypeLimitsLowestAs<int>(SHORT), -32768);
}

TEST_F(Names, ProfilesAndTimeStamps) {
  const DataStream in = graph.addHostToDeviceFIFO("in", INT, 1);
  engine.emplace(graph, Copy(in, tensor(INT, {1})));
  int value = 0;
  engine->connectStream(in, &value, &value + 1);
  engine->loadAndRun(device);
  const Engine::TimerTimePoint start = engine->getTimeStamp();
  engine->run();
  const ProfileValue memory = engine->getGraphProfile()["memory"]["byTile"]["total"];
  EXPECT_EQ(memory.size(), 8);
  EXPECT_EQ(memory[0].asInt() - memory[1].asInt(), 8);
  EXPECT_FAILS(TypeError, memory.asString(), "a string", "a vector");
  EXPECT_FAILS(IndexError, engine->getGraphProfile()["memroy"], "'memory'");
  std::ostringstream json;
  serializeToJSON(json, ProfileValue::Map{{"a", ProfileValue::Vector{1, -2.5, true, "\""}}});
  EXPECT_EQ(json.str(), R"({"a":[1,-2.5,true,"\""]})");
  if (isOnGpu())
    return;
  const int64_t cycles = engine->report().cycles.total();
  EXPECT_EQ(engine->getTimeStamp().cycles - start.cycles, cycles);
  EXPECT_EQ(engine->getExecutionProfile()["simulation"]["cycles"].asInt(), 2 * cycles);
}

} // namespace
} // namespace quadrel::test
