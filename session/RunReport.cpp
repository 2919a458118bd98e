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
  if (segments_++ == 0) {
    segment.assumptions.insert(segment.assumptions.begin(), total_.assumptions.begin(),
                               total_.assumptions.end());
    total_ = std::move(segment);
    return;
  }
  if (segment.fullestTileBytes() > total_.fullestTileBytes())
    total_.fullestTile = std::move(segment.fullestTile);
  for (size_t device = 0; device < segment.tilePeakBytes.size(); ++device)
    std::ranges::transform(total_.tilePeakBytes[device], segment.tilePeakBytes[device],
                           total_.tilePeakBytes[device].begin(), std::ranges::max);
  total_.streamingBytes = std::max(total_.streamingBytes, segment.streamingBytes);
  total_.streamedBytes += segment.streamedBytes;
  tile::addCycles(total_.cycles, segment.cycles);
  total_.latencySeconds += segment.latencySeconds;
  total_.runsPerSecond = 1 / total_.latencySeconds;
  std::ranges::move(segment.ops, std::back_inserter(total_.ops));
  for (std::string &assumption : segment.assumptions)
    if (std::ranges::find(total_.assumptions, assumption) == total_.assumptions.end())
      assume(std::move(assumption));
  if (total_.fits())
    total_.failure = std::move(segment.failure);
}

Report RunReport::finish(const Model &model, const SessionOptions &options,
                         const Sizes &sizes) const {
  Report report = total_;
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
