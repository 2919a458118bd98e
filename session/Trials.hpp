// Plans a model again with other settings, so that check() advises only what it has tried.
#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"

#include <functional>
#include <limits>

namespace quadrel::session {

/// The first named dimension that leads an input's shape. Its name is empty if there is none.
struct Batch {
  std::string name;
  std::int64_t size = 0;
};

/// What check() was asked about: a run of a model, or a step of training.
struct Subject {
  /// Resolved.
  SessionOptions options;
  /// With a placeholder for each that was not given.
  Inputs inputs;
  /// Those of the inputs, where they are declared.
  std::vector<Port> ports;
  /// Takes resolved options, and gives a report with no advice.
  std::function<Report(const SessionOptions &, const Inputs &)> plan;

  /// None for a model with state, whose sizes are tied to the state's.
  Batch batch() const;
};

/// Settings that differ from a subject's.
struct Change {
  /// By their Python names.
  std::map<std::string, std::string> options;
  /// A new size for the batch.
  std::optional<std::int64_t> batch;
};

/// The processor time that the process has used. Unlike the time of day, it hardly depends on what
/// else the machine is doing.
double processorSeconds();

/// A series of plans that share a limit of processor time.
class Trials {
public:
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  /// `planSeconds` is how long one plan is expected to take.
  Trials(const Subject &subject, double limitSeconds, double planSeconds = 0);

  const Subject &subject() const { return subject_; }
  /// Empty if the change does not fit, is not valid for the subject, or runs out of time.
  std::optional<Report> fitting(const Change &change);
  /// As fitting(), but a report that does not fit is given too.
  std::optional<Report> plan(const Change &change);

  std::int64_t planned() const { return planned_; }
  /// Those that were not begun, or not finished, for lack of time.
  std::int64_t skipped() const { return skipped_; }

private:
  const Subject &subject_;
  double deadline_;
  double quickestSeconds_;
  std::int64_t planned_ = 0;
  std::int64_t skipped_ = 0;
};

/// The chips that would hold what a report's tiles hold, if that could be spread evenly.
std::int64_t chipsWorth(const Report &report);

} // namespace quadrel::session
