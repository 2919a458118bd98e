#pragma once

#include "lib/frontend/Segment.hpp"
#include "session/Options.hpp"
#include "session/state/Plan.hpp"

namespace quadrel::session {

enum class StateMode : std::uint8_t {
  /// State is inputs and outputs like any others.
  None,
  /// What keeps its shape stays on the device.
  Exact,
  /// So does what grows, at the capacity of its padded input.
  Padded,
};

struct KeptState {
  /// For the report.
  std::vector<std::string> assumptions;
};

/// Rewrites a segment's function so that each state that can stay on the device has one type on
/// both sides. What grows from nothing has room for just what this run makes.
KeptState keepState(frontend::Segment &segment, const StatePlan &plan, StateMode mode);

} // namespace quadrel::session
