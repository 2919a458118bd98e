// Ops are planned in order, so a plan cannot see what its result's layout will cost its readers.
// A lowering notes how each result was read, and the next lowering of the same program counts that.
// Every op then has its neighbours on both sides in view.
#pragma once

#include "compiler/kernel/Box.hpp"
#include "compiler/kernel/Kernel.hpp"
#include "lib/tile/Layout.hpp"

#include <map>
#include <set>

namespace quadrel::compiler {

/// A reader's view of a tensor, and the layout in which it wanted that.
struct Read {
  View view;
  tile::Layout layout;
  int64_t elementBytes = 1;

  auto operator<=>(const Read &) const = default;
};

/// By a tensor, and the box of it that one buffer held.
using Reads = std::map<std::pair<TensorId, Box>, std::set<Read>>;

} // namespace quadrel::compiler
