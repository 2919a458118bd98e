#include "compiler/tile/plan/Pack.hpp"

#include "lib/tile/Footprint.hpp"

#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

namespace quadrel::compiler {
namespace {

template <typename Key> std::vector<std::int32_t> orderBy(size_t count, const Key &key) {
  std::vector<decltype(key(0))> keys(count);
  for (size_t i = 0; i < count; ++i)
    keys[i] = key(i);
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int32_t i) { return keys[i]; });
  return order;
}

/// For each block, those that are live with it and have an earlier turn. Nothing, if so many are
/// live together that the lists would grow with the square of the program.
std::optional<std::vector<std::vector<std::int32_t>>>
findRivals(const std::vector<Lifetime> &blocks, const Axes &turn) {
  int64_t pairsLeft = (int64_t{1} << 20) + (64 * std::ssize(blocks));
  std::vector<std::vector<std::int32_t>> rivals(blocks.size());
  std::vector<std::int32_t> live;
  for (const std::int32_t block :
       orderBy(blocks.size(), [&](size_t i) { return blocks[i].first; })) {
    std::erase_if(live,
                  [&](std::int32_t other) { return blocks[other].last < blocks[block].first; });
    pairsLeft -= std::ssize(live);
    if (pairsLeft < 0)
      return {};
    for (const std::int32_t other : live) {
      if (turn[other] < turn[block])
        rivals[block].push_back(other);
      else
        rivals[other].push_back(block);
    }
    live.push_back(block);
  }
  return rivals;
}

/// Hands out the smallest gap that is large enough, and joins the gaps that touch.
class Heap {
public:
  Heap() { add(0, std::numeric_limits<int64_t>::max()); }

  int64_t take(int64_t bytes) {
    const auto [size, start] = *bySize_.lower_bound({bytes, 0});
    remove(byStart_.find(start));
    add(start + bytes, size - bytes);
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    if (const auto next = byStart_.find(start + bytes); next != byStart_.end())
      bytes += remove(next);
    if (auto gap = byStart_.lower_bound(start);
        gap != byStart_.begin() && std::prev(gap)->first + std::prev(gap)->second == start) {
      --gap;
      start = gap->first;
      bytes += remove(gap);
    }
    add(start, bytes);
  }

private:
  void add(int64_t start, int64_t bytes) {
    if (bytes == 0)
      return;
    byStart_.emplace(start, bytes);
    bySize_.emplace(bytes, start);
  }

  int64_t remove(std::map<int64_t, int64_t>::iterator gap) {
    const auto [start, bytes] = *gap;
    byStart_.erase(gap);
    bySize_.erase({bytes, start});
    return bytes;
  }

  std::map<int64_t, int64_t> byStart_;
  std::set<std::pair<int64_t, int64_t>> bySize_;
};

Axes packInOrderOfTime(const std::vector<Lifetime> &blocks) {
  const auto deaths = orderBy(blocks.size(), [&](size_t i) { return blocks[i].last; });
  auto dead = deaths.begin();
  Heap heap;
  Axes offsets(blocks.size());
  for (const std::int32_t block :
       orderBy(blocks.size(), [&](size_t i) { return blocks[i].first; })) {
    for (; blocks[*dead].last < blocks[block].first; ++dead)
      if (blocks[*dead].bytes > 0)
        heap.release(offsets[*dead], blocks[*dead].bytes);
    offsets[block] = heap.take(blocks[block].bytes);
  }
  return offsets;
}

} // namespace

Axes packLifetimes(const std::vector<Lifetime> &blocks) {
  const auto order = orderBy(blocks.size(), [&](size_t i) { return -blocks[i].bytes; });
  Axes turn(blocks.size());
  for (size_t i = 0; i < order.size(); ++i)
    turn[order[i]] = i;
  auto found = findRivals(blocks, turn);
  if (!found)
    return packInOrderOfTime(blocks);
  auto &rivals = *found;

  Axes offsets(blocks.size());
  for (const std::int32_t block : order) {
    std::ranges::sort(rivals[block], {}, [&](std::int32_t rival) { return offsets[rival]; });
    for (const std::int32_t rival : rivals[block]) {
      if (offsets[block] + blocks[block].bytes <= offsets[rival])
        break;
      offsets[block] = std::max(offsets[block], offsets[rival] + blocks[rival].bytes);
    }
  }
  return offsets;
}

void placeWeights(tile::Program &program) {
  const tile::Footprint before = tile::footprintOf(program);
  Axes top = before.temporaries;
  Axes load;
  for (int64_t tile = 0; tile < program.target.tiles; ++tile)
    load.push_back(before.total(tile));
  const auto lighter = [&](std::int32_t a, std::int32_t b) {
    return std::pair(load[a], a) < std::pair(load[b], b);
  };

  const auto turn = [&](size_t id) {
    const tile::Buffer &buffer = program.buffers[id];
    return std::pair(buffer.residence && !buffer.residence->pinned, -buffer.blockBytes());
  };
  for (const std::int32_t id : orderBy(program.buffers.size(), turn)) {
    tile::Buffer &buffer = program.buffers[id];
    if (!buffer.residence)
      continue;
    std::vector<std::int32_t> tiles(program.target.tiles);
    std::iota(tiles.begin(), tiles.end(), 0);
    const auto end = tiles.begin() + buffer.layout.blocks();
    if (!buffer.residence->pinned) {
      std::nth_element(tiles.begin(), end, tiles.end(), lighter);
      std::sort(tiles.begin(), end);
    }
    buffer.residence->tiles.assign(tiles.begin(), end);
    const int64_t bytes = buffer.blockBytes();
    for (const std::int32_t tile : buffer.residence->tiles) {
      buffer.residence->addresses.push_back(std::exchange(top[tile], top[tile] + bytes));
      load[tile] += bytes;
    }
  }
}

} // namespace quadrel::compiler
