#include "compiler/tile/pipeline/Contest.hpp"

#include "quadrel/Error.hpp"

#include <array>
#include <utility>

namespace quadrel::compiler {
namespace {

/// A few seconds of the host's time, and a few hundredths.
constexpr double fullAllowance = 20000;
constexpr double briefAllowance = 350;
/// Lowering a step takes a time of its own, and as long again for so many tiles.
constexpr double tilesPerStep = 500;
/// How far an estimate may be out, once it has been scaled by what was measured of its kind.
constexpr double doubt = 1.35;
/// An attempt that is slower than its estimate by more than this says more of its budget than of
/// the other estimates.
constexpr double mostRatio = 1.2;
/// A scheme within this of the best may yet pass it.
constexpr double nearly = 1.1;
/// How much longer a lowering takes if it looks ahead.
constexpr int64_t lookAheadCost = 3;
/// If so many of the best fail, the estimates are not to be trusted for the rest of their kind.
constexpr int mostFailures = 3;

} // namespace

Contest::Contest(Attempts &attempts, const Target &target, bool forThroughput)
    : attempts_(attempts), target_(target), forThroughput_(forThroughput),
      allowance_(fullAllowance) {}

void Contest::hurry() { allowance_ = briefAllowance; }

double Contest::cycles() {
  const double best = best_.value().cycles(forThroughput_);
  // Only the first that fitted goes unmeasured, and then it is still the best.
  if (!entries_.empty() && !entries_.front().cycles)
    entries_.front().cycles = best;
  return best;
}

bool Contest::canAfford(int64_t steps) const {
  return static_cast<double>(spent_ + steps) *
             (1 + (static_cast<double>(target_.tiles) / tilesPerStep)) <=
         allowance_;
}

std::optional<Contest::Entry> Contest::judge(const Scheme &scheme, const Budget &budget,
                                             Attempt attempt) {
  std::optional<Entry> entry;
  if (attempt.fits()) {
    entry = {scheme, attempt.reads, target_.tileBytes - attempt.peakBytes, attempt.steps};
    entry->scheme.budget = budget;
    if (fits()) {
      // The best is timed while it is still at hand.
      cycles();
      entry->cycles = attempt.cycles(forThroughput_);
    }
  }
  if (!best_ || attempt.beats(*best_, forThroughput_)) {
    isRoomy_ = entry && !budget.streams && budget.isFirst() && attempt.forgoneCycles == 0;
    best_ = std::move(attempt);
  }
  return entry;
}

std::optional<Contest::Entry> Contest::fit(const Scheme &scheme, Budget budget) {
  try {
    for (int64_t lastPeak = std::numeric_limits<int64_t>::max(), firstSteps = 0;;) {
      Attempt attempt = attempts_.make(scheme, budget);
      const int64_t steps = attempt.steps;
      if (fits())
        spent_ += budget.reads ? lookAheadCost * steps : steps;
      firstSteps = firstSteps > 0 ? firstSteps : steps;
      // Leaner plans take more steps. Once those cost more room than they save, or more time than
      // the best takes in all, it is no use to go on.
      const bool isSpent =
          (std::exchange(lastPeak, attempt.peakBytes) < attempt.peakBytes &&
           steps > 2 * firstSteps && !budget.streams) ||
          (fits() && attempt.forgoneCycles > cycles() * (forThroughput_ ? target_.devices : 1));
      const std::optional<Budget> leaner =
          !attempt.fits() && scheme.fullness <= 1 && !isSpent
              ? budget.leaner(attempt.overflows, attempt.codeBytes, target_.tileBytes)
              : std::nullopt;
      // A large attempt that failed is not worth its memory while the next is made.
      if (leaner && !fits() && static_cast<double>(steps) > fullAllowance) {
        budget = *leaner;
        continue;
      }
      std::optional<Entry> entry = judge(scheme, budget, std::move(attempt));
      if (!leaner || (fits() && !canAfford(steps)))
        return entry;
      budget = *leaner;
    }
  } catch (const DoesNotFit &error) {
    refusal_ = error.what();
    return std::nullopt;
  }
}

void Contest::enter(const Scheme &scheme) {
  if (std::optional<Entry> entry = fit(scheme, scheme.budget))
    entries_.push_back(std::move(*entry));
}

void Contest::enterLikely(const std::vector<Scheme> &schemes) {
  // By whether they stream: the failures, and the least ratio of the clock's cycles to an estimate.
  std::array<int, 2> failures{};
  std::array<std::optional<double>, 2> ratios;
  // However large the program, so many more are tried if they promise far more than the best.
  int longShots = 2;
  // The other half is left for refine().
  allowance_ /= 2;
  for (const Scheme &scheme : schemes) {
    const size_t kind = scheme.budget.streams ? 1 : 0;
    if (failures[kind] == mostFailures)
      continue;
    if (fits()) {
      const double expected = scheme.cost * std::min(ratios[kind].value_or(1), mostRatio);
      const bool isLongShot = scheme.fullness <= 1 && expected * doubt < cycles();
      if (expected > cycles() * doubt ||
          !(canAfford(best_.value().steps) || (isLongShot && longShots-- > 0)))
        continue;
    }
    std::optional<Entry> entry = fit(scheme, scheme.budget);
    if (!entry) {
      failures[kind] += scheme.fullness <= 1 ? 1 : 0;
      continue;
    }
    if (schemes.size() > 1 && scheme.cost > 0) {
      entry->cycles = entry->cycles ? *entry->cycles : cycles();
      const double ratio = *entry->cycles / scheme.cost;
      ratios[kind] = std::min(ratios[kind].value_or(ratio), ratio);
    }
    entries_.push_back(std::move(*entry));
  }
  allowance_ *= 2;
}

void Contest::climb(Entry &entry) {
  // Returns whether it gained enough to go on.
  const auto tryBudget = [&](const Budget &budget) {
    if (!canAfford(budget.reads ? lookAheadCost * entry.steps : entry.steps))
      return false;
    const double before = entry.cycles ? *entry.cycles : cycles();
    entry.cycles = before;
    std::optional<Entry> next = fit(entry.scheme, budget);
    if (!next || next->cycles >= before)
      return false;
    entry = std::move(*next);
    constexpr double leastGain = 1.005;
    return entry.cycles < before / leastGain;
  };
  const auto vary = [&](Budget::Change change) {
    const std::optional<Budget> budget = entry.scheme.budget.varied(change, entry.spareBytes);
    return budget && tryBudget(*budget);
  };
  // A change that lost is worth another try only once the others have made a real difference.
  constexpr double realGain = 1.02;
  std::optional<double> start;
  do {
    start = entry.cycles;
    for (int change = 0; change < static_cast<int>(Budget::Change::Count); ++change)
      while (vary(static_cast<Budget::Change>(change))) {
      }
  } while (start && entry.cycles < *start / realGain);
  Budget budget = entry.scheme.budget;
  do
    budget.reads = entry.reads;
  while (tryBudget(budget));
}

// It comes last, so that it hides the transfers of good plans, and does not favour slower work
// behind which more can hide.
void Contest::tryOverlap() {
  allowance_ *= 1.25;
  std::ranges::stable_sort(entries_, {}, &Entry::cycles);
  for (const Entry &entry : entries_) {
    const Scheme &scheme = entry.scheme;
    const bool leads = &entry == &entries_.front() ||
                       (scheme.sharding.chips() > 1 &&
                        entry.cycles < entries_.front().cycles.value_or(0) * nearly * nearly);
    // One chip with nothing off it has all its inputs from the start.
    if (leads && scheme.graph != nullptr && canAfford(entry.steps))
      fit(scheme, scheme.budget.withOtherOverlap(entry.spareBytes, target_.tileBytes));
  }
}

void Contest::refine() {
  std::ranges::stable_sort(entries_, {}, &Entry::cycles);
  for (Entry &entry : entries_)
    // Slices and room can matter far more than the plans of ops do. So a scheme that streams is
    // judged by its estimate too.
    if (&entry == &entries_.front() || entry.cycles < cycles() * nearly ||
        (entry.scheme.budget.streams && entry.scheme.cost < cycles() * doubt))
      climb(entry);
  tryOverlap();
}

} // namespace quadrel::compiler
