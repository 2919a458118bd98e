// The rules that keep the simulator true.
#include "simulator/Simulator.hpp"

#include "compiler/tile/Compile.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/tile/Measure.hpp"
#include "quadrel/Error.hpp"
#include "simulator/SystemSimulator.hpp"
#include "simulator/TileMemory.hpp"
#include "tests/support/Attentions.hpp"
#include "tests/support/RandomGraph.hpp"

#include <cmath>
#include <gtest/gtest.h>

namespace quadrel::simulator {
namespace {

using test::attentionsOverJunk;
using test::Case;
using test::CaseBuilder;
using test::NamedAttention;

Target chip(int64_t tiles, int64_t tileBytes = Target().tileBytes) {
  return {.name = "small", .tiles = tiles, .tileBytes = tileBytes};
}

int64_t peakOf(const Report &report) { return std::ranges::max(report.tilePeakBytes.front()); }

struct Outcome {
  std::vector<Array> outputs;
  Report report;
  int64_t copiedBytes = 0;
  int64_t chargedBytes = 0;
};

Outcome run(const tile::Program &program, const Case &sample,
            const Options &options = {.poison = true}) {
  Simulator device(std::make_shared<const tile::Program>(program), options);
  for (size_t i = 0; i < sample.inputs.size(); ++i)
    device.write(i, sample.inputs[i]);
  device.execute();
  Outcome outcome{{}, tile::describe(program), device.copiedBytes(), device.chargedBytes()};
  device.clock().describe(outcome.report);
  for (size_t i = 0; i < program.outputs.size(); ++i)
    outcome.outputs.push_back(device.read(i));
  return outcome;
}

std::string differences(const Outcome &outcome, const Case &sample) {
  const std::vector<Array> expected = ir::evaluate(*sample.function, sample.inputs);
  std::string all;
  for (size_t i = 0; i < expected.size(); ++i)
    all += test::differences(outcome.outputs[i], expected[i], sample.tolerances[i]);
  return all;
}

Case network(int64_t side = 13, int64_t channels = 24) {
  CaseBuilder build(1);
  const ir::Window three{.size = 3, .padLow = 1, .padHigh = 1};
  ir::Value x = build.input({DType::F32, {2, side, side, 8}});
  x = ir::convolve(x, build.weight({DType::F32, {channels, 3, 3, 8}}, 0.2), {three, three});
  x = ir::pool(ir::Combine::Max, ir::map(ir::Pointwise::Tanh, {x}), {three, three});
  x = ir::matmul(ir::reshape(x, {2 * side, side * channels}),
                 build.weight({DType::F32, {side * channels, 50}}, 0.1));
  build.output(ir::softmax(x, 1), {1e-5, 1e-4});
  return build.built();
}

TEST(Simulator, CopiesTheBytesThatItChargesAndTakesTheCyclesThatCheckSays) {
  const Case sample = network();
  for (const int64_t tiles : {7, 37, 1472}) {
    const tile::Program program = compiler::compileForTiles({sample.function}, chip(tiles), {});
    const Outcome outcome = run(program, sample);
    EXPECT_EQ(differences(outcome, sample), "");
    EXPECT_GT(outcome.copiedBytes, 0);
    EXPECT_EQ(outcome.copiedBytes, outcome.chargedBytes);
    const Report checked = tile::measure(
        compiler::compileForTiles({sample.function}, chip(tiles), {.generateCode = false}));
    EXPECT_EQ(checked.cycles.total(), outcome.report.cycles.total());
    EXPECT_EQ(checked.tilePeakBytes, outcome.report.tilePeakBytes);
  }
}

TEST(Simulator, GivesTheSameBitsAndCyclesOnAnyNumberOfThreads) {
  const Case sample = network();
  const tile::Program program = compiler::compileForTiles({sample.function}, Target(), {});
  const Outcome one = run(program, sample, {.poison = true, .threads = 1});
  for (const Options &options : {Options{.poison = true}, Options{.threads = 1}, Options{}}) {
    const Outcome other = run(program, sample, options);
    EXPECT_EQ(test::differences(other.outputs[0], one.outputs[0], {}), "");
    EXPECT_EQ(other.report.cycles.total(), one.report.cycles.total());
    EXPECT_EQ(other.copiedBytes, other.chargedBytes);
  }
}

// It also runs with QUADREL_NO_AVX512.
TEST(Simulator, SumsAProductInOneOrderOnAnyHost) {
  for (const auto &[m, k, n] : {std::array<int64_t, 3>{9, 13, 20}, {3, 8, 16}, {18, 3, 5}}) {
    CaseBuilder build;
    const ir::Value left = build.input({DType::F32, {m, k}});
    build.output(ir::matmul(left, build.input({DType::F32, {k, n}})));
    const Case &sample = build.built();
    const Outcome outcome = run(compiler::compileForTiles({sample.function}, chip(1), {}), sample);
    const auto x = sample.inputs[0].as<float>();
    const auto w = sample.inputs[1].as<float>();
    for (int64_t at = 0; at < m * n; ++at) {
      std::array<float, 2> sums{};
      for (int64_t i = 0; i < k; ++i)
        sums[i % 2] = std::fma(x[(at / n * k) + i], w[(i * n) + (at % n)], sums[i % 2]);
      ASSERT_EQ(outcome.outputs[0].as<float>()[at], sums[0] + sums[1]) << m << " rows, at " << at;
    }
  }
}

// With poison, every buffer is at its address.
TEST(Simulator, GivesTheSameBitsWhereverTheHostKeepsBuffers) {
  int64_t transients = 0;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const Case sample = test::randomGraph(seed, 6);
    const tile::Program program =
        compiler::compileForTiles({sample.function}, chip(seed % 2 == 0 ? 37 : 600), {});
    transients += std::ranges::count(Backing::of(program).places, Backing::Kind::Transient,
                                     &Backing::Place::kind);
    const Outcome inTiles = run(program, sample);
    const Outcome apart = run(program, sample, {.checkBytes = true});
    for (size_t i = 0; i < apart.outputs.size(); ++i)
      EXPECT_EQ(test::differences(apart.outputs[i], inTiles.outputs[i], {}), "") << "seed " << seed;
  }
  EXPECT_GT(transients, 30);
}

TEST(Simulator, LetsATemporarySpoilAWeightThatItOverlaps) {
  const Case sample = network();
  tile::Program program = compiler::compileForTiles({sample.function}, chip(7), {});
  ASSERT_GT(Backing::of(program).weightBytes, 0);
  for (tile::Buffer &buffer : program.buffers)
    if (buffer.residence)
      std::ranges::fill(buffer.residence->addresses, 0);
  EXPECT_NE(differences(run(program, sample, {}), sample), "");
}

TEST(Simulator, LetsOperandsThatOverlapSpoilEachOther) {
  CaseBuilder build;
  build.output(
      ir::matmul(build.input({DType::F32, {64, 64}}), build.input({DType::F32, {64, 64}})));
  const Case &sample = build.built();
  tile::Program program = compiler::compileForTiles({sample.function}, chip(16), {});
  ASSERT_EQ(differences(run(program, sample, {}), sample), "");
  const auto &product = std::get<tile::Superstep>(program.steps[1].action).vertices.at(0);
  program.buffers[product.buffers[0]].offset = program.buffers[product.buffers[1]].offset;
  EXPECT_NE(differences(run(program, sample, {}), sample), "");
}

TEST(Simulator, ShowsAnyOneCorruptedExchange) {
  const Case sample = network();
  const tile::Program program = compiler::compileForTiles({sample.function}, chip(37), {});
  ASSERT_EQ(differences(run(program, sample), sample), "");
  int corrupted = 0;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    const auto *superstep = std::get_if<tile::Superstep>(&program.steps[step].action);
    for (size_t index = 0; superstep != nullptr && index < superstep->copies.size(); ++index) {
      tile::Program broken = program;
      tile::Copy &copy = std::get<tile::Superstep>(broken.steps[step].action).copies[index];
      tile::Transfer transfer = *copy.transfer;
      // One run of the last group stops an element short.
      --transfer.groups.back().runs.front().count;
      copy.transfer = std::make_shared<const tile::Transfer>(transfer);
      EXPECT_NE(differences(run(broken, sample), sample), "")
          << "step " << step << ", copy " << index;
      ++corrupted;
    }
  }
  EXPECT_GE(corrupted, 4);
}

