#pragma once

#include "compiler/tile/plan/MemoryPolicy.hpp"
#include "compiler/tile/plan/Reads.hpp"
#include "quadrel/Target.hpp"

#include <optional>

namespace quadrel::compiler {

/// How a tile's memory is shared out, in bytes. A chip that does not stream has no limits.
struct Budget {
  bool streams = false;
  /// Whether no weight may stay, whatever the room.
  bool streamsAll = false;
  /// For the weights that stay; for the other tensors; of that, for what one slice of a task reads
  /// and writes; and for what is on its way in or out.
  int64_t resident = 0;
  int64_t held = 0;
  int64_t slice = 0;
  int64_t inFlight = 0;
  /// For what the links and the host move while the tiles compute. Unless it is 0, some tiles drive
  /// those transfers, as on a chip that streams.
  int64_t overlapped = 0;
  /// What the plans of ops may not count on.
  int64_t setAside = 0;
  MemoryPolicy policy = memoryPolicies[0];
  /// Whether the plans of ops pay to spare exchange code: see planningTargetOf().
  bool savesCode = false;
  /// If set, they look ahead to the reads of an earlier attempt.
  std::shared_ptr<const Reads> reads;
  /// How many times it has been made leaner.
  int leanerSteps = 0;
  /// Set for a variation of a budget that fitted: how many leaner ones may still follow it.
  std::optional<int> triesLeft;
  /// For a step of training, the policy's share is of the whole tile and not of what is free, so
  /// that ops that are alike get the same plan.
  bool isTraining = false;
  /// The part of `resident` that its loop reads in every trip, and about what its temporaries take.
  int64_t looped = 0;
  int64_t working = 0;

  /// Each stage of such a step has its own. Slices follow this one.
  std::vector<Budget> stages;

  /// Whether it is still as its scheme gave it, or only spares code or does without overlap.
  bool isFirst() const { return leanerSteps == 0 && !triesLeft; }
  const Budget &ofChip(int64_t chip) const { return stages.empty() ? *this : stages[chip]; }

  /// Of a chip's fullest tile: its bytes of weights, by how many it is over, and its exchange code.
  struct Overflow {
    int64_t weightBytes = 0;
    int64_t excess = 0;
    int64_t exchangeCode = 0;
  };
  /// After an attempt that did not fit, and had that much code: the next to try, if there is one.
  std::optional<Budget> leaner(const std::vector<Overflow> &chips, int64_t codeBytes,
                               int64_t tileBytes) const;

  /// The ways to vary a budget that fitted, the likeliest to gain first.
  enum class Change : std::uint8_t {
    FreerPlans,
    OnlySlices,
    MoreRoom,
    MoreWeights,
    LessRoom,
    LargerSlices,
    MorePinning,
    MorePlanMemory,
    Count
  };
  /// None if the change does not apply. `spare` is what the fullest tile had left.
  std::optional<Budget> varied(Change change, int64_t spare) const;
  /// The same with overlap, or without if it has that. It is not made leaner.
  Budget withOtherOverlap(int64_t spare, int64_t tileBytes) const;

private:
  std::optional<Budget> leanerStage(int64_t weightBytes, int64_t excess, int64_t tileBytes) const;
};

/// The share of a tile that overlapping starts with.
constexpr double overlappedShare = 0.125;

inline int64_t shareOf(int64_t bytes, double share) {
  return static_cast<int64_t>(static_cast<double>(bytes) * share);
}

/// Each step has code on every tile, so a program that streams can have only so many. Throws a
/// DoesNotFit, which also bounds the time that lowering takes.
void expectRoomForSteps(int64_t steps, const Target &target);

/// The target as a planner that spares exchange code should see it. Each message takes code, so
/// it is given a price.
Target planningTargetOf(Target target);

} // namespace quadrel::compiler
