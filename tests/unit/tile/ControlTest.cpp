// Loops and branches whose blocks are sharded and streamed.
#include "compiler/kernel/Box.hpp"
#include "compiler/shard/Stages.hpp"
#include "lib/ir/Math.hpp"
#include "tests/support/RandomGraph.hpp"
#include "tests/unit/tile/Systems.hpp"

#include <gtest/gtest.h>

namespace quadrel::simulator {
namespace {

using namespace ir;
using Shard = Spreading::Shard;
using Transfer = tile::OffChip::Kind;

constexpr int64_t width = 256;
constexpr int64_t layers = 4;

/// Its links are quick enough for a small product to be worth dividing.
Target chips(int64_t count, int64_t tileBytes = 256 << 10) {
  return {.devices = count, .tiles = 4, .tileBytes = tileBytes, .linkLatencySeconds = 1e-7};
}

/// Each trip takes a row of an input through a few layers, adds the state, and writes a row of a
/// mutable parameter. The weights take 1 MiB. With `branches`, odd trips skip half of the layers.
/// With `precomputes`, they are worked out before the loop.
template <typename Builder = CaseBuilder>
Case recurrence(int64_t trips, int64_t batch, bool branches = false, bool precomputes = false) {
  const TensorType state{DType::F32, {batch, 1, width}};
  const TensorType rows{DType::F32, {batch, trips, width}};
  const TensorType weight{DType::F32, {width, width}};
  const auto through = [](Value in, std::span<const Value> weights) {
    for (const Value &each : weights)
      in = matmul(in, each) * (1.0 / 16);
    return in;
  };

  const auto body = std::make_shared<Function>();
  body->addParameter({DType::Bool, {}});
  const Value trip = body->addParameter({DType::I32, {}});
  const Value before = body->addParameter(state);
  const Value history = body->addParameter(rows);
  const Value inputs = body->addParameter(rows);
  std::vector<Value> weights;
  while (std::ssize(weights) < layers)
    weights.push_back(body->addParameter(weight));
  Value next =
      through(before * 0.5 + dynamicSlice(inputs, trip, 1, 1), std::span(weights).first(2));
  if (branches) {
    const auto side = [&](size_t count) {
      auto block = std::make_shared<Function>();
      const Value in = block->addParameter(state);
      const std::vector own{block->addParameter(weight), block->addParameter(weight)};
      block->addOutput(through(in, std::span(own).first(count)));
      return block;
    };
    next = branch(less(trip % 2, 1), {side(2), side(0)}, {next, weights[2], weights[3]})[0];
  } else {
    next = through(next, std::span(weights).last(2));
  }
  for (const Value &value : {less(trip + 1, static_cast<double>(trips)), trip + 1, next,
                             dynamicUpdate(history, next, trip, 1)})
    body->addOutput(value);

  Builder b;
  const Value kept = b.buffer(rows);
  std::vector operands{filled(b.function(), DType::Bool, {}, 1), b.inputOf(indexOf(0)),
                       b.input(state), kept, b.input(rows)};
  for (int64_t layer = 0; layer < layers; ++layer)
    operands.push_back(precomputes ? unary(Pointwise::Tanh, b.buffer(weight)) : b.buffer(weight));
  const std::vector<Value> results = loop({body, trips}, operands);
  b.output(results[2], {1e-4, 1e-4});
  b.update(kept, results[3]);
  Case built = b.built();
  std::ranges::fill(built.tolerances, test::Tolerance{1e-4, 1e-4});
  return built;
}

/// The bytes of the steps of this kind that stand in a program's loops.
int64_t bytesInLoops(const tile::Program &program, Transfer kind) {
  int64_t bytes = 0;
  for (const tile::Step &outer : program.steps)
    if (const auto *loop = std::get_if<tile::Loop>(&outer.action))
      tile::forEachStep(loop->body, [&](const tile::Step &step) {
        const auto *offChip = std::get_if<tile::OffChip>(&step.action);
        bytes += offChip != nullptr && offChip->kind == kind ? offChip->bytes() : 0;
      });
  return bytes;
}

int64_t stepsOf(const tile::System &system) {
  int64_t steps = 0;
  for (const tile::Program &program : system.chips)
    tile::forEachStep(program.steps, [&](const tile::Step &) { ++steps; });
  return steps;
}

/// None of these chips can hold all the weights.
std::vector<Setting> settings() {
  return {{"tensor", chips(4), {.shard = Shard::Tensor, .streaming = Streaming::Off}},
          {"pipeline", chips(4), {.shard = Shard::Pipeline, .streaming = Streaming::Off}},
          {"streamed", chips(1)},
          {"streamed tensor", chips(2), {.shard = Shard::Tensor, .streaming = Streaming::All}},
          {"streamed pipeline", chips(2), {.shard = Shard::Pipeline, .streaming = Streaming::All}},
          {"streamed data", chips(2), {.shard = Shard::Data}}};
}

TEST(Controls, ABodyThatFitsNoChipIsShardedOrStreamed) {
  const Case sample = recurrence(9, 6);
  for (const Setting &setting : settings()) {
    SCOPED_TRACE(setting.name);
    const System system = compile(sample, setting);
    const Report checked = tile::measure(*system);
    ASSERT_TRUE(checked.fits());
    EXPECT_EQ(system->sharding.chips(), setting.target.devices);
    for (const tile::Program &program : system->chips) {
      EXPECT_EQ(bytesInLoops(program, Transfer::Meet) > 0,
                system->sharding.stages * system->sharding.ways > 1);
      EXPECT_EQ(bytesInLoops(program, Transfer::Start) > 0,
                setting.spreading.streaming != Streaming::Off);
    }
    Loaded loaded(sample, system);
    EXPECT_EQ(loaded.run(), "");
    EXPECT_EQ(loaded.run(), "");
    EXPECT_EQ(loaded.chips.report().cycles.total(), checked.cycles.total());
    EXPECT_EQ(loaded.chips.report().streamedBytes, checked.streamedBytes);
  }
}

TEST(Controls, AllChipsTakeTheSameSideOfABranch) {
  const Case sample = recurrence(9, 6, true);
  for (const Setting &setting : settings()) {
    SCOPED_TRACE(setting.name);
    const System system = compile(sample, setting);
    Loaded loaded(sample, system);
    const int64_t dearest = tile::measure(*system).cycles.total();
    EXPECT_EQ(loaded.chips.report().cycles.total(), dearest);
    EXPECT_EQ(loaded.run(), "");
    EXPECT_LT(loaded.chips.report().cycles.total(), dearest);
  }
}

// The same program runs for as long as its first trip number says.
TEST(Controls, EveryTripTakesTheSameTime) {
  for (const Setting &setting : settings()) {
    const Case sample = recurrence(9, 6);
    Loaded loaded(sample, compile(sample, setting));
    const auto cyclesOf = [&](int64_t trips) {
      loaded.chips.write(1, indexOf(9 - trips));
      loaded.chips.execute();
      return loaded.chips.report().cycles.total();
    };
    const int64_t trip = cyclesOf(2) - cyclesOf(1);
    EXPECT_GT(trip, 0);
    EXPECT_EQ(cyclesOf(7) - cyclesOf(2), 5 * trip) << setting.name;
  }
}

TEST(Controls, ATripMovesOnlyTheRowsThatItReadsAndWrites) {
  constexpr int64_t batch = 8;
  constexpr int64_t rowBytes = batch * width * 4;
  for (const int64_t devices : {1, 2}) {
    const Setting setting{"", {.devices = devices}, {.shard = Shard::Tensor}};
    // The two tables take 2 GB each.
    const System system = compile(recurrence<ShapeBuilder>(1 << 18, batch), setting);
    ASSERT_TRUE(tile::measure(*system).fits());
    std::map<Transfer, int64_t> bytes;
    for (const tile::Program &program : system->chips)
      for (const Transfer kind : {Transfer::Start, Transfer::Lookup, Transfer::Update})
        bytes[kind] += bytesInLoops(program, kind);
    EXPECT_EQ(bytes[Transfer::Start], 0);
    // Each chip also sends an index.
    EXPECT_EQ(bytes[Transfer::Lookup], rowBytes + (4 * devices));
    EXPECT_EQ(bytes[Transfer::Update], rowBytes + (4 * devices));
  }
}

TEST(Controls, WhatStreamsComesOnceIfThereIsRoom) {
  const Case sample = recurrence(9, 2);
  const System system = compile(sample, {"", {.tiles = 37}, {.streaming = Streaming::All}});
  EXPECT_EQ(bytesInLoops(system->chips.front(), Transfer::Start), 0);
  EXPECT_EQ(Loaded(sample, system).run(), "");
}

// The chips have room for the loop's weights, but not also for the buffers that they are made from.
TEST(Controls, WhatIsWorkedOutBeforeALoopStaysThroughIt) {
  const Case sample = recurrence(9, 2, false, true);
  const System system = compile(sample, {"", chips(2, 480 << 10), {.shard = Shard::Pipeline}});
  for (const tile::Program &program : system->chips) {
    EXPECT_EQ(bytesInLoops(program, Transfer::Start), 0);
    EXPECT_LT(bytesInLoops(program, Transfer::Meet), width * width);
  }
  EXPECT_EQ(Loaded(sample, system).run(), "");
}

TEST(Controls, AStagePaysForWhatStreamsInEveryTrip) {
  const auto cyclesOf = [](int64_t weightBytes) {
    return compiler::priceStages({{.weightBytes = weightBytes, .times = 10}}, {0},
                                 {.weightBytes = 100, .overflowCycles = 2})
        .cycles.front();
  };
  EXPECT_EQ(cyclesOf(100), 0);
  EXPECT_EQ(cyclesOf(130), 30 * 10 * 2);
}

TEST(Controls, AProgramDoesNotGrowWithItsTrips) {
  const Setting setting{"", {.devices = 2}, {.shard = Shard::Tensor, .streaming = Streaming::All}};
  EXPECT_EQ(stepsOf(*compile(recurrence<ShapeBuilder>(6000, 2), setting)),
            stepsOf(*compile(recurrence<ShapeBuilder>(3000, 2), setting)));
}

// Each way has some columns of the table, in more parts than one along its length.
TEST(Controls, WaysDivideATableInSram) {
  const Case sample = recurrence(800, 1);
  const System system = compile(sample, {"",
                                         {
                                             .devices = 2,
                                             .tiles = 37,
                                             .linkLatencySeconds = 1e-7,
                                         },
                                         {.shard = Shard::Tensor, .streaming = Streaming::Off}});
  for (const tile::Program &program : system->chips)
    for (const tile::Buffer &buffer : program.buffers)
      EXPECT_TRUE(!buffer.name.ends_with("(table)") ||
                  compiler::Box::of(buffer.layout).volume() <= 800 * width / 2);
  EXPECT_EQ(Loaded(sample, system).run(), "");
}

TEST(Controls, DoNotStopABatchFromBeingSplit) {
  const Case sample = recurrence(9, 7, true);
  const System shared = compile(sample, {"", chips(3, 1 << 20), {.shard = Shard::Data}});
  EXPECT_EQ(shared->sharding.shares, 3);
  EXPECT_EQ(Loaded(sample, shared).run(), "");

  const Case large = recurrence(2, 600, true);
  const System parted = compile(large, {"", chips(1, 1 << 20)});
  EXPECT_GT(parted->sharding.microBatches, 1);
  EXPECT_EQ(Loaded(large, parted).run(), "");
}

TEST(Controls, RandomProgramsMatchTheReference) {
  for (uint64_t seed = 1000; seed < 1040; ++seed) {
    test::Random random(seed);
    const Case sample = test::randomUpdates(seed, 8, true);
    const Setting setting{
        std::to_string(seed),
        {.devices = random.choose<int64_t>({1, 2, 3, 4, 6}),
         .tiles = random.choose<int64_t>({2, 5}),
         .tileBytes = 4 << 20,
         .syncCycles = 0,
         .linkBytesPerSecond = 1e13,
         .linkLatencySeconds = 0},
        {.shard = random.choose<Shard>({Shard::Auto, Shard::Tensor, Shard::Pipeline, Shard::Data}),
         .streaming = random.choose<Streaming>({Streaming::Off, Streaming::All}),
         .roomBytes = random.choose<int64_t>({64, 256, 4096})}};
    SCOPED_TRACE(setting.name);
    Loaded loaded(sample, compile(sample, setting));
    EXPECT_EQ(loaded.run(), "");
  }
}

} // namespace
} // namespace quadrel::simulator
