#include "compiler/kernel/Packing.hpp"

#include <gtest/gtest.h>

#include <random>

namespace quadrel::compiler {
namespace {

std::vector<Allocation> randomAllocations(int64_t count, int64_t longest, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Allocation> allocations;
  for (int64_t step = 0; step < count; ++step) {
    const int64_t last = step + static_cast<int64_t>(random() % longest);
    allocations.push_back({{step, last}, 8 * static_cast<int64_t>(1 + (random() % 50))});
  }
  return allocations;
}

void expectApart(const std::vector<Allocation> &all, const Axes &offsets) {
  for (size_t a = 0; a < all.size(); ++a)
    for (size_t b = 0; b < a; ++b)
      if (all[a].live.meets(all[b].live) && offsets[a] < offsets[b] + all[b].bytes &&
          offsets[b] < offsets[a] + all[a].bytes)
        FAIL() << a << " overlaps " << b;
}

TEST(Packing, ReusesWhatIsDead) {
  EXPECT_EQ(packAllocations({{{0, 1}, 64}, {{1, 2}, 32}, {{2, 3}, 48}}), (Axes{0, 64, 0}));
}

TEST(Packing, KeepsApartWhatIsLiveTogether) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const std::vector<Allocation> all = randomAllocations(40, 12, seed);
    const Axes offsets = packAllocations(all);
    expectApart(all, offsets);
    EXPECT_EQ(offsets, packAllocations(all, [&](size_t a, size_t b) {
                return all[a].live.meets(all[b].live);
              }));
  }
}

TEST(Packing, StaysTightWhenThousandsAreLive) {
  const std::vector<Allocation> all = randomAllocations(12000, 1200, 3);
  const Axes offsets = packAllocations(all);
  expectApart(all, offsets);
  // About a seventh are live at a time, and they average 204 bytes.
  EXPECT_LE(std::ranges::max(offsets), 12000 * 204 / 5);
}

TEST(Liveness, WhatALoopReadsFromOutsideLastsToItsEnd) {
  enum : size_t { Outside, PerTrip, Inner, Unused };
  LivenessAnalysis liveness;
  const auto step = [&](std::initializer_list<size_t> buffers) {
    liveness.nextStep();
    for (const size_t buffer : buffers)
      liveness.use(buffer);
  };
  step({Outside});
  liveness.beginLoop();
  step({PerTrip});
  liveness.beginLoop();
  step({Outside, PerTrip, Inner});
  step({});
  liveness.endLoop();
  step({});
  liveness.endLoop();
  step({});
  const auto steps = [&](size_t buffer) {
    return Axes{liveness.intervalOf(buffer).first, liveness.intervalOf(buffer).last};
  };
  EXPECT_EQ(steps(Outside), (Axes{1, 5}));
  EXPECT_EQ(steps(PerTrip), (Axes{2, 4}));
  EXPECT_EQ(steps(Inner), (Axes{3, 3}));
  EXPECT_TRUE(liveness.intervalOf(Unused).isEmpty());
}

} // namespace
} // namespace quadrel::compiler