TEST(Simulator, RefusesARunThatCopiesOtherBytesThanItIsChargedFor) {
  const Case sample = network();
  const tile::Program program = compiler::compileForTiles({sample.function}, chip(37), {});
  const auto shorten = [](std::shared_ptr<const tile::Transfer> &transfer) {
    tile::Transfer shorter = *transfer;
    --shorter.groups.back().runs.front().count;
    transfer = std::make_shared<const tile::Transfer>(shorter);
  };
  std::vector broken{program, program};
  shorten(std::get<tile::HostStream>(broken[0].steps[0].action).copies.at(0).transfer);
  shorten(std::get<tile::Superstep>(broken[1].steps[1].action).copies.at(0).transfer);
  for (const tile::Program &each : broken) {
    Simulator device(std::make_shared<const tile::Program>(each), Options::checked());
    device.write(0, sample.inputs[0]);
    EXPECT_THROW(device.execute(), Error);
  }
}

TEST(Simulator, PutsAGuardPageAfterEachTile) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const tile::Program program{.target = chip(3),
                              .buffers = {{.layout = tile::Layout::blocked({300}, {100})}}};
  const TileMemory memory(program, true);
  memory.poisonTemporaries();
  EXPECT_DEATH(*static_cast<volatile std::byte *>(memory.tile(1) + 200) = std::byte{1}, "");
}

