#include "compiler/tile/system/Budget.hpp"

#include "lib/support/Fail.hpp"

namespace quadrel::compiler {
namespace {

constexpr int mostStreamingTries = 7;
/// Whatever saves other memory only adds code, so with more than this share of a tile in code
/// there is no hope.
constexpr double mostCodeShare = 0.75;

} // namespace

// Fewer resident weights come first, because smaller slices take more code.
std::optional<Budget> Budget::leaner(const std::vector<Overflow> &chips, int64_t codeBytes,
                                     int64_t tileBytes) const {
  const auto [weightBytes, excess, exchangeCode] = std::ranges::max(chips, {}, &Overflow::excess);
  Budget next = *this;
  if (overlapped > excess && isFirst()) {
    next.overlapped = 0;
    return next;
  }
  if (stages.empty() && !savesCode && exchangeCode > excess &&
      exchangeCode * (isFirst() ? 2 : 8) > tileBytes) {
    next.savesCode = true;
    next.policy.leastWeightShare = 1.0 / 16;
    return next;
  }
  // Leaner plans of ops save about a tile at the very most.
  if (codeBytes > shareOf(tileBytes, mostCodeShare) ||
      (!streams && excess - exchangeCode > tileBytes + (tileBytes / 4)))
    return std::nullopt;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const Overflow &chip = chips[stage];
    const std::optional<Budget> own =
        chip.excess > 0 ? stages[stage].leanerStage(chip.weightBytes, chip.excess, tileBytes)
                        : stages[stage];
    if (!own)
      return std::nullopt;
    next.stages[stage] = *own;
    next.slice = std::min(next.slice, own->slice);
  }
  if (!stages.empty())
    return next;
  const int most = streams ? mostStreamingTries : int{std::size(memoryPolicies)};
  const int left = triesLeft.value_or(most - 1 - leanerSteps);
  if (left == 0)
    return std::nullopt;
  ++next.leanerSteps;
  if (triesLeft)
    next.triesLeft = left - 1;
  if (!streams) {
    next.policy = memoryPolicies[next.leanerSteps];
    next.policy.leastWeightShare = policy.leastWeightShare;
    return next;
  }
  const int64_t cut = excess + (excess / 4) + (slice / 8);
  next.resident = std::max<int64_t>(std::min(resident, weightBytes) - cut, 0);
  next.setAside += resident - next.resident;
  if (cut > std::min(resident, weightBytes)) {
    // A near miss calls for a small step, at first and at last.
    const double scale = excess * 16 < tileBytes && (isFirst() || left == 1) ? 0.85 : 0.7;
    for (int64_t *bytes : {&next.held, &next.slice, &next.inFlight})
      *bytes = shareOf(*bytes, scale);
    next.policy.memoryShare *= scale;
  }
  return next;
}

std::optional<Budget> Budget::varied(Change change, int64_t spare) const {
  Budget next = *this;
  // If it does not fit, it may give up some weights, once.
  next.triesLeft = streams && change <= Change::MoreRoom ? 1 : 0;
  const MemoryPolicy &freest = memoryPolicies[0];
  const auto scaleRoom = [&](double scale) {
    const int64_t more = shareOf(held + inFlight, scale - 1);
    next.resident = std::max<int64_t>(resident - more + std::min(spare / 2, std::abs(more)), 0);
    for (int64_t *bytes : {&next.held, &next.slice, &next.inFlight})
      *bytes = shareOf(*bytes, scale);
    return streams && more < resident + spare;
  };
  bool applies = false;
  switch (change) {
  case Change::FreerPlans:
    applies = streams && policy.memoryShare < freest.memoryShare;
    next.policy.memoryShare = freest.memoryShare;
    next.policy.pinSlack = std::max(policy.pinSlack, freest.pinSlack);
    break;
  case Change::OnlySlices:
    // Little is kept but a slice, and the plans of ops have what that saves.
    applies = streams && slice * 3 < held * 2;
    next.slice = next.held = shareOf(held, 0.7);
    next.inFlight = shareOf(inFlight, 0.7);
    next.policy.memoryShare = std::max(policy.memoryShare, freest.memoryShare);
    break;
  case Change::MoreRoom:
    applies = scaleRoom(1.6);
    break;
  case Change::MoreWeights:
    next.resident += shareOf(spare, 0.8);
    next.setAside -= std::min(next.resident - resident, setAside);
    applies = streams && !streamsAll && (next.resident - resident) * 64 > resident;
    break;
  case Change::LessRoom:
    applies = scaleRoom(0.7);
    break;
  case Change::LargerSlices:
    applies = streams && slice < held;
    next.slice = std::min(held, shareOf(slice, 1.45));
    break;
  case Change::MorePinning:
    applies = policy.pinSlack < 4;
    next.policy.pinSlack =
        policy.pinSlack < freest.pinSlack ? freest.pinSlack : 2 * policy.pinSlack;
    break;
  default:
    applies = policy.memoryShare < 1;
    next.policy.memoryShare = std::min(1.0, policy.memoryShare * 1.2);
  }
  if (streamsAll)
    next.resident = 0;
  return applies ? std::optional(next) : std::nullopt;
}

Budget Budget::withOtherOverlap(int64_t spare, int64_t tileBytes) const {
  Budget next = *this;
  next.triesLeft = 0;
  // What the fullest tile has to spare is likely to be free at other times too.
  next.overlapped = overlapped > 0 ? 0 : std::max(spare, shareOf(tileBytes, overlappedShare / 2));
  return next;
}

void expectRoomForSteps(int64_t steps, const Target &target) {
  if (steps * target.stepCodeBytes > target.tileBytes - target.stackBytes)
    fail<DoesNotFit>("streaming would take over {} steps, whose code alone overfills a tile",
                     steps);
}

Target planningTargetOf(Target target) {
  constexpr int64_t cyclesForEachByte = 16;
  target.messageCycles += cyclesForEachByte * target.messageCodeBytes;
  return target;
}

} // namespace quadrel::compiler
