// Reads the values of options as people type them. Errors are InputErrors that name the option.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <vector>

namespace quadrel::session {

/// A choice in lower case, and in Quadrel's spelling if it is in another that is in common use.
std::string spelled(const std::string &value);

/// The value's place among the choices.
std::size_t choose(std::string_view option, const std::string &value,
                   const std::vector<std::string> &choices);

template <typename Number = int> std::optional<Number> wholeNumber(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || text.starts_with('-'))
    return std::nullopt;
  return number;
}

int positiveNumber(std::string_view option, const std::string &value);

} // namespace quadrel::session
