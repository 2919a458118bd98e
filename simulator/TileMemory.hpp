#pragma once

#include "lib/support/Pages.hpp"
#include "lib/tile/Program.hpp"

namespace quadrel::simulator {

/// The memories of all the tiles. The host backs them only as far up as the program has buffers.
class TileMemory {
public:
  explicit TileMemory(const tile::Program &program);
  /// Borrows memories that lie `stride` bytes apart.
  TileMemory(const tile::Program &program, std::byte *base, int64_t stride)
      : program_(program), stride_(stride), base_(base) {}

  std::byte *tile(int64_t index) const { return base_ + (index * stride_); }
  /// Where each of a buffer's blocks starts.
  std::vector<std::byte *> blocksOf(tile::BufferId buffer) const;

  /// They make runs a few percent quicker. Load the weights first: a virtual machine may have to
  /// get huge pages back from its host, and waiting for that doubles a start.
  void allowHugePages() const;

  /// Sets every bit, which makes every float a NaN.
  void poison(tile::BufferId buffer) const;
  void poisonTemporaries() const;

private:
  const tile::Program &program_;
  int64_t stride_;
  std::optional<Pages> pages_;
  std::byte *base_ = nullptr;
};

} // namespace quadrel::simulator
