#include "compiler/kernel/Box.hpp"

#include "compiler/tile/system/Slices.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

namespace quadrel::compiler {
namespace {

Box randomBox(test::Random &random, const Shape &shape) {
  Box box;
  for (const int64_t extent : shape) {
    box.low.push_back(random.between(0, extent - 1));
    box.high.push_back(random.between(box.low.back() + 1, extent));
  }
  return box;
}

std::vector<Box> elementsOf(const Box &box) { return slicesOf(box, Shape(box.low.size(), 1)); }

TEST(Box, BoundsAllThatAViewReads) {
  const Shape frame{4, 6, 10};
  const View plain = View::contiguous(frame);
  const std::vector<View> views{plain,
                                plain.transposed({2, 0, 1}),
                                plain.reshaped({240}).value(),
                                plain.reshaped({15, 16}).value(),
                                plain.transposed({1, 0, 2}).reshaped({6, 40}).value(),
                                plain.sliced(2, 9, 4, -3).value(),
                                plain.reshaped({240})->sliced(0, 7, 30, 7).value(),
                                plain.sliced(1, 2, 1, 1)->broadcast({4, 3, 10})};
  test::Random random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const View &view = views[trial % views.size()];
    const Box window = randomBox(random, view.shape());
    const Box bound = boundingBox(view, window, frame);
    ASSERT_TRUE(Box::whole(frame).contains(bound)) << toString(view);
    if (view == plain)
      EXPECT_EQ(bound, window);
    for (const Box &element : elementsOf(window)) {
      int64_t at = view.offset;
      for (int64_t axis = 0; axis < view.rank(); ++axis)
        at += view.displacement(axis, element.low[axis]);
      const Axes low{at / 60, at / 10 % 6, at % 10};
      ASSERT_TRUE(bound.contains({low, {low[0] + 1, low[1] + 1, low[2] + 1}})) << toString(view);
    }
  }
}

TEST(Box, SubtractsEachElementOnce) {
  test::Random random(2);
  for (int trial = 0; trial < 100; ++trial) {
    const Box whole = randomBox(random, {5, 6, 4});
    const Box hole = randomBox(random, {5, 6, 4});
    std::vector<Box> rest{whole};
    subtract(rest, hole);
    for (const Box &element : elementsOf(Box::whole({5, 6, 4})))
      EXPECT_EQ(std::ranges::count_if(rest, [&](const Box &box) { return box.contains(element); }),
                whole.contains(element) && !hole.contains(element));
  }
}

} // namespace
} // namespace quadrel::compiler
