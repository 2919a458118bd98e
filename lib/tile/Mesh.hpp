// Tiles fill a mesh row by row. A message goes along its sender's row, the trunk, and then along
// its receiver's column, a branch. One that has several receivers crosses each link once. From tile
// 1 to tiles 7 and 11:
//
//   0   1 > 2 > 3
//               v
//   4   5   6   7        four links carry it, and the longest way has four hops
//               v
//   8   9  10  11
//
// If the receivers lie in fewer rows than columns, the trunk is the sender's column instead, and
// the branches are rows. Messages that cross one link in one direction share it.
#pragma once

#include "lib/tile/Transfer.hpp"
#include "quadrel/Target.hpp"

#include <array>
#include <optional>
#include <span>

namespace quadrel::tile {

struct Mesh {
  int64_t columns = 1;
  int64_t rows = 1;
  const Target *target = nullptr;

  /// None if the target has no mesh. It refers to the target.
  static std::optional<Mesh> of(const Target &target);

  int64_t latencyCycles(int64_t hops) const;
  /// The most hops between any two of the first `tiles` tiles.
  int64_t longestWay(int64_t tiles) const;

  /// About what the fullest link of any row carries, and that of any column.
  struct Loads {
    double alongRows = 0;
    double alongColumns = 0;
  };
  /// For plans, in closed form: adds the loads of giving each of the first `tiles` tiles a block of
  /// `bytes`, from data that starts evenly spread over them. Blocks differ only along `axes`, of
  /// which the parts and the block strides are read.
  void addDelivery(Loads &loads, double bytes, std::span<const Split> axes, int64_t tiles) const;
  double cycles(const Loads &loads) const;
};

/// Adds up what the links carry in one exchange.
class MeshTraffic {
public:
  static constexpr int64_t mostCountedMessages = int64_t{1} << 20;

  explicit MeshTraffic(const Mesh &mesh) : mesh_(mesh) {}

  /// The same bytes, from one tile to each of some others.
  void add(int64_t from, std::span<const int64_t> to, int64_t bytes);
  /// Its messages all take the trunks that suit the replicas of block 0. Block i of the source is
  /// on tile sourceTiles[i], or on tile i if that is empty. A transfer of more than `mostMessages`
  /// is counted only on the links of every second row and column, or every fourth and so on, which
  /// keeps the work within about that many.
  void add(const Transfer &transfer, std::span<const std::int32_t> sourceTiles,
           int64_t mostMessages = mostCountedMessages);

  /// The bytes that go right, left, down and up. A link has the number of the tile to its left, or
  /// above it.
  std::array<Axes, 4> linkBytes() const;
  int64_t longestWay() const { return longestWay_; }
  /// The exchange's cycles, given how long the busiest tile sends or receives.
  int64_t cycles(int64_t tileCycles) const;

private:
  /// The links of a row or a column, onwards and back, as the differences between their bytes.
  using Line = std::vector<std::array<int64_t, 2>>;
  /// Which lines of the mesh are trunks: an index of `lines_`.
  enum Trunks : std::uint8_t { Rows, Columns };
  /// The receivers of a message that lie in one line across its trunk, from `first` to `last`.
  struct Branch {
    int64_t line = 0;
    int64_t first = 0;
    int64_t last = 0;
  };

  /// The trunk through a tile, and the tile's place on it.
  std::pair<int64_t, int64_t> locate(Trunks trunks, int64_t tile) const;
  Trunks trunksFor(std::span<const int64_t> receivers);
  /// In order. The receivers are the tiles `base` + offset.
  const std::vector<Branch> &branchesOf(Trunks trunks, int64_t base,
                                        std::span<const int64_t> offsets);
  /// Adds a message that enters a line at `from`, and spreads as far as the branch's ends.
  void spread(Trunks kind, const Branch &reach, int64_t from, int64_t bytes);
  void alongTrunk(Trunks trunks, int64_t from, int64_t first, int64_t last, int64_t bytes);
  void alongBranch(Trunks trunks, int64_t from, const Branch &branch, int64_t bytes);

  Mesh mesh_;
  /// The rows and the columns. Each is empty until a message passes.
  std::array<std::vector<Line>, 2> lines_;
  int64_t longestWay_ = 0;
  /// Scratch for branchesOf(): its result, and for each line 1 + its place in that, or 0.
  std::vector<Branch> branches_;
  Axes places_;
};

} // namespace quadrel::tile
