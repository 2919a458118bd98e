// Does a transfer in the host's memory.
//
// A block receives every combination of one run from each group. Most messages are a few dozen
// bytes, so the work is in finding them and in waiting for them. They are therefore copied a patch
// at a time: a run of each of two groups, with pieces of one size.
#include "lib/tile/HostVectors.hpp"
#include "lib/tile/Runs.hpp"

#include <array>
#include <cstring>
#include <utility>

namespace quadrel::tile {
namespace {

using Runs = std::span<const Run>;

/// One loop of a patch, with its steps in bytes.
struct Loop {
  int64_t count, toStep, fromStep;
};

struct Patch {
  std::byte *to;
  const std::byte *from;
  Loop outer, inner;
  int64_t bytes;
};

/// Calls `visit(to, from)` for each piece. The loops are short, so unrolling would only slow them.
template <typename Visit> void forEachPiece(const Patch &patch, const Visit &visit) {
  const Loop outer = patch.outer;
  const Loop inner = patch.inner;
  std::byte *rowTo = patch.to;
  const std::byte *rowFrom = patch.from;
#pragma nounroll
  for (int64_t i = outer.count; i > 0; --i, rowTo += outer.toStep, rowFrom += outer.fromStep) {
    std::byte *to = rowTo;
    const std::byte *from = rowFrom;
#pragma nounroll
    for (int64_t j = inner.count; j > 0; --j, to += inner.toStep, from += inner.fromStep)
      visit(to, from);
  }
}

/// For pieces of from Least to twice Least bytes. Moves of a fixed size cost less than a call to
/// memcpy. The two may overlap.
template <int64_t Least> void copyShort(const Patch &patch) {
  forEachPiece(patch, [rest = patch.bytes - Least](std::byte *to, const std::byte *from) {
    std::memcpy(to, from, Least);
    std::memcpy(to + rest, from + rest, Least);
  });
}

void copy(const Patch &patch) {
  const int64_t bytes = patch.bytes;
  if (bytes > 128)
    forEachPiece(patch,
                 [bytes](std::byte *to, const std::byte *from) { std::memcpy(to, from, bytes); });
  else if (bytes > 64)
    copyShort<64>(patch);
  else if (bytes > 32)
    copyShort<32>(patch);
  else if (bytes > 16)
    copyShort<16>(patch);
  else if (bytes > 8)
    copyShort<8>(patch);
  else if (bytes > 4)
    copyShort<4>(patch);
  else if (bytes > 2)
    copyShort<2>(patch);
  else if (bytes > 0)
    copyShort<1>(patch);
}

void prefetch(Patch patch) {
  // Pieces with no whole line between them are fetched as one.
  if (patch.inner.fromStep >= 0 && patch.inner.fromStep <= std::max(patch.bytes, cacheLine))
    patch.bytes += (std::exchange(patch.inner.count, 1) - 1) * patch.inner.fromStep;
  // The host's own prefetcher follows a longer piece.
  const int64_t bytes = std::min(patch.bytes, 16 * cacheLine);
  forEachPiece(patch, [bytes](std::byte *, const std::byte *from) {
#pragma nounroll
    for (const std::byte *line = from - (reinterpret_cast<uintptr_t>(from) % cacheLine);
         line < from + bytes; line += cacheLine)
      __builtin_prefetch(line, 0, 2);
  });
}

/// Each message comes from another tile's memory, and so misses the host's caches. Far more
/// prefetches than copies can wait for memory at once, so a patch is fetched first, and waits here.
class PatchQueue {
public:
  void push(Patch patch) {
    copied_ += patch.outer.count * patch.inner.count * patch.bytes;
    if (patch.inner.toStep == patch.bytes && patch.inner.fromStep == patch.bytes)
      patch.bytes *= std::exchange(patch.inner.count, 1);
    // A large one would leave the cache again before its turn.
    constexpr int64_t mostPieces = 1024;
    if (patch.outer.count * patch.inner.count <= mostPieces)
      prefetch(patch);
    waiting_[count_++] = patch;
    if (count_ == waiting_.size())
      drain();
  }

