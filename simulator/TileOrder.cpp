#include "simulator/TileOrder.hpp"

#include "lib/tile/Runs.hpp"

#include <numeric>

namespace quadrel::simulator {
namespace {

/// The first of the tiles that get the same block as this one.
int64_t leaderOf(int64_t tile, const Multicast &multicast) {
  int64_t leader = tile;
  if (tile < multicast.tiles)
    for (const tile::Replica &replica : multicast.replicas)
      leader -= tile / replica.blockStride % replica.count * replica.blockStride;
  return leader;
}

int64_t receiversOf(const Multicast *multicast) {
  int64_t count = 1;
  for (const tile::Replica &replica : multicast->replicas)
    count *= replica.count;
  return count;
}

/// The source block of a tile's first message.
int64_t firstSenderOf(int64_t tile, const tile::Transfer &transfer) {
  int64_t sender = 0;
  for (const tile::TransferGroup &group : transfer.groups)
    if (const auto runs = tile::runsOf(transfer, group, tile); !runs.empty())
      sender += runs.front().block;
  return sender;
}

} // namespace

TileOrder TileOrder::of(int64_t tiles, const std::vector<Multicast> &multicasts) {
  TileOrder order{std::vector<std::int32_t>(tiles)};
  std::iota(order.tiles.begin(), order.tiles.end(), 0);

  // Each sort gathers the groups of the sort before, so the narrowest multicast ends up innermost.
  std::vector<const Multicast *> major;
  for (const Multicast &multicast : multicasts)
    if (multicast.isMajor && !multicast.replicas.empty())
      major.push_back(&multicast);
  std::ranges::stable_sort(major, {}, receiversOf);
  Axes keys(order.tiles.begin(), order.tiles.end());
  for (const Multicast *multicast : major) {
    for (int64_t &key : keys)
      key = leaderOf(key, *multicast);
    std::ranges::stable_sort(order.tiles, {}, [&](int64_t tile) { return keys[tile]; });
  }

  const auto gathered = std::ranges::find_if(
      multicasts, [](const Multicast &one) { return one.isMajor && one.transfer != nullptr; });
  if (major.empty() && gathered != multicasts.end()) {
    for (int64_t tile = 0; tile < tiles; ++tile)
      keys[tile] = tile < gathered->tiles ? firstSenderOf(tile, *gathered->transfer) : INT64_MAX;
    std::ranges::stable_sort(order.tiles, {}, [&](int64_t tile) { return keys[tile]; });
  }

  for (const Multicast &multicast : multicasts) {
    std::vector<std::int32_t> &distances = order.distances.emplace_back(tiles);
    Axes lastPlace(tiles, -1);
    for (int64_t place = 0; place < tiles; ++place) {
      int64_t &last = lastPlace[leaderOf(order.tiles[place], multicast)];
      distances[place] = static_cast<std::int32_t>(last < 0 ? 0 : place - last);
      last = place;
    }
  }
  return order;
}

} // namespace quadrel::simulator
