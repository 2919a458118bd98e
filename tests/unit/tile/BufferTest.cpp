// Where buffers lie, and what updating them costs. The device suite checks many more values.
#include "lib/ir/Math.hpp"
#include "lib/tile/Footprint.hpp"
#include "quadrel/Error.hpp"
#include "tests/unit/tile/Systems.hpp"

#include <gtest/gtest.h>

#include <numeric>

namespace quadrel::simulator {
namespace {

using namespace ir;

constexpr int64_t heads = 8;
constexpr int64_t depth = 64;

/// A decoder's step for one token. Without `attends` it only appends.
template <typename Builder = CaseBuilder>
Case decoderStep(int64_t capacity, int64_t batch = 1, bool attends = true) {
  Builder b;
  const Value position = b.inputOf(indexOf(capacity - 3));
  const TensorType token{DType::F32, {batch, 1, heads, depth}};
  const auto append = [&] {
    const Value cache = b.buffer({DType::F32, {batch, heads, capacity, depth}});
    const Value next = dynamicUpdate(cache, moveAxis(b.input(token), 1, 2), position, 2);
    b.update(cache, next);
    return moveAxis(next, 1, 2);
  };
  const Value keys = append();
  const Value values = append();
  if (attends) {
    const Value seen = atMost(iota(b.function(), DType::I32, {capacity}, 0), position);
    b.output(attention(b.input(token), keys, values, std::nullopt, {0.125}, seen), {1e-4, 1e-4});
  }
  return b.built();
}

std::vector<Setting> settings() {
  const Target two{.devices = 2};
  return {{"one chip"},
          {"tensor", two, {.shard = Spreading::Shard::Tensor, .streaming = Streaming::Off}},
          {"streamed", {}, {.streaming = Streaming::All}}};
}

/// The bytes that a program's steps can write to its homes. A vertex writes a home only if it is a
/// scatter, whose values are its third buffer: it gets them on every tile that has a part of a
/// line.
int64_t bytesOfferedToHomes(const tile::Program &program) {
  int64_t bytes = 0;
  tile::forEachStep(program.steps, [&](const tile::Step &step) {
    if (const auto *offChip = std::get_if<tile::OffChip>(&step.action)) {
      for (const tile::Move &move : offChip->moves)
        if (move.outgoing && (program.remotes[move.remote].kind == tile::Remote::Kind::Home ||
                              (offChip->kind == tile::OffChip::Kind::Update &&
                               move.remote == offChip->moves.back().remote)))
          bytes += move.transfer->bytes();
    } else if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
      for (const tile::Copy &copy : superstep->copies)
        bytes += program.buffers[copy.to].isHome() ? copy.transfer->bytes() : 0;
      for (const tile::Vertex &vertex : superstep->vertices) {
        const tile::Buffer &last = program.buffers[vertex.buffers.back()];
        const bool scatters = program.codelets[vertex.codelet].name.starts_with("scatter");
        if (last.isHome() || (scatters && program.buffers[vertex.buffers.front()].isHome())) {
          int64_t elements = 1;
          for (const tile::Split &split : last.layout.axes)
            elements *= split.limit - split.origin;
          bytes += elements * last.elementBytes;
        }
      }
    }
  });
  return bytes;
}

int64_t exchangedBytes(const tile::System &system) {
  int64_t bytes = 0;
  for (const auto &prices : tile::assumedPrices(system))
    for (const tile::Clock::Price &price : prices)
      bytes += price.exchangedBytes * price.times;
  return bytes;
}

TEST(Buffers, ADecoderStepWritesOnlyTheNewKeysAndValues) {
  const Case step = decoderStep(4096);
  for (const Setting &setting : settings()) {
    const System system = compile(step, setting);
    for (const tile::Program &program : system->chips) {
      int64_t onePosition = 0;
      for (const tile::Home &home : program.homes)
        onePosition += home.store->bytes() / (home.load->destination.axes[2].limit -
                                              home.load->destination.axes[2].origin);
      EXPECT_GT(onePosition, 0);
      EXPECT_EQ(bytesOfferedToHomes(program), onePosition) << setting.name;
    }
    EXPECT_EQ(Loaded(step, system).run(), "") << setting.name;
  }
}

TEST(Buffers, AppendingCostsTheSameAtAnyLength) {
  for (const Setting &setting : settings()) {
    const System small = compile(decoderStep<ShapeBuilder>(4096, 1, false), setting);
    const System large = compile(decoderStep<ShapeBuilder>(65536, 1, false), setting);
    EXPECT_EQ(tile::measure(*large).cycles.total(), tile::measure(*small).cycles.total())
        << setting.name;
    EXPECT_EQ(tile::measure(*large).streamedBytes, tile::measure(*small).streamedBytes);
    EXPECT_EQ(exchangedBytes(*large), exchangedBytes(*small)) << setting.name;
  }
}

/// Each trip reads a row of an input, and writes one of a stack.
template <typename Builder = CaseBuilder> Case runningSums(int64_t trips, bool stackIsMutable) {
  const TensorType row{DType::F32, {1, 4, 96}};
  const TensorType rows{DType::F32, {trips, 4, 96}};
  const auto body = std::make_shared<Function>();
  const auto parameter = [&](const TensorType &type) { return body->addParameter(type); };
  parameter({DType::Bool, {}});
  const Value trip = parameter({DType::I32, {}});
  const Value before = parameter(row);
  const Value stack = parameter(rows);
  const Value sum = before + dynamicSlice(parameter(rows), trip, 0, 1);
  for (const Value &next : {less(trip + 1, static_cast<double>(trips)), trip + 1, sum,
                            dynamicUpdate(stack, sum, trip, 0)})
    body->addOutput(next);

  Builder b;
  const Value first =
      stackIsMutable ? b.buffer(rows) : filled(b.function(), rows.dtype, rows.shape, 0);
  const Value sums =
      loop({body, trips}, {filled(b.function(), DType::Bool, {}, 1), b.inputOf(indexOf(0)),
                           b.input(row), first, b.input(rows)})[3];
  if (stackIsMutable)
    b.update(first, sums);
  else
    b.output(sums);
  return b.built();
}

TEST(Buffers, ALoopThatSlicesAndStacksIsLinearInItsTrips) {
  for (const bool isMutable : {false, true})
    for (const Setting &setting : settings()) {
      const System small = compile(runningSums<ShapeBuilder>(4000, isMutable), setting);
      const System large = compile(runningSums<ShapeBuilder>(32000, isMutable), setting);
      const auto onChip = [](const System &system) {
        const Cycles cycles = tile::measure(*system).cycles;
        return cycles.compute + cycles.exchange + cycles.sync;
      };
      EXPECT_LE(onChip(large), 9 * onChip(small)) << setting.name;
      // A row is 1536 bytes, and every tile may get its part of a few.
      EXPECT_LE(exchangedBytes(*large) / 32000, setting.target.devices * Target().tiles * 256)
          << setting.name;
      // Beyond its rows, a trip streams nothing. The tables pass a few times outside the loop.
      EXPECT_LE(tile::measure(*large).streamedBytes, 32000 * 1536 * 8) << setting.name;
      const Case sample = runningSums(37, isMutable);
      EXPECT_EQ(Loaded(sample, compile(sample, setting)).run(), "") << setting.name;
    }
}

// The table takes more than half of the chip, and its wider sums make it come in serial pieces.
TEST(Buffers, ALoopSlicesATableThatThereIsNoRoomToCopy) {
  constexpr int64_t trips = 6;
  const TensorType row{DType::F16, {1, 3, 200}};
  const TensorType rows{DType::F16, {1000, 3, 200}};
  const auto body = std::make_shared<Function>();
  body->addParameter({DType::Bool, {}});
  const Value trip = body->addParameter({DType::I32, {}});
  const Value before = body->addParameter(row);
  const Value sum = before + dynamicSlice(body->addParameter(rows), trip * 199, 0, 1);
  for (const Value &next : {less(trip + 1, trips), trip + 1, sum})
    body->addOutput(next);

  CaseBuilder b;
  const Value table =
      matmul(b.input({DType::F16, {1000, 3, 16}}), b.weight({DType::F16, {16, 200}}, 0.1));
  b.output(loop({body, trips}, {filled(b.function(), DType::Bool, {}, 1), b.inputOf(indexOf(0)),
                                b.input(row), table})[2]);
  const System system =
      compile(b.built(), {"", {.tiles = 7, .tileBytes = 270 << 10}, {.streaming = Streaming::Off}});
  int64_t gathers = 0;
  const tile::Program &program = system->chips.front();
  tile::forEachStep(program.steps, [&](const tile::Step &step) {
    if (const auto *superstep = std::get_if<tile::Superstep>(&step.action))
      for (const tile::Vertex &vertex : superstep->vertices)
        gathers += int64_t{program.codelets[vertex.codelet].name.starts_with("gather")};
  });
  EXPECT_GT(gathers, 1);
  for (const tile::Clock::Price &price : tile::assumedPrices(program))
    EXPECT_LT(price.times > 1 ? price.exchangedBytes : 0, 16 * row.byteSize());
  EXPECT_EQ(Loaded(b.built(), system).run(), "");
}

// The scatter sees the buffer in a shape that cuts across its axes, and has more updates than a
// tile can take at once.
TEST(Buffers, ScattersThroughAnyReshape) {
  const std::vector<std::pair<Shape, Shape>> shapes{{{6, 700}, {12, 35, 10}},
                                                    {{4200}, {30, 7, 20}},
                                                    {{5, 21, 40}, {1, 4200, 1}},
                                                    {{5, 21, 40}, {1, 105, 40}},
                                                    {{5, 21, 40}, {105, 1, 40}}};
  const Target small{.tiles = 7, .tileBytes = 96 << 10};
  for (const auto &[frame, lines] : shapes)
    for (const Streaming streaming : {Streaming::Off, Streaming::All}) {
      CaseBuilder b;
      const Value table = b.buffer({DType::I32, frame});
      const Shape updates{lines[0], 24000 / lines[0] / lines[2], lines[2]};
      const Shape indices{lines[0], updates[1], frame.size() == 2 ? lines[2] : 1};
      const auto chosen = [&] {
        return b.inputOf(b.random.integers({DType::I32, indices}, -1, lines[1]));
      };
      const Value added =
          scatter(reshape(table, lines), chosen(), b.input({DType::I32, updates}), 1, Combine::Sum);
      b.output(gather(added, sliceAxis(chosen(), 1, 0, 1), 1));
      b.update(table, reshape(added, frame));
      EXPECT_EQ(Loaded(b.built(), compile(b.built(), {"", small, {.streaming = streaming}})).run(),
                "")
          << toString(frame) << " as " << toString(lines);
    }
}

TEST(Buffers, ExecutablesShareBytesOrLayThemOutAgain) {
  const Case appends = decoderStep(40, 2, false);
  const Case attends = decoderStep(40, 2);
  const Target one{.tiles = 37};
  const Target two{.devices = 2, .tiles = 8};
  const auto shardsOf = [](const System &system) {
    return std::vector<Shard>{{0, 0, system->chips.front().homes.front()}};
  };
  const System first = compile(appends, {"", one});
  const System second = compile(attends, {"", one});
  Loaded writer(appends, first);
  Loaded reader(attends, second);
  Loaded sharded(attends, compile(attends, {"", two, {.shard = Spreading::Shard::Data}}));
  for (Loaded *other : {&reader, &sharded})
    for (const auto &[parameter, buffer] : writer.buffers)
      other->chips.bind(parameter, other->buffers[parameter] = buffer);

  auto &keys = dynamic_cast<Buffer &>(*writer.buffers.begin()->second);
  EXPECT_EQ(writer.run(), "");
  const auto bytes = keys.layOut(shardsOf(first), nullptr);
  EXPECT_EQ(reader.run(), "");
  EXPECT_EQ(keys.layOut(shardsOf(second), nullptr), bytes);
  EXPECT_EQ(sharded.run(), "");
  EXPECT_NE(keys.layOut(shardsOf(second), nullptr), bytes);
  EXPECT_EQ(reader.run(), "");
}

TEST(Buffers, CountInTheFootprintAndNeverPassThroughTheHost) {
  CaseBuilder b;
  const TensorType large{DType::F16, {1472, 4096}};
  b.buffer(large);
  const Value count = b.buffer({DType::U8, {}});
  b.update(count, count + 1);
  const System system = compile(b.built(), {});
  const Axes bytes = tile::footprintOf(system->chips.front()).weights;
  EXPECT_GT(std::reduce(bytes.begin(), bytes.end()), large.byteSize());
  EXPECT_EQ(tile::measure(*system).cycles.host, 0);
}

/// The state has its samples along its second axis, and the history along its first. All the
/// samples share the count.
Case recurrence(int64_t batch, int64_t width) {
  CaseBuilder b;
  const Value x = b.input({DType::F32, {batch, width}});
  const Value state = b.buffer({DType::F32, {2, batch, width}});
  const Value history = b.buffer({DType::F32, {batch, 5, width}});
  const Value count = b.buffer({DType::I32, {}});
  const auto layer = [&](Value in) {
    return matmul(in, b.buffer({DType::F32, {width, width}}, 0.1));
  };
  const Value next = state * 0.5 + layer(x) + convert(count, DType::F32);
  const Value hidden = layer(pick(next, 0, 0) - pick(next, 0, 1));
  const Value longer = dynamicUpdate(history, unsqueeze(hidden, 1), abs(count) % 5, 1);
  b.update(state, next);
  b.update(history, longer);
  b.update(count, count + 1);
  b.output(layer(reshape(reduce(Combine::Sum, longer, {1}), x.shape())));
  return b.built();
}

TEST(Buffers, DoNotStopABatchFromBeingSplit) {
  const Target three{.devices = 3, .tiles = 2, .linkBytesPerSecond = 1e13, .linkLatencySeconds = 0};
  const Case sample = recurrence(41, 96);
  const System shared = compile(sample, {"", three, {.shard = Spreading::Shard::Data}});
  const System piped = compile(sample, {"", three, {.shard = Spreading::Shard::Pipeline}});
  EXPECT_EQ(shared->sharding.shares, 3);
  EXPECT_GT(piped->sharding.microBatches, 1);
  for (const System &system : {shared, piped}) {
    Loaded loaded(sample, system);
    EXPECT_EQ(loaded.run(), "");
    EXPECT_EQ(loaded.run(), "");
  }
}

TEST(Buffers, ThatAreOnlyOverwrittenAreDividedAmongTheWaysIfTheyAreLarge) {
  const auto filling = [](int64_t batch, int64_t length) {
    CaseBuilder b;
    const TensorType type{DType::F32, {batch, 2, length, 32}};
    const Value x = b.input(type);
    b.update(b.buffer(type), x * 2);
    b.update(b.buffer(type), x + 1);
    return b.built();
  };
  const Target three{.devices = 3, .tiles = 8, .tileBytes = 128 << 10};
  for (const Streaming streaming : {Streaming::Off, Streaming::All}) {
    const Setting tensor{"", three, {.shard = Spreading::Shard::Tensor, .streaming = streaming}};
    EXPECT_TRUE(compile(filling(1, 4), tensor)->chips.back().homes.empty());
    for (const int64_t batch : {1, 4}) {
      const Case large = filling(batch, 200 / batch);
      const System system = compile(large, tensor);
      int64_t bytes = 0;
      for (const tile::Home &home : system->chips.front().homes)
        bytes += home.store->bytes();
      EXPECT_LE(bytes, large.inputs.front().size() * int64_t{sizeof(float)});
      EXPECT_EQ(Loaded(large, system).run(), "");
    }
  }
}

TEST(Buffers, LieInStreamingMemoryIfTheyDoNotFit) {
  CaseBuilder b;
  const Value table = b.buffer({DType::F32, {20000, 32}});
  const Value rows = b.inputOf(b.random.integers({DType::I64, {300, 1}}, 19900, 19999));
  const Value found = gather(table, rows, 0);
  b.update(table, scatter(table, rows, found * -0.1, 0, Combine::Sum));
  b.output(found);
  const System system = compile(b.built(), {"", {.tiles = 8, .tileBytes = 128 << 10}});
  const Report report = tile::measure(*system);
  EXPECT_GE(report.streamingBytes, table.type().byteSize());
  EXPECT_LT(report.streamedBytes, 4 * found.type().byteSize());
  Loaded loaded(b.built(), system);
  EXPECT_EQ(loaded.run(), "");
  EXPECT_EQ(loaded.run(), "");
}

TEST(Buffers, AChainOfScattersCopiesATemporaryOnce) {
  const auto chain = [](int count) {
    CaseBuilder b;
    Value table = b.input({DType::F32, {2000, 32}}) * 2;
    while (count-- > 0)
      table =
          dynamicUpdate(table, b.input({DType::F32, {1, 32}}), b.inputOf(indexOf(count * 7)), 0);
    b.output(table);
    return b.built();
  };
  const Setting small{"", {.tiles = 4, .tileBytes = 64 << 10}};
  const auto streamedBytes = [&](int count) {
    return tile::measure(*compile(chain(count), small)).streamedBytes;
  };
  EXPECT_LT(streamedBytes(6) - streamedBytes(3), 3 * 256);
  EXPECT_EQ(Loaded(chain(6), compile(chain(6), small)).run(), "");
}

TEST(Buffers, HaveGuardPagesBetweenTheirBlocksInTheTestMode) {
  const Case step = decoderStep(8, 1, false);
  const System system = compile(step, {"", {.tiles = 4}});
  const Loaded loaded(step, system);
  auto &keys = dynamic_cast<Buffer &>(*loaded.buffers.begin()->second);
  const Shard shard{0, 0, system->chips.front().homes.front()};
  ASSERT_GT(shard.layout().blocks(), 1);
  std::byte *end =
      keys.layOut({shard}, nullptr)->blocksOf(0)[0] + (shard.layout().blockElements() * 4);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*static_cast<volatile std::byte *>(end + 40) = {}, "");
}

TEST(Buffers, AreCheckedWhenBoundAndRun) {
  const Case step = decoderStep(8, 1, false);
  Loaded loaded(step, compile(step, {"", {.tiles = 4}}));
  const auto [keys, buffer] = *loaded.buffers.begin();
  EXPECT_THROW(loaded.chips.bind(0, buffer), InputError);
  EXPECT_THROW(loaded.chips.bind(keys, makeBuffer({DType::F32, {3}})), InputError);
  EXPECT_THROW(buffer->write(Array(DType::F32, {3})), InputError);
  loaded.chips.bind(keys, loaded.buffers.rbegin()->second);
  EXPECT_THROW(loaded.chips.execute(), InputError);
  loaded.chips.bind(keys, nullptr);
  EXPECT_THROW(loaded.chips.execute(), InputError);
  loaded.chips.bind(keys, buffer);
  EXPECT_EQ(loaded.run(), "");
}

} // namespace
} // namespace quadrel::simulator
