#include "lib/tile/Links.hpp"

#include <gtest/gtest.h>

namespace quadrel::tile {
namespace {

TEST(Links, AreSharedOnlyInOneDirection) {
  const Target pod = Target::load("pod256");
  const auto bytes = static_cast<int64_t>(pod.linkBytesPerSecond);
  const auto first = [&](const std::vector<LinkMessage> &messages) {
    return linkSeconds(messages, pod).front();
  };
  EXPECT_NEAR(first({{0, 2, bytes}, {2, 0, bytes}, {1, 3, bytes}}), 1, 1e-4);
  EXPECT_NEAR(first({{0, 4, bytes}, {2, 6, bytes}}), 2, 1e-4);
  EXPECT_NEAR(first({{0, 64, bytes}}), pod.linkBytesPerSecond / pod.gatewayBytesPerSecond, 1e-4);
  EXPECT_DOUBLE_EQ(first({{0, 5, 0}}), pod.linkLatencySeconds + (2 * pod.linkHopSeconds));
}

TEST(Links, ReachTheHalfRungOfAnOddRack) {
  const Target target{.devices = 10, .rackChips = 5};
  const std::vector<double> seconds = linkSeconds({{1, 4, 0}, {6, 9, 0}}, target);
  EXPECT_DOUBLE_EQ(seconds[0], target.linkLatencySeconds + (2 * target.linkHopSeconds));
  EXPECT_DOUBLE_EQ(seconds[1], seconds[0]);
}

} // namespace
} // namespace quadrel::tile
