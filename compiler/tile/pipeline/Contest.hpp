// Chooses among schemes by lowering them, and asking the clock. Estimates only say which are worth
// that. Once one fits, further attempts come out of a fixed allowance of steps, so a small program
// has many and a large one few.
#pragma once

#include "compiler/tile/pipeline/Attempts.hpp"

namespace quadrel::compiler {

class Contest {
public:
  Contest(Attempts &attempts, const Target &target, bool forThroughput);

  /// Tries ever leaner budgets, until the scheme fits or is hopeless.
  void enter(const Scheme &scheme);
  /// Enters those that may win. They are in the order of their estimates.
  void enterLikely(const std::vector<Scheme> &schemes);
  /// Varies the budgets of the leading schemes, and keeps each change that gains. Their graphs must
  /// still exist.
  void refine();

  /// The quickest attempt that fits, or else the one that came nearest.
  std::optional<Attempt> &best() { return best_; }
  bool fits() const { return best_ && best_->fits(); }
  /// Whether it fits, and more memory would make little difference.
  bool isRoomy() const { return isRoomy_; }
  /// Lowers the allowance to what a user would not notice, for a program that has no hard choices.
  void hurry();
  /// Why the last scheme that could not be lowered at all could not.
  const std::optional<std::string> &refusal() const { return refusal_; }

private:
  /// What is kept of an attempt that fitted.
  struct Entry {
    /// With the budget that it was made under.
    Scheme scheme;
    std::shared_ptr<const Reads> reads;
    int64_t spareBytes = 0;
    int64_t steps = 0;
    /// Its latency, or the time between its runs. The first is measured only once that matters.
    std::optional<double> cycles;
  };

  /// Tries ever leaner budgets from this one on.
  std::optional<Entry> fit(const Scheme &scheme, Budget budget);
  /// Keeps the attempt if it is the best so far.
  std::optional<Entry> judge(const Scheme &scheme, const Budget &budget, Attempt attempt);
  /// Replaces the entry by the best that it finds.
  void climb(Entry &entry);
  void tryOverlap();
  /// Of the best.
  double cycles();
  bool canAfford(int64_t steps) const;

  Attempts &attempts_;
  const Target &target_;
  bool forThroughput_;
  std::optional<Attempt> best_;
  bool isRoomy_ = false;
  /// One for each scheme that fitted.
  std::vector<Entry> entries_;
  /// The steps that further attempts may take in all, and have taken.
  double allowance_;
  int64_t spent_ = 0;
  std::optional<std::string> refusal_;
};

} // namespace quadrel::compiler
