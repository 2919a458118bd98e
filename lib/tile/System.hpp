// The programs of all the chips that run one function.
#pragma once

#include "lib/support/Sharding.hpp"
#include "lib/tile/Program.hpp"

namespace quadrel::tile {

struct System {
  /// Its `devices` are those on offer, of which some may stay idle.
  Target target;
  Sharding sharding;
  std::vector<Program> chips;
  /// The report's ops, and for each chip, which of them each of its own is a part of.
  std::vector<OpReport> ops;
  std::vector<Axes> opsOfChips;
  std::vector<std::string> assumptions;
  /// What was tried in vain, for the report if it does not fit.
  std::vector<std::string> advice;

  /// One chip, with nothing off it.
  static System of(Program program);
};

/// The most that a program keeps in Streaming Memory at once.
int64_t streamingBytesOf(const Program &program);
/// The same for the fullest machine.
int64_t machineStreamingBytesOf(const System &system);

/// For each remote, the first and the last of the program's outermost steps that reach it.
std::vector<std::pair<int64_t, int64_t>> remoteUsesOf(const Program &program);

} // namespace quadrel::tile
