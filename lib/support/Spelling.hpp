#pragma once

#include <string>

namespace quadrel {

/// Changes ASCII letters alone, whatever the locale.
inline std::string lowerCase(std::string text) {
  for (char &letter : text)
    if (letter >= 'A' && letter <= 'Z')
      letter += 'a' - 'A';
  return text;
}

} // namespace quadrel
