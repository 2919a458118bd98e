#include "compiler/kernel/Packing.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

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

/// For each allocation, those that are live with it and have an earlier turn. Nothing, if so many
/// are live together that the lists would grow with the square of the program.
std::optional<std::vector<std::vector<std::int32_t>>>
findConflicts(const std::vector<Allocation> &allocations, const Axes &turn) {
  int64_t pairsLeft = (int64_t{1} << 23) + (64 * std::ssize(allocations));
  std::vector<std::vector<std::int32_t>> conflicts(allocations.size());
  std::vector<std::int32_t> live;
  for (const std::int32_t allocation :
       orderBy(allocations.size(), [&](size_t i) { return allocations[i].live.first; })) {
    std::erase_if(live, [&](std::int32_t other) {
      return allocations[other].live.last < allocations[allocation].live.first;
    });
    pairsLeft -= std::ssize(live);
    if (pairsLeft < 0)
      return {};
    for (const std::int32_t other : live) {
      if (turn[other] < turn[allocation])
        conflicts[allocation].push_back(other);
      else
        conflicts[other].push_back(allocation);
    }
    live.push_back(allocation);
  }
  return conflicts;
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

Axes packInOrderOfTime(const std::vector<Allocation> &allocations) {
  const auto deaths =
      orderBy(allocations.size(), [&](size_t i) { return allocations[i].live.last; });
  auto dead = deaths.begin();
  Heap heap;
  Axes offsets(allocations.size());
  for (const std::int32_t allocation :
       orderBy(allocations.size(), [&](size_t i) { return allocations[i].live.first; })) {
    for (; allocations[*dead].live.last < allocations[allocation].live.first; ++dead)
      if (allocations[*dead].bytes > 0)
        heap.release(offsets[*dead], allocations[*dead].bytes);
    offsets[allocation] = heap.take(allocations[allocation].bytes);
  }
  return offsets;
}

std::vector<std::int32_t> largestFirst(const std::vector<Allocation> &allocations) {
  return orderBy(allocations.size(), [&](size_t i) { return -allocations[i].bytes; });
}

/// The lowest offset at which `bytes` overlap none of the allocations in `placed`.
int64_t lowestGap(int64_t bytes, std::vector<std::int32_t> placed,
                  const std::vector<Allocation> &allocations, const Axes &offsets) {
  std::ranges::sort(placed, {}, [&](std::int32_t other) { return offsets[other]; });
  int64_t offset = 0;
  for (const std::int32_t other : placed) {
    if (offset + bytes <= offsets[other])
      break;
    offset = std::max(offset, offsets[other] + allocations[other].bytes);
  }
  return offset;
}

} // namespace

Axes packAllocations(const std::vector<Allocation> &allocations) {
  const std::vector<std::int32_t> order = largestFirst(allocations);
  Axes turn(allocations.size());
  for (size_t i = 0; i < order.size(); ++i)
    turn[order[i]] = i;
  auto conflicts = findConflicts(allocations, turn);
  if (!conflicts)
    return packInOrderOfTime(allocations);
  Axes offsets(allocations.size());
  for (const std::int32_t i : order)
    offsets[i] = lowestGap(allocations[i].bytes, std::move((*conflicts)[i]), allocations, offsets);
  return offsets;
}

Axes packAllocations(const std::vector<Allocation> &allocations,
                     const std::function<bool(size_t, size_t)> &conflict) {
  const std::vector<std::int32_t> order = largestFirst(allocations);
  Axes offsets(allocations.size());
  for (auto next = order.begin(); next != order.end(); ++next) {
    std::vector<std::int32_t> conflicts;
    std::copy_if(order.begin(), next, std::back_inserter(conflicts),
                 [&](std::int32_t other) { return conflict(*next, other); });
    offsets[*next] =
        lowestGap(allocations[*next].bytes, std::move(conflicts), allocations, offsets);
  }
  return offsets;
}

} // namespace quadrel::compiler
