#pragma once

#include "lib/frontend/Segment.hpp"
#include "quadrel/Model.hpp"

namespace quadrel::session {

/// A run as it is taken to go when there is no data.
struct AssumedRun {
  /// With their state in buffers. Each size that data decides is the worst case.
  std::vector<frontend::Segment> segments;
  /// For the report.
  std::vector<std::string> assumptions;
};

/// For resolved options, and inputs that may be placeholders. It stops after `mostSegments`.
AssumedRun assumeRun(const Model &model, const SessionOptions &options, const Inputs &inputs,
                     size_t mostSegments = SIZE_MAX);

} // namespace quadrel::session
