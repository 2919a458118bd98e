#include "lib/tile/ComputeSet.hpp"

#include <fmt/core.h>

namespace quadrel::tile {

std::string describeVertex(int64_t vertex, std::string_view type, std::string_view computeSet) {
  return fmt::format("vertex {} ({}) of compute set '{}'", vertex, type, computeSet);
}

std::string nameOf(const Field &field, int64_t entry) {
  return entry < 0 ? field.name : fmt::format("{}[{}]", field.name, entry);
}

} // namespace quadrel::tile
