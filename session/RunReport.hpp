#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

/// Adds up the reports of a run's segments, which use the device one after another.
class RunReport {
public:
  void append(Report segment);
  void assume(std::string assumption) { assumptions_.push_back(std::move(assumption)); }
  std::int64_t segments() const { return segments_; }
  /// The whole run's report. `sizes` holds the inputs' shapes.
  Report finish(const Model &model, const SessionOptions &options, const Sizes &sizes) const;

private:
  /// Most runs never ask for a report, and making an empty one takes microseconds.
  std::optional<Report> total_;
  std::vector<std::string> assumptions_;
  std::vector<std::shared_ptr<const detail::Profile>> profiles_;
  std::int64_t segments_ = 0;
};

} // namespace quadrel::session
