#include "compiler/tile/system/Uses.hpp"

namespace quadrel::compiler {

Uses::Uses(const Schedule &schedule) {
  for (int64_t round = 0; round < std::ssize(schedule.rounds); ++round)
    for (const Job &job : schedule.rounds[round].jobs)
      for (const TensorBox &need : job.needs)
        uses_[need.tensor].push_back({round, job.chip, &need.box});
}

int64_t Uses::next(const TensorBox &part, int64_t round, std::optional<int64_t> chip) const {
  const auto entry = uses_.find(part.tensor);
  if (entry == uses_.end())
    return never;
  const std::vector<Use> &uses = entry->second;
  const auto found = std::find_if(
      std::ranges::lower_bound(uses, round, {}, &Use::round), uses.end(), [&](const Use &use) {
        return use.chip == chip.value_or(use.chip) && use.box->overlaps(part.box);
      });
  return found == uses.end() ? never : found->round;
}

} // namespace quadrel::compiler
