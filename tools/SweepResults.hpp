// The results of --sweep, and their forms.
#pragma once

#include "quadrel/Report.hpp"

namespace quadrel::cli {

/// One --sweep: a dimension, an option or a target's field, and its values as they were typed.
struct SweepAxis {
  std::string key;
  std::vector<std::string> values;
};

class SweepResults {
public:
  explicit SweepResults(std::vector<SweepAxis> axes) : axes_(std::move(axes)) {}

  /// Points come in row-major order: the last axis varies fastest. `values` has one for each axis.
  void add(const std::vector<std::string> &values, const Report &report);

  /// A row for each point, and for several axes a grid of the latencies.
  std::string text() const;
  std::string csv() const;
  /// A list of reports, each with its values in `sweep`.
  std::string json() const { return "[" + reports_ + "]\n"; }
  std::string page(const std::string &modelName) const;

private:
  struct Point {
    std::vector<std::string> values;
    bool fits = false;
    std::int64_t fullestTileBytes = 0;
    std::int64_t tileBytes = 0;
    std::int64_t cycles = 0;
    double latencySeconds = 0;
    double runsPerSecond = 0;
    std::string boundBy;
  };

  /// The last axis goes across, and the others go down.
  std::string latencyGrid() const;

  std::vector<SweepAxis> axes_;
  std::vector<Point> points_;
  std::string reports_;
};

} // namespace quadrel::cli
