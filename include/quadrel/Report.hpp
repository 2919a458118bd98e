#pragma once

#include "quadrel/Target.hpp"

#include <map>
#include <memory>
#include <optional>

namespace quadrel {

namespace detail {
struct Profile;
}

/// One run's critical path. The parts add up to total().
struct Cycles {
  std::int64_t compute = 0;
  std::int64_t exchange = 0;
  std::int64_t sync = 0;
  std::int64_t link = 0;
  std::int64_t streaming = 0;
  std::int64_t host = 0;

  std::int64_t total() const { return compute + exchange + sync + link + streaming + host; }
};

/// What one fused op costs.
struct OpReport {
  std::string name;
  /// The model's nodes that it came from.
  std::vector<std::string> nodes;
  /// How its axes are split over tiles, for people to read.
  std::string plan;
  std::int64_t tiles = 0;
  std::int64_t flops = 0;
  Cycles cycles;
  /// Such as "matmul", "softmax" or "pointwise". Empty where the program does not say.
  std::string kind;
};

/// The sum over all the ops of one kind.
struct KindTotal {
  std::string kind;
  std::int64_t ops = 0;
  std::int64_t flops = 0;
  Cycles cycles;
};

/// A change of settings that was planned, and found better than the report's own.
struct Advice {
  /// The options to set, by their Python names, and the dimensions to resize.
  std::map<std::string, std::string> options;
  std::map<std::string, std::int64_t> dims;
  /// How many times better it is: in latency, or if `isForThroughput` in samples a second.
  double gain = 1;
  bool isForThroughput = false;
  /// What check() gives with the change.
  double latencySeconds = 0;
  double runsPerSecond = 0;
  /// What the change gives up, such as exact results, for people to read. It may be empty.
  std::string tradeoff;
};

struct NamedBytes {
  std::string name;
  std::int64_t bytes = 0;
};

/// Why a program does not fit: the fullest tile, at the op where it is fullest.
struct Failure {
  std::int64_t device = 0;
  std::int64_t tile = 0;
  std::string op;
  std::int64_t neededBytes = 0;
  std::vector<NamedBytes> largest;
  std::vector<std::string> advice;
};

/// Whether a program fits a target, and what it costs there.
struct QUADREL_API Report {
  Target target;
  std::int64_t devices = 1;
  /// Set after a run on a GPU. Its times are then measured, and it has no tiles, cycles or ops.
  std::string gpu;
  /// As resolved: options by their Python names, the named dimensions, and the inputs' shapes.
  std::map<std::string, std::string> options;
  std::map<std::string, std::int64_t> dims;
  std::map<std::string, std::vector<std::int64_t>> shapes;
  /// On tiles: "stages", "tensor_ways", "batch_shares", "micro_batches" and "replicas".
  std::map<std::string, std::int64_t> sharding;
  std::vector<std::string> assumptions;
  /// [device][tile], with everything counted.
  std::vector<std::vector<std::int64_t>> tilePeakBytes;
  /// What the fullest tile holds, by kind: weights, temporaries, code and so on.
  std::vector<NamedBytes> fullestTile;
  /// What is kept in Streaming Memory, and what one run moves to and from it.
  std::int64_t streamingBytes = 0;
  std::int64_t streamedBytes = 0;
  Cycles cycles;
  double latencySeconds = 0;
  double runsPerSecond = 0;
  /// For a training step: the samples in its batch.
  std::optional<std::int64_t> samples;
  /// Their cycles add up to `cycles`.
  std::vector<OpReport> ops;
  std::optional<Failure> failure;
  /// The program behind the figures, for toHtml() and toTrace().
  std::shared_ptr<const detail::Profile> profile;
  /// From check(), for a program that fits. The greatest gain is first.
  std::vector<Advice> advice;
  /// How many other settings check() planned in search of advice, and how many it left out.
  std::int64_t alternativesPlanned = 0;
  std::int64_t alternativesSkipped = 0;

  bool fits() const { return !failure; }
  /// The most that any tile holds.
  std::int64_t fullestTileBytes() const;
  /// The ops' totals by kind, the slowest first.
  std::vector<KindTotal> opKinds() const;
  /// The resource that the run spends most time on, named as in Cycles. Empty if it has no cycles.
  std::string boundBy() const;
  /// Unless it fits, throws a DoesNotFit that names the tile, the op and the largest tensors.
  void requireFit() const;
  std::string toJson() const;
  /// One screen of text.
  std::string summary() const;
  /// A page that needs no other file and no network.
  std::string toHtml() const;
  /// The run's timeline in the Trace Event format, which Perfetto opens.
  std::string toTrace() const;
};

} // namespace quadrel
