// Does a transfer in the host's memory.
#include "lib/tile/Transfer.hpp"

#include <array>
#include <cstring>

namespace quadrel::tile {
namespace {

/// Rows of equal runs, with every step in bytes.
struct Patch {
  std::byte *to;
  const std::byte *from;
  int64_t rows, toRow, fromRow, bytes;
};

/// Most runs are a few dozen bytes, where a call to memcpy costs more than the copy. Pieces of a
/// fixed size compile to plain moves; the last may overlap the one before.
template <int64_t Piece> void copyRows(Patch patch) {
  const int64_t bytes = patch.bytes;
  for (int64_t row = 0; row < patch.rows;
       ++row, patch.to += patch.toRow, patch.from += patch.fromRow) {
    for (int64_t at = 0; at + Piece < bytes; at += Piece)
      std::memcpy(patch.to + at, patch.from + at, Piece);
    std::memcpy(patch.to + bytes - Piece, patch.from + bytes - Piece, Piece);
  }
}

void copyPatch(const Patch &patch) {
  const int64_t bytes = patch.bytes;
  if (patch.toRow == bytes && patch.fromRow == bytes) {
    std::memcpy(patch.to, patch.from, patch.rows * bytes);
  } else if (bytes >= 512) {
    for (int64_t row = 0; row < patch.rows; ++row)
      std::memcpy(patch.to + (row * patch.toRow), patch.from + (row * patch.fromRow), bytes);
  } else if (bytes >= 32) {
    copyRows<32>(patch);
  } else if (bytes >= 16) {
    copyRows<16>(patch);
  } else if (bytes >= 8) {
    copyRows<8>(patch);
  } else if (bytes >= 4) {
    copyRows<4>(patch);
  } else if (bytes >= 2) {
    copyRows<2>(patch);
  } else {
    copyRows<1>(patch);
  }
}

/// Each message comes from another tile's memory, and so misses the host's caches. A patch waits
/// here while its first lines are fetched.
class PatchQueue {
public:
  void push(const Patch &patch) {
    constexpr int64_t line = 64;
    constexpr int64_t mostLines = 32;
    int64_t lines = 0;
    for (int64_t row = 0; row < patch.rows && lines < mostLines; ++row)
      for (int64_t at = 0; at < patch.bytes && lines < mostLines; at += line, ++lines)
        __builtin_prefetch(patch.from + (row * patch.fromRow) + at, 0, 2);
    __builtin_prefetch(patch.from + patch.bytes - 1);
    Patch &slot = waiting_[pushed_ % depth];
    if (pushed_++ >= depth)
      copyPatch(slot);
    slot = patch;
  }

  void drain() const {
    for (size_t i = pushed_ - std::min(pushed_, depth); i < pushed_; ++i)
      copyPatch(waiting_[i % depth]);
  }

private:
  static constexpr size_t depth = 24;

  std::array<Patch, depth> waiting_;
  size_t pushed_ = 0;
};

class Puller {
public:
  Puller(const Transfer &transfer, int64_t block, std::byte *to, const std::byte *const *from)
      : transfer_(transfer), block_(block), size_(transfer.elementBytes), to_(to), from_(from),
        levels_(transfer.groups.size()) {
    if (levels_ > 1)
      rows_ = runsOf(levels_ - 2);
    columns_ = runsOf(levels_ - 1);
  }

  int64_t copy() {
    descend(0, {});
    queue_.drain();
    return copied_ * size_;
  }

private:
  std::span<const Run> runsOf(size_t level) const {
    const TransferGroup &group = transfer_.groups[level];
    int64_t part = 0;
    for (const int64_t axis : group.axes) {
      const Split &split = transfer_.destination.axes[axis];
      part = (part * split.parts) + split.partOf(block_);
    }
    return {group.runs.data() + group.firstRun[part], group.runs.data() + group.firstRun[part + 1]};
  }

  void descend(size_t level, const Run &base) {
    if (level + 2 >= levels_) {
      for (const Run &rows : rows_)
        for (const Run &columns : columns_)
          add(base, rows, columns);
      return;
    }
    for (const Run &run : runsOf(level))
      for (int64_t i = 0; i < run.count; ++i)
        descend(level + 1, {.block = base.block + run.block,
                            .from = base.from + run.from + (i * run.fromStep),
                            .to = base.to + run.to + (i * run.toStep)});
  }

  void add(const Run &base, const Run &rows, const Run &columns) {
    std::byte *to = to_ + ((base.to + rows.to + columns.to) * size_);
    const std::byte *from = from_[base.block + rows.block + columns.block] +
                            ((base.from + rows.from + columns.from) * size_);
    copied_ += rows.count * columns.count;
    if (columns.count == 1 || (columns.fromStep == 1 && columns.toStep == 1)) {
      queue_.push({to, from, rows.count, rows.toStep * size_, rows.fromStep * size_,
                   columns.count * size_});
      return;
    }
    for (int64_t row = 0; row < rows.count; ++row)
      copyPatch({to + (row * rows.toStep * size_), from + (row * rows.fromStep * size_),
                 columns.count, columns.toStep * size_, columns.fromStep * size_, size_});
  }

  static constexpr std::array<Run, 1> oneRow{};

  const Transfer &transfer_;
  int64_t block_;
  int64_t size_;
  std::byte *to_;
  const std::byte *const *from_;
  size_t levels_;
  std::span<const Run> rows_ = oneRow;
  std::span<const Run> columns_;
  PatchQueue queue_;
  int64_t copied_ = 0;
};

} // namespace

int64_t Transfer::pull(int64_t block, std::byte *to, const std::byte *const *from) const {
  return Puller(*this, block, to, from).copy();
}

} // namespace quadrel::tile
