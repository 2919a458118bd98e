#pragma once

#include "lib/tile/Clock.hpp"

namespace quadrel::tile {

/// A run's place in a program. It follows branches and loops, charges each step to its clock, and
/// has a device do the rest.
class Cursor {
public:
  class Device {
  public:
    /// Does any step but a Branch or a Loop.
    virtual void take(const Step &step) = 0;
    virtual Scalar readPredicate(BufferId buffer, DType type) = 0;
    /// The step is over, and so are its own steps.
    virtual void release(const Step &step) = 0;

  protected:
    ~Device() = default;
  };

  /// Both outlive it.
  Cursor(const Program &program, Device &device)
      : clock(program), program_(program), device_(device) {}

  /// Starts a run, of one of the program's entries if it has those.
  void begin(size_t entry = 0);
  /// Goes on until it has taken a meeting or a step with a request, and returns that. Null at the
  /// end.
  const Step *advance();
  /// The number and the trip of each loop that it is in, from the outermost.
  Axes trips() const;
  /// The index of the latest step, if that is one of the program's outermost.
  std::optional<int64_t> outermostStep() const;

  Clock clock;

private:
  /// A list of steps that the run is in.
  struct Level {
    std::span<const Step> steps;
    /// The Branch or the Loop that has them. Null for the program's own.
    const Step *control = nullptr;
    size_t next = 0;
    int64_t trip = 0;
  };

  bool decide(const Step &step, BufferId predicate, const Condition &condition);
  bool takesTrip(const Step &step, int64_t trip);
  /// At the end of the innermost level: begins its next trip, or leaves it.
  void endLevel();

  const Program &program_;
  Device &device_;
  std::vector<Level> levels_;
  const Step *paused_ = nullptr;
};

} // namespace quadrel::tile
