#pragma once

#include "lib/frontend/Segment.hpp"
#include "session/state/Plan.hpp"

namespace quadrel::session {

/// Where a segment's module reads and writes the state.
struct KeptState {
  struct Link {
    /// The parameters whose buffers hold its value before the run and after it. They are one if the
    /// value keeps its type. Each is missing where the segment has no such value, or an empty one.
    std::optional<int64_t> before;
    std::optional<int64_t> after;
    /// Whether a run that ends in a fault leaves `after` as it was.
    bool survivesFault = false;
  };

  /// As the plan's.
  std::vector<Link> links;
  /// By each of the module's outputs that goes to a buffer, the type that the front end gave it.
  std::map<int64_t, TensorType> declared;
};

/// Makes the state's inputs and outputs resident and mutable parameters of the segment's module.
///
/// A buffer need not have its value's type. What grows from nothing is padded to its capacity, and
/// under a lower precision, keys and values are stored in the type in which products read them.
KeptState keepState(frontend::Segment &segment, const StatePlan &plan,
                    const SessionOptions &options);

} // namespace quadrel::session
