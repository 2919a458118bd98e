#include "onnx-import/growth/Affine.hpp"

#include <algorithm>

namespace quadrel::importer {

bool Guard::isAtMost(Affine a, Affine b) {
  if (a.slope == b.slope)
    return a.offset <= b.offset;
  // Models spell "no bound" as the greatest integer. Nothing that varies comes near this.
  constexpr int64_t huge = int64_t{1} << 61;
  for (Affine *side : {&a, &b})
    side->offset = std::clamp(side->offset, -huge, huge);
  const bool holds = a.at(present) <= b.at(present);
  const Affine margin = holds ? b - a : a - b - 1;
  if (margin.slope < 0)
    most = std::min(most, margin.offset / -margin.slope);
  else if (margin.offset < 0)
    least = std::max(least, ceilDiv(-margin.offset, margin.slope));
  return holds;
}

void Guard::narrow(const Guard &other) {
  least = std::max(least, other.least);
  most = std::min(most, other.most);
}

} // namespace quadrel::importer
