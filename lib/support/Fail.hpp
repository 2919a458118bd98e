#pragma once

#include "quadrel/Error.hpp"

#include <fmt/core.h>

namespace quadrel {

/// Throws an `E` with a formatted message.
template <typename E = InputError, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`. An error keeps its kind, and its message gains what `where()` gives as a prefix.
template <typename Where, typename Work> auto inContext(const Where &where, const Work &work) {
  try {
    return work();
  } catch (const InputError &error) {
    throw InputError(fmt::format("{}: {}", where(), error.what()));
  } catch (const Unsupported &error) {
    throw Unsupported(fmt::format("{}: {}", where(), error.what()));
  }
}

} // namespace quadrel
