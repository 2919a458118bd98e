#pragma once

#include "lib/support/Types.hpp"

namespace quadrel {

/// Device `(share * stages + stage) * ways + way` has one way of one stage, for one share of the
/// batch.
struct Sharding {
  /// Runs of ops that follow one another.
  int64_t stages = 1;
  /// The devices that divide each op of a stage.
  int64_t ways = 1;
  /// Groups of devices that divide the batch, each with all the weights.
  int64_t shares = 1;
  /// The parts in which a share goes down its stages.
  int64_t microBatches = 1;
  /// Copies of all that, of which only the first is compiled. They take whole runs in turn, or in a
  /// step of training divide its batch.
  int64_t replicas = 1;

  int64_t chips() const { return stages * ways * shares; }
  auto operator<=>(const Sharding &) const = default;
};

} // namespace quadrel
