#pragma once

#include "lib/tile/Program.hpp"

#include <functional>

namespace quadrel::simulator {

/// `count` consecutive elements of a Lookup or an Update, and of its table. Offsets count elements
/// within the two remotes.
struct IndexedRun {
  int64_t element = 0;
  int64_t table = 0;
  int64_t count = 1;
};

/// Visits, in order, the elements whose index chooses a place that the table holds. The layouts are
/// those of the remotes, and `axis` is the step's.
void forEachIndexedRun(const tile::Layout &table, const tile::Layout &elements, int64_t axis,
                       const tile::Layout &indexLayout, const Array &indices,
                       const std::function<void(const IndexedRun &)> &visit);

} // namespace quadrel::simulator
