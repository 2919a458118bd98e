#pragma once

#include <string>
#include <string_view>

namespace quadrel::pages {

/// A page with its data in place. No string in the JSON can end the element that holds it.
inline std::string fill(std::string_view page, std::string_view json) {
  constexpr std::string_view slot = "{{data}}";
  const size_t at = page.find(slot);
  std::string text(page.substr(0, at));
  for (const char c : json) {
    if (c == '<')
      text += "\\u003c";
    else
      text += c;
  }
  return text.append(page.substr(at + slot.size()));
}

} // namespace quadrel::pages