TEST(Simulator, SplitsSeriallyToFitAndStaysRight) {
  CaseBuilder build;
  const ir::Value hidden =
      ir::matmul(build.input({DType::F32, {250, 200}}), build.weight({DType::F32, {200, 260}}));
  build.output(ir::matmul(hidden, build.weight({DType::F32, {260, 190}})));
  const Case &sample = build.built();
  const Report roomy = tile::measure(compiler::compileForTiles({sample.function}, chip(16), {}));
  const int64_t tight = peakOf(roomy) * 2 / 3;
  const Outcome outcome =
      run(compiler::compileForTiles({sample.function}, chip(16, tight), {}), sample);
  EXPECT_LE(peakOf(outcome.report), tight);
  EXPECT_GT(outcome.report.cycles.total(), roomy.cycles.total());
  EXPECT_EQ(differences(outcome, sample), "");
}

// Each graph gets a little less memory than its quickest plan took, again and again.
TEST(Simulator, KeepsRandomGraphsRightWhenMemoryIsShort) {
  int squeezed = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Case sample = test::randomGraph(seed, 6);
    Target target = chip(3, 1 << 24);
    for (int round = 0; round < 4; ++round) {
      const tile::Program program = compiler::compileForTiles({sample.function}, target, {});
      const Report report = tile::measure(program);
      if (!report.fits())
        break;
      if (round > 0) {
        ASSERT_EQ(differences(run(program, sample), sample), "")
            << "seed " << seed << ", " << target.tileBytes << " bytes";
        ++squeezed;
      }
      target.tileBytes = peakOf(report) * 95 / 100;
    }
  }
  EXPECT_GE(squeezed, 10);
}

