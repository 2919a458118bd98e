#include "lib/tile/Prices.hpp"

#include "lib/support/Parallel.hpp"

namespace quadrel::tile {
namespace {

/// Clock::branchDifferences(), summed over the chips. Empty if there is one chip.
std::map<int64_t, int64_t> sharedBranchDifferences(const System &system) {
  std::map<int64_t, int64_t> sums;
  for (const Program &program : system.chips) {
    bool branches = false;
    forEachStep(program.steps,
                [&](const Step &step) { branches |= std::holds_alternative<Branch>(step.action); });
    if (branches && system.chips.size() > 1)
      for (const auto &[number, difference] : Clock(program).branchDifferences())
        sums[number] += difference;
  }
  return sums;
}

} // namespace

std::vector<Clock::Price> assumedPrices(const Program &program) {
  Clock clock(program);
  clock.chargeAssumed(program.steps);
  return clock.prices();
}

SystemPrices assumedPrices(const System &system) {
  const std::map<int64_t, int64_t> differences = sharedBranchDifferences(system);
  SystemPrices prices(system.chips.size());
  inParallel(prices.size(), [&](size_t chip) {
    Clock clock(system.chips[chip]);
    if (!differences.empty())
      clock.assumeDifferences(differences);
    clock.chargeAssumed(system.chips[chip].steps);
    prices[chip] = clock.prices();
  });
  return prices;
}

} // namespace quadrel::tile
