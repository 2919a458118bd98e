// Steps of training on replicas and stages, with recomputation and streaming.
#include "lib/support/Fail.hpp"
#include "tests/support/TrainingCases.hpp"
#include "tests/unit/tile/Systems.hpp"

#include <gtest/gtest.h>

namespace quadrel::simulator {
namespace {

using test::Architecture;
using test::trainingCase;
using Recompute = ir::TrainingStep::Recompute;
using Shard = Spreading::Shard;

Target chips(int64_t count, int64_t tileBytes = 1 << 20) {
  return {.devices = count, .tiles = 5, .tileBytes = tileBytes};
}

System spread(Case sample, int64_t replicas, int64_t stages, Recompute recompute = Recompute::Off,
              const Spreading &spreading = {}) {
  sample.training->replicas = replicas;
  sample.training->stages = stages;
  sample.training->recompute = recompute;
  return compile(sample, {"", chips(replicas * stages), spreading});
}

void expectRight(const Case &sample, const System &system) {
  const Report checked = tile::measure(*system);
  ASSERT_TRUE(checked.fits());
  Loaded loaded(sample, system);
  EXPECT_EQ(loaded.run(), "");
  EXPECT_EQ(loaded.run(), "");
  EXPECT_EQ(loaded.chips.report().cycles.total(), checked.cycles.total());
}

int64_t stepsOf(const System &system) {
  int64_t steps = 0;
  for (const tile::Program &program : system->chips)
    tile::forEachStep(program.steps, [&](const tile::Step &) { ++steps; });
  return steps;
}

int64_t cyclesOf(const System &system) { return tile::measure(*system).cycles.total(); }

struct Layout {
  Architecture network;
  int64_t samples, microBatches, replicas, stages;
  Recompute recompute;
  Streaming streaming = Streaming::Auto;
};

class TrainingLayouts : public testing::TestWithParam<Layout> {};

TEST_P(TrainingLayouts, GiveTheValuesOfOneChip) {
  const auto [network, samples, microBatches, replicas, stages, recompute, streaming] = GetParam();
  const Case sample = trainingCase(network, samples + stages, samples, microBatches);
  const System system = spread(sample, replicas, stages, recompute, {.streaming = streaming});
  EXPECT_EQ(system->sharding, (Sharding{.stages = stages, .replicas = replicas}));
  EXPECT_EQ(system->training->recomputes, recompute == Recompute::All);
  EXPECT_EQ(system->training->idleTrips, system->training->microBatches > 1 ? 2 * (stages - 1) : 0);
  expectRight(sample, system);
}

INSTANTIATE_TEST_SUITE_P(
    , TrainingLayouts,
    testing::Values(Layout{Architecture::Transformer, 4, 1, 1, 1, Recompute::All},
                    Layout{Architecture::Transformer, 6, 1, 3, 1, Recompute::Off},
                    Layout{Architecture::Transformer, 4, 1, 2, 2, Recompute::All},
                    Layout{Architecture::Transformer, 8, 8, 8, 1, Recompute::Off},
                    Layout{Architecture::Transformer, 10, 5, 1, 4, Recompute::Off},
                    Layout{Architecture::Transformer, 12, 6, 2, 3, Recompute::All},
                    Layout{Architecture::Transformer, 8, 4, 2, 2, Recompute::All, Streaming::All},
                    Layout{Architecture::Convolutional, 8, 1, 4, 1, Recompute::All},
                    Layout{Architecture::Convolutional, 12, 1, 6, 1, Recompute::Off,
                           Streaming::All},
                    Layout{Architecture::Convolutional, 12, 4, 2, 2, Recompute::Off},
                    Layout{Architecture::Convolutional, 6, 3, 1, 3, Recompute::All}));

TEST(Training, EveryShardingGivesTheValuesOfOneChip) {
  for (const int64_t microBatches : {1, 2})
    for (const auto [shard, devices] :
         {std::pair{Shard::Tensor, 2}, {Shard::Data, 3}, {Shard::Auto, 4}}) {
      SCOPED_TRACE(fmt::format("{} micro-batches on {} chips", microBatches, devices));
      const Case sample = trainingCase(Architecture::Transformer, devices, 2, microBatches, 1);
      expectRight(sample, compile(sample, {"", chips(devices), {.shard = shard}}));
    }
}

TEST(Training, ABatchIsCutIntoMicroBatchesOnlyIfItsSamplesStayApart) {
  for (const Architecture network : {Architecture::Transformer, Architecture::Convolutional}) {
    const Case sample = trainingCase(network, 1, 16, 1);
    const System system = spread(sample, 1, 2);
    EXPECT_EQ(system->training->microBatches, network == Architecture::Transformer ? 8 : 1);
    expectRight(sample, system);
  }
}

/// With no data, it is only measured.
Case shapesOf(Architecture network, int64_t samples, int64_t microBatches, int64_t layers = 3) {
  Case sample = trainingCase(network, 0, samples, microBatches, layers);
  sample.inputs.clear();
  return sample;
}

TEST(Training, APipelineKeepsItsStagesBusyAndDoesNotGrow) {
  const Case many = shapesOf(Architecture::Transformer, 2 * 64, 64, 6);
  const System pipeline = spread(many, 1, 3);
  EXPECT_LE(stepsOf(pipeline),
            stepsOf(spread(shapesOf(Architecture::Transformer, 2 * 8, 8, 6), 1, 3)) + 8);
  EXPECT_LT(cyclesOf(pipeline) * 5, cyclesOf(spread(many, 1, 1)) * 3);
}

TEST(Training, ReplicasShareOneProgramAndDivideTheOptimisersState) {
  const Case sample = shapesOf(Architecture::Transformer, 2 * 64, 64);
  const System one = spread(sample, 1, 1);
  const System four = spread(sample, 4, 1);
  EXPECT_EQ(four->chips.size(), 1);
  EXPECT_LT(cyclesOf(four) * 7, cyclesOf(one) * 2);
  EXPECT_LT(four->training->memory[0].optimiserState * 7,
            one->training->memory[0].optimiserState * 2);
}

TEST(Training, RecomputesOnlyWhereThatHelps) {
  const Case sample = shapesOf(Architecture::Transformer, 64, 2, 12);
  const auto under = [&](int64_t tileBytes) {
    return compile(sample, {"", chips(1, tileBytes), {.streaming = Streaming::Off}});
  };
  const System roomy = under(4 << 20);
  EXPECT_FALSE(roomy->training->recomputes);
  const System tight = under(std::ranges::max(tile::measure(*roomy).tilePeakBytes[0]) * 3 / 4);
  EXPECT_TRUE(tight->training->recomputes);
  EXPECT_TRUE(tile::measure(*tight).fits());
  EXPECT_LT(tight->training->memory[0].activations, roomy->training->memory[0].activations);
}

TEST(Training, RefusesReplicasThatDoNotDivideTheBatch) {
  EXPECT_THROW(spread(shapesOf(Architecture::Transformer, 8, 4), 3, 1), InputError);
  EXPECT_THROW(spread(shapesOf(Architecture::Transformer, 8, 1), 3, 1), InputError);
  EXPECT_THROW(spread(shapesOf(Architecture::Transformer, 8, 1), 1, 200), InputError);
}

} // namespace
} // namespace quadrel::simulator
