#pragma once

#include "lib/tile/Mesh.hpp"
#include "lib/tile/Program.hpp"

namespace quadrel::tile {

/// What one exchange asks of a chip's tiles and links, and so what it costs. Transfers that share a
/// sender or a receiver queue; a tile sends and receives at once.
class ExchangeLoad {
public:
  explicit ExchangeLoad(const Target &target) : target_(target), links_(Mesh::of(target)) {}

  void add(const Transfer &transfer, const Buffer &source);
  void add(const ListedExchange &exchange);

  /// Tiles that only fill their own memory need not synchronise.
  Cycles cycles() const;
  /// What all the tiles receive.
  int64_t bytes() const { return bytes_; }

private:
  const Target &target_;
  /// Cycles, by tile, as far as the last tile that has any.
  Axes sending_{0};
  Axes receiving_{0};
  Axes shuffling_{0};
  std::optional<MeshTraffic> links_;
  int64_t bytes_ = 0;
  bool synchronises_ = false;
};

} // namespace quadrel::tile
