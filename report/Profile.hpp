// What the page and the trace show beyond a Report: each step, and what each tile holds. A report
// keeps only its programs, and the rest is worked out when someone asks.
#pragma once

#include "lib/cuda/KernelTime.hpp"
#include "lib/tile/Timeline.hpp"
#include "quadrel/Model.hpp"

#include <span>

namespace quadrel::detail {

struct Profile {
  struct Segment {
    std::shared_ptr<const tile::System> system;
    /// Of a run. Missing for a system that was only measured.
    std::optional<tile::SystemPrices> prices;
  };

  /// In the order in which they ran. Their ops, one after another, are the report's.
  std::vector<Segment> segments;
  /// On a GPU, in place of those: each segment's kernels, which are timed when first asked for.
  std::vector<std::function<std::vector<cuda::KernelTime>()>> kernels;
  std::optional<Model> model;
};

} // namespace quadrel::detail

namespace quadrel::report {

/// Gives the report of a system the program behind it, and each of its ops a kind.
Report withProfile(Report report, detail::Profile::Segment segment);

/// A step as written. One in a loop stands for all its trips, and one that did not run costs
/// nothing.
struct StepProfile {
  /// In Report::ops.
  int64_t op = 0;
  int64_t times = 0;
  int64_t start = 0;
  Cycles cycles;
  /// The cycles of such steps, over all chips, add up to the report's.
  bool isCritical = true;
  int64_t exchangedBytes = 0;
  /// The mean tile's work and received bytes, as shares of the busiest tile's.
  double computeBalance = 0;
  double exchangeBalance = 0;
  /// The codelets that it calls, with the compute cycles of each.
  std::vector<std::pair<std::string, int64_t>> codelets;
  /// The most that one tile could do in a cycle, on the units and the types that it uses.
  int64_t peakFlops = 0;
  /// For a step that reaches beyond the chip: what it does, for people, and what it moves.
  std::string transfer;
  int64_t transferBytes = 0;
};

/// A tensor's place on the chip, from one step to another.
struct LiveTensor {
  /// So many tiles from the first on.
  struct Stretch {
    int64_t first = 0;
    int64_t count = 0;
  };

  std::string_view name;
  /// On each of its tiles. Those of a weight are listed, and those of a temporary are a stretch.
  int64_t bytes = 0;
  std::variant<std::span<const std::int32_t>, Stretch> tiles;
  int64_t firstStep = 0;
  int64_t lastStep = 0;
};

struct MemoryKind {
  std::string name;
  Axes tileBytes;
};

struct ChipProfile {
  std::vector<StepProfile> steps;
  std::vector<tile::Timeline::Flight> flights;
  std::vector<LiveTensor> tensors;
  /// What makes up each tile's peak.
  std::vector<MemoryKind> kinds;
  int64_t streamingBytes = 0;
};

struct SystemProfile {
  /// Those that differ. Chip i is device i; any further devices are replicas of these, or idle.
  std::vector<ChipProfile> chips;
  /// For each device, its entry in `chips`, or -1 if it is idle.
  Axes chipOfDevice;
};

/// With no program to go by, each op is one step of the first chip.
SystemProfile systemOf(const Report &report);

/// The order in which a step goes through its phases.
inline constexpr std::array<std::pair<const char *, int64_t Cycles::*>, 6> phases{
    {{"sync", &Cycles::sync},
     {"host", &Cycles::host},
     {"streaming", &Cycles::streaming},
     {"link", &Cycles::link},
     {"exchange", &Cycles::exchange},
     {"compute", &Cycles::compute}}};

const detail::Profile &profileOf(const Report &report);
/// The model's, for a title.
std::string nameOf(const detail::Profile &profile);

/// The modules that hold an op, from the outermost.
std::vector<std::string> scopeOf(const detail::Profile &profile, const OpReport &op);

} // namespace quadrel::report