  /// Returns all the bytes that it has copied.
  int64_t drain() {
    for (const Patch &patch : std::span(waiting_).first(std::exchange(count_, 0)))
      copy(patch);
    return copied_;
  }

private:
  std::array<Patch, 32> waiting_;
  size_t count_ = 0;
  int64_t copied_ = 0;
};

/// A place in the source and in the destination, as in a Run.
struct Offset {
  int64_t block = 0;
  int64_t from = 0;
  int64_t to = 0;

  Offset plus(const Run &run, int64_t index = 0) const {
    return {block + run.block, from + run.from + (index * run.fromStep),
            to + run.to + (index * run.toStep)};
  }
};

class Puller {
public:
  Puller(int64_t elementBytes, std::byte *to, const std::byte *const *from)
      : size_(elementBytes), to_(to), from_(from) {}

  int64_t pull(const Transfer &transfer, int64_t block) {
    Offset base;
    columns_ = runsOf(transfer, transfer.groups.back(), block);
    for (size_t level = 0; level + 1 < transfer.groups.size(); ++level) {
      const Runs runs = runsOf(transfer, transfer.groups[level], block);
      if (runs.empty())
        return 0;
      if (runs.size() == 1 && runs.front().count == 1) {
        base = base.plus(runs.front());
        continue;
      }
      if (planes_.data() != single.data())
        outer_.at(outerCount_++) = {planes_.data(), planes_.size()};
      planes_ = std::exchange(rows_, runs);
    }
    descend(0, base);
    return queue_.drain();
  }

private:
  /// As Runs, but an array of them costs nothing to make.
  struct Group {
    const Run *first;
    size_t count;
  };

  void descend(size_t level, const Offset &base) {
    if (level < outerCount_) {
      for (const Run &run : Runs(outer_[level].first, outer_[level].count))
        for (int64_t i = 0; i < run.count; ++i)
          descend(level + 1, base.plus(run, i));
      return;
    }
    for (const Run &planes : planes_)
      for (const Run &rows : rows_)
        for (const Run &columns : columns_)
          add(base.plus(rows).plus(columns), planes, rows, columns);
  }

  void add(const Offset &base, const Run &planes, const Run &rows, const Run &columns) {
    if (columns.count == 1 || (columns.fromStep == 1 && columns.toStep == 1))
      push(base.plus(planes), planes, rows, columns.count);
    else
      for (int64_t plane = 0; plane < planes.count; ++plane)
        push(base.plus(planes, plane), rows, columns, 1);
  }

  void push(const Offset &start, const Run &outer, const Run &inner, int64_t elements) {
    const auto loopOf = [this](const Run &run) {
      return Loop{run.count, run.toStep * size_, run.fromStep * size_};
    };
    Patch patch{to_ + (start.to * size_), from_[start.block] + (start.from * size_), loopOf(outer),
                loopOf(inner), elements * size_};
    // A short loop costs most inside, unless its pieces join up.
    if (patch.outer.count > 2 * patch.inner.count &&
        (patch.inner.count == 1 || patch.inner.fromStep != patch.bytes))
      std::swap(patch.outer, patch.inner);
    queue_.push(patch);
  }

  static constexpr std::array<Run, 1> single{};

  int64_t size_;
  std::byte *to_;
  const std::byte *const *from_;
  // The groups that give this block more than one row, from the major to the minor, and the last
  // group. There are at most 64, as a block has fewer than 2^64 elements.
  std::array<Group, 64> outer_;
  size_t outerCount_ = 0;
  Runs planes_ = single;
  Runs rows_ = single;
  Runs columns_;
  PatchQueue queue_;
};

} // namespace

int64_t Transfer::pull(int64_t block, std::byte *to, const std::byte *const *from) const {
  return Puller(elementBytes, to, from).pull(*this, block);
}

} // namespace quadrel::tile
