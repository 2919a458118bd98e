#pragma once

#include "lib/mapped/Executable.hpp"

namespace quadrel::mapped {

/// Counts how often runs take each step, whose price the compiler has put in the executable's
/// report. `check` and the engine both use it. A library call's price comes from a tile::Clock.
class Clock {
public:
  explicit Clock(const Executable &executable)
      : executable_(&executable), times_(executable.report.ops.size()) {}

  /// For control, that is one decision and none of the body.
  void charge(const Step &step, int64_t times = 1);
  /// Adds a block as a run with no data would take it, and notes what that assumed.
  void chargeAssumed(Index block, int64_t times = 1);
  void add(const Clock &other);

  int64_t total() const { return total_; }
  /// How often each op was charged.
  const Axes &times() const { return times_; }
  /// The executable's report, with the ops that were charged.
  Report report() const;

private:
  const Executable *executable_;
  Axes times_;
  int64_t total_ = 0;
  std::vector<std::string> assumptions_;
};

/// Walks each program once, with no data.
Report measure(const Executable &executable);

} // namespace quadrel::mapped
