// Steps of training whose chips are dealt to the ranks.
#include "tests/support/TrainingCases.hpp"
#include "tests/unit/tile/Systems.hpp"

#include <gtest/gtest.h>

namespace quadrel::simulator {
namespace {

TEST(Training, RanksGiveTheValuesAndTheCyclesOfOneProcess) {
  using enum test::Architecture;
  for (const auto &[network, microBatches, replicas, stages] :
       {std::tuple{Transformer, 4, 2, 2}, {Convolutional, 1, 4, 1}}) {
    Case sample = test::trainingCase(network, 3, 8, microBatches, 2);
    sample.training->replicas = replicas;
    sample.training->stages = stages;
    sample.training->recompute = ir::TrainingStep::Recompute::All;
    const System system = compile(sample, {"", {.devices = 4, .tiles = 3}});
    Loaded loaded(sample, system);
    EXPECT_EQ(loaded.run(), "");
    EXPECT_EQ(loaded.run(), "");
    EXPECT_EQ(loaded.chips.report().cycles.total(), tile::measure(*system).cycles.total());
  }
}

} // namespace
} // namespace quadrel::simulator
