// The tile compiler keeps a resident parameter in a home, whose layout follows from its type. A
// variable that is mapped as such a layout is stored as one too, and library calls then use it
// where it lies. They work on copies of any other.
#pragma once

#include "lib/tile/Layout.hpp"
#include "poplar/mapped/Graph.hpp"

#include <functional>

namespace quadrel::mapped {

/// Block i is on tile `firstTile` + i, at one address on all of them.
struct Home {
  tile::Layout layout;
  Index firstTile = 0;

  bool operator==(const Home &) const = default;
};

/// By variable.
using Homes = std::map<Index, Home>;

/// For a parameter of a library call on these tiles.
Home homeOf(const TensorType &type, const Target &target, TileRange tiles);
/// For the vector of an all-reduce. It may have more than `size` elements.
Home ringHomeOf(int64_t size, Index members, TileRange tiles);

/// Elements that are adjacent both in a tensor and in a block of it.
struct Stretch {
  int64_t start = 0;
  int64_t count = 0;
  int64_t block = 0;
  /// In elements, from the start of the block.
  int64_t offset = 0;
};
/// Visits them in order while `visit` returns true, and returns whether it always did.
bool forEachStretch(const tile::Layout &layout, const std::function<bool(const Stretch &)> &visit);

void mapAs(Variable &variable, const Home &home);
/// Whether the view is all of one variable, in order.
bool isWholeVariable(const Graph &graph, const View &view);
/// Whether it is, and that is mapped as the home is.
bool liesAs(const Graph &graph, const View &view, const Home &home);
/// Gives the view's variable that home, if it lies so and has no other. Returns whether it has it.
bool claim(const Graph &graph, const View &view, const Home &home, Homes &homes);

} // namespace quadrel::mapped
