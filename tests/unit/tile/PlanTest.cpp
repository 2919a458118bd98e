// Transfers and spreading, against brute force.
#include "compiler/tile/plan/Spread.hpp"
#include "compiler/tile/plan/TransferCache.hpp"
#include "tests/unit/tile/RandomLayouts.hpp"

#include <gtest/gtest.h>

#include <map>

namespace quadrel::compiler {
namespace {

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

  const tile::Transfer transfer = *TransferCache(Target()).get(destination, view, source, 4);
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
                                      Layout::blocked(shape, {1024, 1}), 4, 4);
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
