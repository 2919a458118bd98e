// Does a transfer in the host's memory.
//
// A block receives every combination of one run from each group. Most messages are a few dozen
// bytes, so the work is in finding them. The loops are therefore ordered for speed, and not as the
// axes are: the group with the most rows goes innermost, where every piece has the same size.
#include "lib/tile/Runs.hpp"

#include <array>
#include <cstring>

namespace quadrel::tile {
namespace {

using Runs = std::span<const Run>;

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

/// Copies from Least to twice Least bytes. Pieces of a fixed size compile to plain moves, which
/// cost less than a call to memcpy. The two may overlap.
template <int64_t Least> struct ShortCopy {
  int64_t bytes;

  void operator()(std::byte *to, const std::byte *from) const {
    std::memcpy(to, from, Least);
    std::memcpy(to + bytes - Least, from + bytes - Least, Least);
  }
};

/// Calls `work` with the quickest function that copies so many bytes.
template <typename Work> void withCopy(int64_t bytes, const Work &work) {
  if (bytes > 128)
    work([bytes](std::byte *to, const std::byte *from) { std::memcpy(to, from, bytes); });
  else if (bytes > 64)
    work(ShortCopy<64>{bytes});
  else if (bytes > 32)
    work(ShortCopy<32>{bytes});
  else if (bytes > 16)
    work(ShortCopy<16>{bytes});
  else if (bytes > 8)
    work(ShortCopy<8>{bytes});
  else if (bytes > 4)
    work(ShortCopy<4>{bytes});
  else if (bytes > 1)
    work(ShortCopy<2>{bytes});
  else if (bytes == 1)
    work([](std::byte *to, const std::byte *from) { *to = *from; });
}

class Puller {
public:
  Puller(const Transfer &transfer, int64_t block, std::byte *to, const std::byte *const *from)
      : transfer_(transfer), block_(block), size_(transfer.elementBytes), to_(to), from_(from) {}

  int64_t copy() {
    Offset base;
    int64_t mostRows = 1;
    columns_ = runsOf(transfer_, transfer_.groups.back(), block_);
    for (const TransferGroup &group :
         std::span(transfer_.groups).first(transfer_.groups.size() - 1)) {
      Runs runs = runsOf(transfer_, group, block_);
      int64_t rows = 0;
      for (const Run &run : runs)
        rows += run.count;
      if (rows == 0)
        return 0;
      if (rows == 1 && runs.size() == 1) {
        base = base.plus(runs.front());
        continue;
      }
      // The later of two groups is nearer to contiguous, so the earlier must be far the longer.
      if (2 * rows > mostRows) {
        std::swap(runs, rows_);
        mostRows = rows;
      }
      if (runs.data() != oneRow.data())
        outer_.at(outerCount_++) = {runs.data(), runs.size()};
    }
    descend(0, base, [this](const Offset &at) { prefetchRows(at); });
    descend(0, base, [this](const Offset &at) { copyColumns(at); });
    return copied_;
  }

private:
  /// Visits every combination of the outer groups' rows.
  template <typename Visit> void descend(size_t level, const Offset &base, const Visit &visit) {
    if (level == outerCount_) {
      visit(base);
      return;
    }
    for (const Run &run : Runs(outer_[level].first, outer_[level].count))
      for (int64_t i = 0; i < run.count; ++i)
        descend(level + 1, base.plus(run, i), visit);
  }

  /// Each message comes from another tile's memory, and so misses the host's caches. Far more
  /// prefetches than copies can wait for memory at once.
  void prefetchRows(const Offset &base) const {
    for (const Run &columns : columns_) {
      if (columns.fromStep != 1 && columns.count > 1)
        continue;
      const Offset at = base.plus(columns);
      const int64_t last = std::min<int64_t>(columns.count * size_, 256) - 1;
      for (const Run &run : rows_) {
        const std::byte *from = from_[at.block + run.block] + ((at.from + run.from) * size_);
        const int64_t step = run.fromStep * size_;
#pragma nounroll
        for (int64_t row = 0; row < run.count; ++row, from += step) {
          __builtin_prefetch(from, 0, 2);
          __builtin_prefetch(from + last, 0, 2);
        }
      }
    }
  }

  void copyColumns(const Offset &base) {
    for (const Run &columns : columns_) {
      if (columns.count == 1 || (columns.fromStep == 1 && columns.toStep == 1))
        copyRows(base.plus(columns), columns.count * size_);
      else
        copyElements(base.plus(columns), columns);
    }
  }

  /// Copies so many bytes from the start of each row.
  void copyRows(const Offset &base, int64_t bytes) {
    // A store of bytes might change any member, so the loop works on copies of them.
    const int64_t size = size_;
    const std::byte *const *blocks = from_ + base.block;
    const int64_t start = base.from;
    std::byte *const origin = to_ + (base.to * size);
    withCopy(bytes, [=, this](const auto copy) {
      int64_t rows = 0;
      for (const Run &run : rows_) {
        std::byte *to = origin + (run.to * size);
        const std::byte *from = blocks[run.block] + ((start + run.from) * size);
        const int64_t count = run.count;
        const int64_t toStep = run.toStep * size;
        const int64_t fromStep = run.fromStep * size;
        rows += count;
        if (toStep == bytes && fromStep == bytes && count > 2)
          std::memcpy(to, from, count * bytes);
        else
#pragma nounroll
          for (int64_t row = 0; row < count; ++row)
            copy(to + (row * toStep), from + (row * fromStep));
      }
      copied_ += rows * bytes;
    });
  }

  /// Copies each row an element at a time.
  void copyElements(const Offset &base, const Run &columns) {
    const int64_t count = columns.count;
    const int64_t toStep = columns.toStep * size_;
    const int64_t fromStep = columns.fromStep * size_;
    withCopy(size_, [=, this](const auto copy) {
      for (const Run &run : rows_)
        for (int64_t row = 0; row < run.count; ++row) {
          const Offset at = base.plus(run, row);
          std::byte *to = to_ + (at.to * size_);
          const std::byte *from = from_[at.block] + (at.from * size_);
          for (int64_t i = 0; i < count; ++i)
            copy(to + (i * toStep), from + (i * fromStep));
          copied_ += count * size_;
        }
    });
  }

  /// As Runs, but an array of them costs nothing to make.
  struct Group {
    const Run *first;
    size_t count;
  };

  static constexpr std::array<Run, 1> oneRow{};

  const Transfer &transfer_;
  int64_t block_;
  int64_t size_;
  std::byte *to_;
  const std::byte *const *from_;
  /// Each has two rows or more, and a block has fewer than 2^64 elements.
  std::array<Group, 64> outer_;
  size_t outerCount_ = 0;
  Runs rows_ = oneRow;
  Runs columns_;
  int64_t copied_ = 0;
};

} // namespace

int64_t Transfer::pull(int64_t block, std::byte *to, const std::byte *const *from) const {
  return Puller(*this, block, to, from).copy();
}

} // namespace quadrel::tile
