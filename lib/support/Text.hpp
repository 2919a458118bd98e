// Pieces of messages and summaries.
#pragma once

#include "lib/support/Types.hpp"

namespace quadrel {

/// "624 KiB", "1.5 GiB".
std::string bytesText(int64_t bytes);
/// "412 us", "1.27 ms".
std::string secondsText(double seconds);
/// "1,234,567".
std::string countText(int64_t count);

std::string join(const std::vector<std::string> &parts, std::string_view separator = ", ");

template <typename Map> std::vector<std::string> keysOf(const Map &map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto &entry : map)
    keys.emplace_back(entry.first);
  return keys;
}

} // namespace quadrel