TEST(Simulator, KeepsHiddenKeysOutOfAttentionWhoseScoresWouldNotFit) {
  for (const NamedAttention &named : attentionsOverJunk()) {
    CaseBuilder build;
    build.output(named.build(build, DType::F32, {2, 61, 4, 10}, 333), {1e-5, 0});
    const Outcome outcome = run(
        compiler::compileForTiles({build.built().function}, chip(5, 72 << 10), {}), build.built());
    EXPECT_EQ(differences(outcome, build.built()), "") << named.name;
  }
}

TEST(Simulator, RunsAttentionWhoseScoresWouldNotFit) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (uint64_t seed = 0; seed < 14; ++seed) {
    CaseBuilder build(seed);
    const DType type = seed % 3 == 2 ? DType::F16 : DType::F32;
    const int64_t queries = 61;
    const int64_t keys = 333;
    const ir::Value q = build.input({type, {2, queries, 4, 10}});
    const ir::Value k = build.input({type, {2, keys, 2, 10}});
    const ir::Value v = build.input({type, {2, keys, 2, 7}});
    std::optional<ir::Value> bias;
    if (seed >= 2) {
      const ir::Value noise =
          build.input({type, seed % 2 == 0 ? Shape{2, 1, 1, keys} : Shape{1, 4, queries, 1}});
      bias = ir::select(ir::map(ir::Pointwise::Lt, {noise, ir::scalarLike(noise, 0)}),
                        ir::scalarLike(noise, -infinity), noise);
    }
    ir::Attention options{0.3, seed % 4 == 0 || seed == 1, seed > 4};
    std::optional<ir::Value> mask;
    if (seed >= 8) {
      mask = build.input({DType::Bool, seed % 3 == 0 ? Shape{2, 1, queries, 1} : Shape{keys}});
      options.zeroNaNRows = seed % 2 == 1;
      options.addsFill = seed >= 11;
      options.fill = seed % 3 == 1 ? -infinity : -3;
    }
    build.output(ir::attention(q, k, v, bias, options, mask),
                 {type == DType::F16 ? 1e-2 : 1e-5, 0});
    const Target target = chip(5, 56 << 10);
    ASSERT_GT(2 * 4 * queries * keys * sizeOf(type), target.tiles * target.tileBytes);
    const Outcome outcome =
        run(compiler::compileForTiles({build.built().function}, target, {}), build.built());
    EXPECT_EQ(differences(outcome, build.built()), "") << "seed " << seed;
  }
}

TEST(Simulator, RefusesAProgramThatDoesNotFit) {
  const Case sample = network(24, 64);
  const tile::Program program = compiler::compileForTiles({sample.function}, chip(2, 32768), {});
  const Report report = tile::measure(program);
  ASSERT_FALSE(report.fits());
  EXPECT_GT(report.failure->neededBytes, 32768);
  EXPECT_FALSE(report.failure->largest.empty());
  const auto system = std::make_shared<const tile::System>(tile::System::of(program));
  EXPECT_THROW(SystemSimulator(system, tile::describe(*system)), DoesNotFit);
}

TEST(Simulator, RoundsPartialSumsToTheirType) {
  // 2048 + 1 is 2048 in f16, so sums of f16 lose every pass after the first.
  CaseBuilder build;
  Array column(DType::F32, {256, 1});
  auto *values = reinterpret_cast<float *>(column.data());
  std::fill_n(values, 256, 1.0F / 16);
  std::fill_n(values, 16, 128.0F);
  const ir::Value ones = ir::full(build.function(), Scalar::ofReal(DType::F16, 1), {1, 256});
  build.output(ir::matmul(ones, ir::convert(build.inputOf(column), DType::F16)), {});
  const auto sum = [&](DType partials) {
    const auto program =
        compiler::compileForTiles({build.built().function}, chip(1), {.partials = partials});
    return Scalar::at(run(program, build.built()).outputs[0], 0).real();
  };
  EXPECT_EQ(sum(DType::F32), 2064);
  EXPECT_EQ(sum(DType::F16), 2048);
}

} // namespace
} // namespace quadrel::simulator
