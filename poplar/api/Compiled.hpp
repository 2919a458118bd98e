#pragma once

#include "poplar/mapped/Executable.hpp"

namespace quadrel::detail {

struct Compiled {
  mapped::Executable executable;
  /// The GPU that it is for, by its ordinal and its name; none for the simulator.
  std::optional<int> ordinal;
  std::string gpu;
  /// Whether the simulator makes every check of its rules.
  bool isChecked = false;
};

/// The environment's value, or an empty one.
std::string environment(const char *variable);
/// Writes a report to the file that QUADREL_REPORT names, if it names one.
void saveReport(const Report &report);
/// Throws a DoesNotFit that names the tile and its largest tensors.
void requireFit(const Report &report);

} // namespace quadrel::detail
