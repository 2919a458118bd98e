#include "lib/support/Text.hpp"

#include <array>
#include <fmt/core.h>

namespace quadrel {

std::string bytesText(int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit)
    value /= 1024;
  return fmt::format("{:.4g} {}", value, units[unit]);
}

std::string secondsText(double seconds) {
  if (seconds < 1e-3)
    return fmt::format("{:.4g} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.4g} ms", seconds * 1e3) : fmt::format("{:.4g} s", seconds);
}

std::string countText(int64_t count) {
  std::string text = std::to_string(count);
  for (int64_t at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3)
    text.insert(at, ",");
  return text;
}

std::string join(const std::vector<std::string> &parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i)
    text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

} // namespace quadrel
