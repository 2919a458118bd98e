#pragma once

#include "lib/tile/Program.hpp"

#include <map>
#include <unordered_map>

namespace quadrel::tile {

void addCycles(Cycles &sum, const Cycles &more, int64_t times = 1);

/// Counts the cycles of the steps that a run takes. `check` and the simulator both use it.
class Clock {
public:
  /// What a step costs each time, and how often it has been charged.
  struct Price {
    Cycles cycles;
    int64_t exchangedBytes = 0;
    int64_t times = 0;
  };

  explicit Clock(const Program &program);

  /// Adds a step. For a Branch or a Loop that is one decision, and none of its own steps.
  void charge(const Step &step, int64_t times = 1);
  /// Adds the steps as a run with no data would take them: the dearer side of a Branch, and a
  /// Loop's assumed trips.
  void chargeAssumed(const std::vector<Step> &steps, int64_t times = 1);
  /// By the number of each Branch: about how many more cycles its first side takes than its second.
  std::map<int64_t, int64_t> branchDifferences() const;
  /// Makes chargeAssumed() go by these differences, so that several chips take the same sides.
  void assumeDifferences(const std::map<int64_t, int64_t> &differences);
  void reset();

  /// The bytes that tiles were charged for receiving from one another.
  int64_t exchangedBytes() const { return exchangedBytes_; }
  /// Sets the report's cycles, times and ops.
  void describe(Report &report) const;
  /// Every step's, in the order of forEachStep().
  std::vector<Price> prices() const;

private:
  Price priceOfExchange(const std::vector<Copy> &copies) const;
  Price priceOf(const Superstep &step);
  Price priceOf(const Step &step);
  /// Prices the steps, and returns their total under the assumptions of chargeAssumed().
  int64_t priceAll(const std::vector<Step> &steps);

  const Program &program_;
  std::unordered_map<const Step *, Price> prices_;
  std::unordered_map<const Branch *, int64_t> differences_;
  /// Repeated layers and slices repeat their exchanges: the transfers, and where a weight's blocks
  /// are.
  std::map<std::vector<std::pair<const Transfer *, std::vector<std::int32_t>>>, Price> exchanges_;
  std::vector<Cycles> opCycles_;
  int64_t exchangedBytes_ = 0;
};

} // namespace quadrel::tile
