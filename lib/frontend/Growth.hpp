// A decoder's keys and values grow with each run, and would need a program for each length. Instead
// they lie at the start of buffers of a fixed capacity, and their length is a value at run time.
// With a capacity of 6, a length of 2 and one new token:
//
//   past     a b 0 0 0 0     size = length
//   mask     1 1 1 0 0 0     size = length + 1
//   present  a b c 0 0 0     size = length + 1, and written over the past
//
// Such an axis is open. Its extent in the module is the capacity, and past its size it holds zeros.
#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::frontend {

/// An axis of one of the model's inputs or outputs, whose size is the length plus `offset`.
struct OpenAxis {
  size_t port = 0;
  size_t axis = 0;
  int64_t offset = 0;

  auto operator<=>(const OpenAxis &) const = default;
};

/// Asks a front end for a segment that serves many lengths.
struct Growth {
  int64_t capacity = 0;
  std::vector<OpenAxis> inputs;

  auto operator<=>(const Growth &) const = default;
};

/// Thrown by a front end that cannot show from the graph that a capacity changes no result.
struct NeedsExactSizes {
  /// For people. It names the node.
  std::string reason;
};

/// Thrown by a front end if an open axis would outgrow the capacity in this run.
struct NeedsCapacity {
  int64_t capacity = 0;
};

} // namespace quadrel::frontend
