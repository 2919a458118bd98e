#pragma once

#include "lib/tile/HostVectors.hpp"
#include "simulator/FlatTransfers.hpp"
#include "simulator/TileMemory.hpp"

namespace quadrel::simulator {

/// All that one superstep's fills and exchange write to one buffer.
///
/// A tile's memory has long left the host's caches when its turn comes, and a block that is written
/// there must first be fetched. So a thread keeps the blocks of a transient buffer in a small ring
/// of its own, which stays in its cache. Every tile still gets its own copy of every byte.
class Delivery {
public:
  Delivery(const tile::Program &program, const TileMemory &memory, tile::BufferId buffer);

  tile::BufferId buffer() const { return id_; }
  int64_t tiles() const { return tiles_; }
  int64_t blockBytes() const { return blockBytes_; }
  /// Null unless exactly one copy fills the buffer.
  const tile::Transfer *onlyTransfer() const {
    return sources_.size() == 1 ? sources_.front().transfer : nullptr;
  }

  void add(const tile::Fill &fill);
  void add(const tile::Copy &copy, FlatTransfers &flats);
  /// After the last add(). `distances` are as in a TileOrder. Returns the bytes of a thread's ring,
  /// which is 0 if the blocks stay in the tiles' memories.
  int64_t prepare(std::span<const std::int32_t> distances);

  /// One thread's progress along consecutive places of the order.
  class Receiver {
  public:
    Receiver(const Delivery &delivery, std::span<const std::int32_t> order, int64_t firstPlace,
             std::byte *ring)
        : delivery_(delivery), order_(order), firstPlace_(firstPlace), ring_(ring) {}

    /// Fills the block of the tile at the next place, and returns the bytes that it received.
    int64_t receiveNext();
    /// Where that block is.
    std::byte *block() const { return block_; }

  private:
    const Delivery &delivery_;
    std::span<const std::int32_t> order_;
    int64_t firstPlace_;
    std::byte *ring_;
    int64_t slot_ = 0;
    std::byte *block_ = nullptr;
    /// By place, from the first.
    Axes received_;
  };

private:
  struct Source {
    const tile::Transfer *transfer;
    /// The form of it that is pulled from `blocks`.
    const tile::Transfer *pulled;
    std::vector<std::byte *> blocks;
  };

  int64_t pull(int64_t tile, std::byte *block) const;

  const tile::Program &program_;
  const TileMemory &memory_;
  tile::BufferId id_;
  int64_t tiles_;
  int64_t blockBytes_;
  Blocks blocks_;
  std::optional<uint64_t> fillWord_;
  std::vector<Source> sources_;
  /// Indices into `sources_`, if there are several.
  std::vector<std::vector<size_t>> sourcesOfTile_;
  std::span<const std::int32_t> distances_;
  /// Of a ring.
  int64_t slots_ = 0;
  int64_t slotBytes_ = 0;
};

/// Starts to bring the first part of a block into the host's cache.
inline void prefetch(const std::byte *block, int64_t bytes) {
  constexpr int64_t mostBytes = 32768;
  for (int64_t at = 0; at < std::min(bytes, mostBytes); at += tile::cacheLine)
    __builtin_prefetch(block + at, 0, 2);
}

} // namespace quadrel::simulator
