#include "session/report/Reports.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/Clock.hpp"
#include "session/Dimensions.hpp"
#include "session/Options.hpp"
#include "session/Text.hpp"
#include "session/report/Profile.hpp"

#include <algorithm>

namespace quadrel {

int64_t Report::fullestTileBytes() const {
  int64_t most = 0;
  for (const std::vector<int64_t> &peaks : tilePeakBytes)
    for (const int64_t peak : peaks)
      most = std::max(most, peak);
  return most;
}

void Report::requireFit() const {
  if (fits())
    return;
  std::vector<std::string> largest;
  for (const NamedBytes &tensor : failure->largest)
    largest.push_back(fmt::format("{} ({})", tensor.name, session::bytesText(tensor.bytes)));
  std::string message = fmt::format(
      "the model does not fit {}: {} needs {} bytes and has {}, at op '{}'; its largest "
      "tensors are {}",
      target.name, session::failingTileOf(*this), session::countText(failure->neededBytes),
      session::countText(target.tileBytes), failure->op, session::join(largest));
  for (const std::string &advice : failure->advice)
    message += "; " + advice;
  throw DoesNotFit(message);
}

namespace session {

std::string failingTileOf(const Report &report) {
  return fmt::format("tile {}", report.failure->tile) +
         (report.devices > 1 ? fmt::format(" of chip {}", report.failure->device) : "");
}

void RunReport::append(Report segment) {
  if (segment.profile)
    profiles_.push_back(segment.profile);
  if (segments_++ == 0) {
    segment.assumptions.insert(segment.assumptions.begin(), total_.assumptions.begin(), total_.assumptions.end());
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

} // namespace session
} // namespace quadrel
