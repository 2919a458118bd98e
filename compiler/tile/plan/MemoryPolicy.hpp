#pragma once

namespace quadrel::compiler {

/// How freely a lowering spends memory for speed.
struct MemoryPolicy {
  /// The share of a tile's free memory that one op may take.
  double memoryShare = 1;
  /// A weight stays where it is read if its blocks are at most this many times an even share.
  double pinSlack = 1;
  /// Any other weight is spread in blocks of at least this share of a tile, or of all that one tile
  /// reads of it. Larger blocks fill the tiles less evenly, but take fewer messages and so less
  /// code.
  double leastWeightShare = 0;
};

/// From the quickest to the leanest.
constexpr MemoryPolicy memoryPolicies[] = {
    {0.85, 1.34}, {0.6, 1.03}, {0.45, 1.03}, {0.3, 1.03}, {0.15, 1.03}};

} // namespace quadrel::compiler
