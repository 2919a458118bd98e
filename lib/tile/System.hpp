// The programs of all the chips that run one function.
#pragma once

#include "lib/support/Sharding.hpp"
#include "lib/tile/Program.hpp"

namespace quadrel::tile {

/// How a step of training is spread. Its replicas run the same programs together, and each has its
/// own number as one more input, the last.
struct Training {
  /// What one chip holds, in bytes.
  struct Memory {
    int64_t weights = 0;
    int64_t gradients = 0;
    int64_t optimiserState = 0;
    /// The most that is kept for the backward pass at once.
    int64_t activations = 0;
  };

  /// The types of the module's parameters. Those of the programs are a replica's.
  std::vector<TensorType> inputs;
  /// By parameter: 0 if each replica has all of it. Otherwise its elements fall into runs of this
  /// length, and replica r has the r-th equal part of each.
  Axes periods;
  /// How many micro-batches a replica takes, and how many more trips fill and drain its pipeline.
  int64_t microBatches = 1;
  int64_t idleTrips = 0;
  bool recomputes = false;
  /// By chip.
  std::vector<Memory> memory;
};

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
  std::optional<Training> training;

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
