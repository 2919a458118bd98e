// Transfers and spreading, against brute force.
#include "compiler/tile/plan/Spread.hpp"
#include "compiler/tile/plan/TransferCache.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

#include <map>

namespace quadrel::compiler {
namespace {

using test::Random;
using tile::Layout;

constexpr int32_t untouched = -1;

Shape randomShape(Random &random) {
  Shape shape(random.between(1, 4));
  for (int64_t &size : shape)
    size = random.choose<int64_t>({1, 2, 3, 4, 6, 7, 10});
  return shape;
}

Axes randomOrder(Random &random, int64_t count) {
  Axes order;
  for (int64_t i = 0; i < count; ++i)
    order.insert(order.begin() + random.between(0, i), i);
  return order;
}

View randomView(Random &random, const Shape &shape) {
  View view = View::contiguous(shape);
  for (int64_t step = random.between(0, 4); step > 0; --step) {
    const int64_t axis = random.between(0, view.rank() - 1);
    Shape next = view.shape();
    if (random.chance(0.3)) {
      view = view.transposed(randomOrder(random, view.rank()));
    } else if (random.chance(0.5)) {
      const int64_t stride = random.choose<int64_t>({1, 1, 2, -1, -3});
      const int64_t start = random.between(0, next[axis] - 1);
      const int64_t most = 1 + ((stride > 0 ? next[axis] - 1 - start : start) / std::abs(stride));
      view = view.sliced(axis, start, random.between(1, most), stride).value_or(view);
    } else if (next[axis] == 1) {
      next[axis] = 3;
      view = view.broadcast(next);
    } else {
      const int64_t count = elementCount(next);
      const int64_t factor = std::gcd(count, random.between(1, 12));
      view = view.reshaped({count / factor, factor}).value_or(view);
    }
  }
  return view;
}

/// A source may hold only a serial piece of its tensor. A destination may have halos and replicas.
Layout randomLayout(Random &random, const Shape &shape, bool isDestination) {
  Layout layout;
  for (const int64_t size : shape) {
    tile::Split split = tile::Split::of(size, random.between(1, size));
    if (random.chance(0.2)) {
      split.origin = random.between(isDestination ? -2 : 0, size - 1);
      split.limit = random.between(std::max<int64_t>(split.origin, 0) + 1, size);
      split.parts = ceilDiv(split.limit - split.origin, split.step);
    }
    split.extent += isDestination && random.chance(0.3) ? 2 : 0;
    layout.axes.push_back(split);
  }
  int64_t stride = 1;
  for (const int64_t axis : randomOrder(random, std::ssize(shape))) {
    if (isDestination && random.chance(0.2))
      stride *= layout.replicas.emplace_back(random.between(2, 3), stride).count;
    layout.axes[axis].blockStride = stride;
    stride *= layout.axes[axis].parts;
  }
  return layout;
}

/// For each place in a block, the address under `view` of the element that belongs there.
std::vector<int32_t> addressesIn(const Layout &layout, int64_t block, const View &view) {
  std::vector<int32_t> addresses;
  for (int64_t place = 0; place < layout.blockElements(); ++place) {
    int64_t address = view.offset;
    bool held = true;
    for (int64_t axis = view.rank() - 1, rest = place; axis >= 0; --axis) {
      const tile::Split &split = layout.axes[axis];
      const int64_t index = split.begin(split.partOf(block)) + (rest % split.extent);
      rest /= split.extent;
      held &= index >= 0 && index < split.limit;
      address += held ? view.displacement(axis, index) : 0;
    }
    addresses.push_back(held ? address : untouched);
  }
  return addresses;
}

void checkTransfer(const Layout &destination, const View &view, const Layout &source) {
  std::vector<std::vector<int32_t>> blocks;
  std::vector<const std::byte *> starts;
  std::map<int32_t, int64_t> owners;
  for (int64_t block = 0; block < source.blocks(); ++block) {
    blocks.push_back(addressesIn(source, block, View::contiguous(source.shape())));
    starts.push_back(reinterpret_cast<const std::byte *>(blocks.back().data()));
    for (const int32_t address : blocks.back())
      owners[address] = block;
  }
  owners.erase(untouched);

  const tile::Transfer transfer = *TransferCache().get(destination, view, source, 4);
  std::map<int64_t, tile::Share> charged;
  for (const tile::Share &share : transfer.receivers())
    charged[share.block] = share;
  int64_t total = 0;
  for (int64_t block = 0; block < destination.blocks(); ++block) {
    std::vector<int32_t> expected = addressesIn(destination, block, view);
    std::set<int64_t> senders;
    for (int32_t &address : expected) {
      if (owners.contains(address))
        senders.insert(owners[address]);
      else
        address = untouched;
    }
    std::vector<int32_t> found(expected.size(), untouched);
    const int64_t bytes =
        transfer.pull(block, reinterpret_cast<std::byte *>(found.data()), starts.data());
    ASSERT_EQ(found, expected);
    ASSERT_EQ(bytes, 4 * (std::ssize(expected) - std::ranges::count(expected, untouched)));
    ASSERT_EQ(charged[block].elements * 4, bytes);
    ASSERT_EQ(charged[block].messages, std::ssize(senders));
    total += bytes;
    for (size_t place = 0; transfer.isIdentity && place < expected.size(); ++place)
      ASSERT_TRUE(expected[place] == untouched || expected[place] == blocks[block][place]);
  }
  for (const tile::Replica &replica : destination.replicas)
    total /= replica.count;
  for (const tile::Share &share : transfer.senders())
    total -= share.elements * 4;
  ASSERT_EQ(total, 0);
}

TEST(Transfer, MovesAndChargesWhatBruteForceDoes) {
  for (uint64_t seed = 0; seed < 1500 && !HasFatalFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Shape shape = randomShape(random);
    const View view = randomView(random, shape);
    const Layout source = randomLayout(random, shape, false);
    checkTransfer(randomLayout(random, view.shape(), true), view, source);
  }
}

TEST(Transfer, GrowsWithThePartsAndNotWithTheMessages) {
  const Shape shape{1024, 1024};
  const auto transfer = buildTransfer(Layout::blocked(shape, {1, 1024}), View::contiguous(shape),
                                      Layout::blocked(shape, {1024, 1}), 4);
  EXPECT_EQ(transfer.busiestReceiver().messages, 1024);
  size_t runs = 0;
  for (const tile::TransferGroup &group : transfer.groups)
    runs += group.runs.size();
  EXPECT_EQ(runs, 2048);
}

TEST(Spread, UsesNoMoreTilesThanThereAreAndStaysNearAnEvenShare) {
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Shape shape(random.between(1, 4));
    for (int64_t &size : shape)
      size = random.between(1, 300);
    const int64_t tiles = random.choose<int64_t>({1, 7, 37, 1472});
    const Layout layout = Layout::blocked(shape, spread(shape, shape, tiles, 1, 1));
    ASSERT_LE(layout.blocks(), tiles) << quadrel::toString(shape);
    ASSERT_LE(layout.blockElements(), 3 * ceilDiv(elementCount(shape), tiles))
        << quadrel::toString(shape);
  }
}

} // namespace
} // namespace quadrel::compiler
