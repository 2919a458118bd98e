#include "lib/tile/Fit.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Text.hpp"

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
    largest.push_back(fmt::format("{} ({})", tensor.name, bytesText(tensor.bytes)));
  std::string message = fmt::format(
      "the model does not fit {}: {} needs {} bytes and has {}, at op '{}'; its largest "
      "tensors are {}",
      target.name, tile::failingTileOf(*this), countText(failure->neededBytes),
      countText(target.tileBytes), failure->op, join(largest));
  for (const std::string &advice : failure->advice)
    message += "; " + advice;
  throw DoesNotFit(message);
}

std::string tile::failingTileOf(const Report &report) {
  return fmt::format("tile {}", report.failure->tile) +
         (report.devices > 1 ? fmt::format(" of chip {}", report.failure->device) : "");
}

} // namespace quadrel
