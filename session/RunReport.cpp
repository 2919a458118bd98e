#include "session/RunReport.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/Clock.hpp"
#include "report/Profile.hpp"
#include "session/Dimensions.hpp"
#include "session/Options.hpp"

#include <algorithm>

namespace quadrel::session {

void RunReport::append(Report segment) {
  if (segment.profile)
    profiles_.push_back(segment.profile);
  for (std::string &assumption : segment.assumptions)
    if (std::ranges::count(assumptions_, assumption) == 0)
      assume(std::move(assumption));
  if (segments_++ == 0) {
    total_ = std::move(segment);
    return;
  }
  Report &total = *total_;
  if (segment.fullestTileBytes() > total.fullestTileBytes())
    total.fullestTile = std::move(segment.fullestTile);
  for (size_t device = 0; device < segment.tilePeakBytes.size(); ++device)
    std::ranges::transform(total.tilePeakBytes[device], segment.tilePeakBytes[device],
                           total.tilePeakBytes[device].begin(), std::ranges::max);
  total.streamingBytes = std::max(total.streamingBytes, segment.streamingBytes);
  total.streamedBytes += segment.streamedBytes;
  tile::addCycles(total.cycles, segment.cycles);
  total.latencySeconds += segment.latencySeconds;
  total.runsPerSecond = 1 / total.latencySeconds;
  std::ranges::move(segment.ops, std::back_inserter(total.ops));
  if (total.fits())
    total.failure = std::move(segment.failure);
}

Report RunReport::finish(const Model &model, const SessionOptions &options,
                         const Sizes &sizes) const {
  Report report = total_.value_or(Report());
  report.assumptions = assumptions_;
  detail::Profile profile{.model = model};
  for (const auto &part : profiles_) {
    std::ranges::copy(part->segments, std::back_inserter(profile.segments));
    std::ranges::copy(part->kernels, std::back_inserter(profile.kernels));
  }
  report.profile = std::make_shared<const detail::Profile>(std::move(profile));
  report.options = describe(options);
  report.dims = Dimensions(model, sizes).named();
  report.shapes = sizes.shapes;
  if (segments_ > 1)
    report.assumptions.push_back(
        fmt::format("data decides a size, so the run is {} programs with a trip to the host "
                    "between them; loading each one is not counted",
                    segments_));
  return report;
}

} // namespace quadrel::session
