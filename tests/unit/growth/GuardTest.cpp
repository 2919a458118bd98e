#include "onnx-import/growth/Affine.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using importer::Affine;
using importer::Guard;

TEST(Guard, KeepsExactlyTheLengthsThatGiveItsAnswer) {
  Random random(0);
  for (int trial = 0; trial < 2000; ++trial) {
    const Affine a{random.between(-60, 60), random.between(-4, 4)};
    const Affine b{random.between(-60, 60), random.between(-4, 4)};
    Guard guard{.present = random.between(1, 30), .least = 1, .most = 30};
    const bool answer = guard.isAtMost(a, b);
    for (int64_t length = 1; length <= 30; ++length)
      ASSERT_EQ((a.at(length) <= b.at(length)) == answer,
                length >= guard.least && length <= guard.most);
    ASSERT_EQ(answer, a.at(guard.present) <= b.at(guard.present));
  }
}

TEST(Guard, TakesTheGreatestIntegerAsNoBound) {
  Guard guard{.present = 5, .least = 1, .most = 100};
  EXPECT_TRUE(guard.isAtMost({-3, 2}, INT64_MAX));
  EXPECT_FALSE(guard.isAtMost({3, 2}, INT64_MIN));
  EXPECT_EQ(guard.least, 1);
  EXPECT_EQ(guard.most, 100);
}

} // namespace
} // namespace quadrel::test
